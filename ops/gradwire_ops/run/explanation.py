"""What a call would run, without running it."""

from collections.abc import Iterator
from dataclasses import dataclass

from gradwire_ops.plan.show import ShownStep, show
from gradwire_ops.run.job import Prepared


@dataclass(frozen=True)
class Explanation:
    """`peak_bytes` is the most host memory that the call holds beside its inputs."""

    device: str
    engine: str
    peak_bytes: int
    steps: list[ShownStep]

    @classmethod
    def of(cls, prepared: Prepared) -> "Explanation":
        executable = prepared.executable
        assert executable is not None
        plan, names = executable.plan, list[str]()
        for name, spec in prepared.outputs.items():
            names += [name] if spec.layout == "dense" else [f"{name}.indices", f"{name}.values"]
        outputs = {view.buffer: name for view, name in zip(plan.outputs, names, strict=True)}
        steps = show(plan.steps, outputs, set(executable.in_python))
        return cls(prepared.device, prepared.engine, executable.peak_bytes, steps)

    def each(self, kind: str) -> list[ShownStep]:
        """The steps of one kind, however they are nested."""
        return [step for step in _flat(self.steps) if step.kind == kind]


def _flat(steps: list[ShownStep]) -> Iterator[ShownStep]:
    for step in steps:
        yield step
        yield from _flat(step.steps)
