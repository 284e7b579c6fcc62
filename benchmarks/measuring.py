"""Timing, and the rows in which every benchmark reports."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

_WARM_UPS = 2
_LEAST_ROUNDS = 3
_RUNS_PER_TURN = 3
# Long enough for one contender's spinning threads to go to sleep before the next is timed.
_PAUSE = 0.1


@dataclass(frozen=True)
class Row:
    """`ours` and `others` are in `unit`. The ratio is against the best of `rivals`.

    With `at_least` it is how many times better we are; with `at_most`, how many times worse.
    """

    section: str
    work: str
    ours: float
    others: Mapping[str, float]
    rivals: tuple[str, ...]
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "ms"
    peak_mib: float | None = None

    @property
    def ratio(self) -> float:
        best = min(self.others[name] for name in self.rivals)
        return best / self.ours if self.at_most is None else self.ours / best

    @property
    def met(self) -> bool:
        if self.at_most is not None:
            return self.ratio <= self.at_most
        return self.at_least is None or self.ratio >= self.at_least


def geometric_mean(work: str, rows: Sequence[Row]) -> Row:
    """Of rows that have the same rivals and target."""
    ours = statistics.geometric_mean(row.ours for row in rows)
    others = {
        name: statistics.geometric_mean(row.others[name] for row in rows) for name in rows[0].rivals
    }
    return replace(rows[0], work=work, ours=ours, others=others)


def medians(
    contenders: Mapping[str, Callable[[], object]], seconds: float = 2.0
) -> dict[str, float]:
    """Median milliseconds. Contenders take turns, so that a noisy moment falls on all alike.

    One that returns a `float` has timed itself, in milliseconds.
    """
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for run in contenders.values():
        for _ in range(_WARM_UPS):
            run()
    deadline, rounds = time.monotonic() + seconds, 0
    while rounds < _LEAST_ROUNDS or time.monotonic() < deadline:
        rounds += 1
        for name, run in contenders.items():
            time.sleep(_PAUSE)
            turn_ends, runs = time.monotonic() + _PAUSE, 0
            while runs < _RUNS_PER_TURN or time.monotonic() < turn_ends:
                runs += 1
                samples[name].append(_timed(run))
                if samples[name][-1] > 1000:
                    break
    return {name: statistics.median(times) for name, times in samples.items()}


def _timed(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = run()
    elapsed = 1000 * (time.perf_counter() - start)
    return result if type(result) is float else elapsed
