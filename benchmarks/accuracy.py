"""Prints the worst error of each elementwise function and its derivatives, beside PyTorch and JAX.

    python -m benchmarks.accuracy [--points N] [--write]

It measures against the tests' own oracle. `--write` replaces the tables in docs/accuracy.md.
"""

import argparse
import platform
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from tests.accuracy.closed_forms import OPS, Function
from tests.accuracy.engines import ENGINES, FLOATS, derivatives
from tests.accuracy.oracle import BOUND, truths_at
from tests.accuracy.points import points_for

PAGE = Path(__file__).resolve().parent.parent / "docs" / "accuracy.md"
START, END = "<!-- measured -->\n", "<!-- end of measured -->\n"

# Pairs of the inputs differentiated by ("", "x", "xy", ...) and the result.
Results = Iterator[tuple[str, Any]]


def _gradwire(function: Function, inputs: dict[str, Any]) -> Results:
    for engine in ENGINES:
        for by, _, result in derivatives(engine, function.source, inputs, every_mode=False):
            yield by, result


def _torch(function: Function, inputs: dict[str, Any]) -> Results:
    name = {"log_sigmoid": "logsigmoid"}.get(function.name, function.name)
    op = getattr(torch, name, None) or getattr(torch.nn.functional, name)
    leaves = {x: torch.tensor(values, requires_grad=True) for x, values in inputs.items()}

    def slope(of: Any, x: str) -> Any:
        if not of.requires_grad:
            return torch.zeros_like(of)
        total = of.sum()
        return torch.autograd.grad(total, leaves[x], create_graph=True, materialize_grads=True)[0]

    found = {"": op(*leaves.values())}
    for by in function.derivatives[1:]:
        found[by] = slope(found[by[:-1]], by[-1])
    return ((by, result.numpy(force=True)) for by, result in found.items())


def _jax(function: Function, inputs: dict[str, Any]) -> Results:
    homes = (jnp, jax.nn, jax.lax)
    op = next(getattr(home, function.name) for home in homes if hasattr(home, function.name))
    found = {"": partial(op, approximate=False) if function.name == "gelu" else op}
    for by in function.derivatives[1:]:
        found[by] = jax.grad(found[by[:-1]], function.inputs.index(by[-1]))
    for by, scalar in found.items():
        yield by, np.asarray(jax.jit(jax.vmap(scalar))(*inputs.values()))


LIBRARIES: dict[str, Callable[[Function, dict[str, Any]], Results]] = {
    "Gradwire": _gradwire,
    "PyTorch": _torch,
    "JAX": _jax,
}


def worst_errors(function: Function, dtype: str, count: int) -> dict[str, list[float]]:
    """For each library, of the value, the first derivatives and the second."""
    columns = np.array(points_for(function, dtype, count))
    # JAX reads a denormal as 0 by design, which says nothing about its formulas.
    normal = (abs(columns) >= np.finfo(dtype).smallest_normal).all(axis=0)
    inputs, truths = truths_at(function, columns[:, normal].copy())
    worst: dict[str, list[float]] = defaultdict(lambda: [0.0] * 3)
    for library, compute in LIBRARIES.items():
        for by, result in compute(function, inputs):
            worst[library][len(by)] = max(worst[library][len(by)], truths[by].errors(result).max())
    return worst


def _cell(errors: Iterable[float]) -> str:
    def figure(error: float) -> str:
        if error <= BOUND:
            return f"{error:.1f}"
        digits = f"{error:.0f}" if error < 1000 else f"{error:.0e}".replace("+0", "")
        return f"**{digits.replace('+', '')}**"

    return " / ".join(map(figure, errors))


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def report(count: int) -> str:
    packages = ("gradwire", "torch", "jax", "numpy", "scipy", "mpmath")
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    system = " ".join([platform.machine(), *platform.libc_ver()])
    lines = [f"About {count:,} points a function, on the CPU ({system}): {versions}."]
    for dtype in FLOATS:
        table = {function.name: worst_errors(function, dtype, count) for function in OPS}
        held = (sum(max(row[name]) <= BOUND for row in table.values()) for name in LIBRARIES)
        lines += ["", f"### {dtype}", "", _row("f / f' / f''", *LIBRARIES), _row(*["---"] * 4)]
        lines.append(_row("within the bound", *(f"{number} of {len(table)}" for number in held)))
        lines += [_row(f"`{name}`", *map(_cell, row.values())) for name, row in table.items()]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=1000)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    text = report(arguments.points)
    print(text)
    if arguments.write:
        page = PAGE.read_text()
        PAGE.write_text(page[: page.index(START)] + START + text + page[page.index(END) :])


if __name__ == "__main__":
    main()
