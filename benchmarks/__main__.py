"""Runs Gradwire and its peers side by side, checks that they agree, and prints the ratios."""

import argparse
import platform
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

import gradwire
from benchmarks.measuring import Row
from benchmarks.report import HEADER, draw_chart, table_line
from gradwire_ops.backends.cpu.workers import usable_cores
from tests.server.process import Server

SECTIONS = ("compute", "sparse", "wire")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default all")
    parser.add_argument(
        "--quick", action="store_true", help="no torch.compile, other servers or second size"
    )
    parser.add_argument("--chart", type=Path, help="also draw the ratios to this image file")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    return options


def _at_two_sizes(
    rows: Callable[[int], Iterator[Row]], quick: bool
) -> Iterator[tuple[Row, Row | None]]:
    smaller = {} if quick else {row.work: row for row in rows(10)}
    return ((row, smaller.get(row.work)) for row in rows(1))


def _section(name: str, quick: bool) -> Iterator[tuple[Row, Row | None]]:
    if name == "wire":
        from benchmarks.wire.suite import rows

        yield from ((row, None) for row in rows(peers=not quick))
        return
    from benchmarks import compute, sparse

    with Server() as server, gradwire.Client(server.url) as gw:
        if name == "sparse":
            yield from _at_two_sizes(partial(sparse.sparse_rows, gw), quick)
            return
        yield from _at_two_sizes(
            lambda n: compute.dense_rows(gw, n, compiled=n == 1 and not quick), quick
        )
        yield from _at_two_sizes(partial(compute.half_rows, gw), quick)
        yield from _at_two_sizes(partial(compute.first_call_rows, gw), quick)


def main() -> None:
    options = _options()
    sections = options.sections or SECTIONS
    packages = [
        "numpy",
        "scipy",
        "llvmlite",
        *(["torch", "jax"] if set(sections) != {"wire"} else []),
    ]
    print(
        f"{platform.machine()}, {usable_cores()} cores, Python {platform.python_version()}, ",
        end="",
    )
    print(", ".join(f"{package} {version(package)}" for package in packages))
    measured = []
    for name in sections:
        print(f"\n## {name.capitalize()}\n\n{HEADER}")
        for row, smaller in _section(name, options.quick):
            print(table_line(row, smaller), flush=True)
            measured.append(row)
    if options.chart:
        draw_chart(measured, options.chart)


if __name__ == "__main__":
    main()
