"""Prints the worst error of each elementwise function and its derivatives, beside PyTorch and JAX.

    python -m benchmarks.accuracy [--points N] [--write]

It measures against the tests' own oracle. `--write` replaces the tables in docs/accuracy.md.
"""

import argparse
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import torch

from tests.accuracy.closed_forms import Function
from tests.accuracy.engines import ENGINES, FLOATS, derivatives, higher_derivatives
from tests.accuracy.functions import BY_NAME, OPS, higher
from tests.accuracy.oracle import BOUND, HIGHER_BOUND, truths_at
from tests.accuracy.points import points_for

PAGE = Path(__file__).resolve().parent.parent / "docs" / "accuracy.md"
START, END = "<!-- measured -->\n", "<!-- end of measured -->\n"

# Pairs of the inputs differentiated by ("", "x", "xy", ...) and the result.
Results = Iterator[tuple[str, Any]]


_ORDERS = 5
# PyTorch steps up from a negative x one at a time, which far out never ends.
_LOWEST_FOR_GAMMA = -1e4
# What a library does not call by our name.
_TORCH: dict[str, Callable[..., Any]] = {
    "log_sigmoid": torch.nn.functional.logsigmoid,
    "polygamma(x, 3)": partial(torch.polygamma, 3),
    "gelu(x, 'tanh')": partial(torch.nn.functional.gelu, approximate="tanh"),
}
_JAX: dict[str, Callable[..., Any]] = {
    "gelu": partial(jax.nn.gelu, approximate=False),
    "polygamma(x, 3)": partial(jax.scipy.special.polygamma, 3),
    "gelu(x, 'tanh')": jax.nn.gelu,
}


def _find(name: str, renamed: dict[str, Callable[..., Any]], *homes: Any) -> Callable[..., Any]:
    for found in (renamed.get(name), *(getattr(home, name, None) for home in homes)):
        if found:
            return found
    raise NotImplementedError(name)


def _with_lower_orders(function: Function) -> list[str]:
    return sorted({by[: n + 1] for by in function.derivatives for n in range(len(by))}, key=len)


def _gradwire(function: Function, inputs: dict[str, Any]) -> Results:
    for engine in ENGINES:
        if function.only:
            yield from higher_derivatives(engine, function, inputs)
            continue
        for by, _, result in derivatives(engine, function.source, inputs, every_mode=False):
            yield by, result


def _torch(function: Function, inputs: dict[str, Any]) -> Results:
    op = _find(function.name, _TORCH, torch, torch.special, torch.nn.functional)
    leaves = {x: torch.tensor(values, requires_grad=True) for x, values in inputs.items()}

    def slope(of: Any, x: str) -> Any:
        if not of.requires_grad:
            return torch.zeros_like(of)
        total = of.sum()
        try:
            (found,) = torch.autograd.grad(
                total, leaves[x], create_graph=True, materialize_grads=True
            )
        except RuntimeError as error:
            raise NotImplementedError from error
        return found

    found = {"": op(*leaves.values())}
    for by in ["", *_with_lower_orders(function)]:
        if by:
            found[by] = slope(found[by[:-1]], by[-1])
        if by in function.derivatives:
            yield by, found[by].numpy(force=True)


def _jax(function: Function, inputs: dict[str, Any]) -> Results:
    found = {"": _find(function.name, _JAX, jnp, jax.nn, jax.lax, jax.scipy.special)}
    for by in _with_lower_orders(function):
        found[by] = jax.grad(found[by[:-1]], function.inputs.index(by[-1]))
    for by in function.derivatives:
        yield by, np.asarray(jax.jit(jax.vmap(found[by]))(*inputs.values()))


LIBRARIES: dict[str, Callable[[Function, dict[str, Any]], Results]] = {
    "Gradwire": _gradwire,
    "PyTorch": _torch,
    "JAX": _jax,
}
# By the order of the derivative. One that a library lacks is absent.
Errors = dict[int, float]


def worst_errors(name: str, dtype: str, count: int) -> dict[str, Errors]:
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    function = BY_NAME[name]
    worst: dict[str, Errors] = {library: {} for library in LIBRARIES}
    for forms, points in [(function, count), (higher(function), count // 5)]:
        columns = np.array(points_for(forms, dtype, points))
        # JAX reads a denormal as 0 by design, which says nothing about its formulas.
        normal = (abs(columns) >= np.finfo(dtype).smallest_normal).all(axis=0)
        if "gamma" in name:
            normal &= columns[0] > _LOWEST_FOR_GAMMA
        inputs, truths = truths_at(forms, columns[:, normal].copy())
        for library, compute in LIBRARIES.items():
            with suppress(NotImplementedError):
                for by, result in compute(forms, inputs):
                    error = truths[by].errors(result).max()
                    worst[library][len(by)] = max(worst[library].get(len(by), 0), error)
    return worst


def _holds(errors: Errors, order: int) -> bool:
    return errors.get(order, np.inf) <= (BOUND if order < 3 else HIGHER_BOUND)


def _cell(errors: Errors) -> str:
    def figure(order: int) -> str:
        if (error := errors.get(order)) is None:
            return "-"
        if _holds(errors, order):
            return f"{error:.1f}"
        digits = f"{error:.0f}" if error < 1000 else f"{error:.0e}".replace("+0", "")
        return f"**{digits.replace('+', '')}**"

    return " / ".join(map(figure, range(_ORDERS))) if errors else ""


def _tally(column: list[Errors], orders: int) -> str:
    offered = [errors for errors in column if errors]
    held = sum(all(_holds(errors, order) for order in range(orders)) for errors in offered)
    return f"{held} of {len(offered)}"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def report(count: int) -> str:
    packages = ("gradwire", "torch", "jax", "numpy", "scipy", "mpmath")
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    system = " ".join([platform.machine(), *platform.libc_ver()])
    lines = [
        f"About {count:,} points a function, and {count // 5:,} for orders 3 and 4, on the CPU "
        f"({system}): {versions}."
    ]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        rows = {
            (dtype, function.name): pool.submit(worst_errors, function.name, dtype, count)
            for function in reversed(OPS)
            for dtype in FLOATS
        }
    for dtype in FLOATS:
        table = {function.name: rows[dtype, function.name].result() for function in OPS}
        columns = [[row[library] for row in table.values()] for library in LIBRARIES]
        lines += ["", f"### {dtype}", "", _row("Orders 0 to 4", *LIBRARIES), _row(*["---"] * 4)]
        for label, orders in [("within the bound to order 2", 3), ("and to order 4", _ORDERS)]:
            lines.append(_row(label, *(_tally(column, orders) for column in columns)))
        lines += [_row(f"`{name}`", *map(_cell, row.values())) for name, row in table.items()]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=500)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    text = report(arguments.points)
    print(text)
    if arguments.write:
        page = PAGE.read_text()
        PAGE.write_text(page[: page.index(START)] + START + text + page[page.index(END) :])


if __name__ == "__main__":
    main()
