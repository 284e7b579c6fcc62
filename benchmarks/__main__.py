"""Runs Gradwire and its peers side by side, checks that they agree, and prints the ratios."""

import argparse
import platform
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import psutil

import gradwire
from benchmarks.measuring import Row
from benchmarks.report import draw_chart, header, table_line
from gradwire_ops.backends.cpu.workers import usable_cores
from tests.server.process import Server

SECTIONS = ("compute", "sparse", "wire")

_ROOMY = ("--max-memory", "4GiB", "--max-store", "5GiB")
_TENFOLD_NEEDS = 18 * 2**30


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


def _rows(section: str, scale: float, quick: bool) -> Iterator[Row]:
    if section == "wire":
        from benchmarks.wire.suite import rows

        yield from rows(peers=not quick)
        return
    from benchmarks import compute, sparse

    with Server(*_ROOMY) as server, gradwire.Client(server.url) as gw:
        if section == "sparse":
            yield from sparse.sparse_rows(gw, scale)
            return
        yield from compute.dense_rows(gw, scale, compiled=not quick)
        yield from compute.half_rows(gw, scale)
        yield from compute.first_call_rows(gw, scale)


def _print_section(section: str, quick: bool) -> list[Row]:
    """The wire's own rows already come at three sizes."""
    scale = None
    if section != "wire" and not quick:
        scale = 10 if psutil.virtual_memory().available > _TENFOLD_NEEDS else 0.1
    rows = list(_rows(section, 1, quick))
    scaled = {row.work: row for row in _rows(section, scale, quick)} if scale else None
    print(f"\n## {section.capitalize()}\n\n{header(scale)}")
    print(*(table_line(row, scaled) for row in rows), sep="\n", flush=True)
    return rows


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
    measured = [row for section in sections for row in _print_section(section, options.quick)]
    if options.chart:
        draw_chart(measured, options.chart)


if __name__ == "__main__":
    main()
