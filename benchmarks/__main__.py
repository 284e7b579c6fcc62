"""Runs Gradwire and its peers side by side, checks that they agree, and prints the ratios."""

import argparse
import platform
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import psutil

import gradwire
from benchmarks.measuring import Row
from benchmarks.report import draw_chart, header, table_line
from gradwire_ops.backends.cpu.runtime.workers import usable_cores
from tests.server.process import Server

SECTIONS = (
    "compute",
    "models",
    "everyday",
    "gradbench",
    "loops",
    "matrices",
    "catalogue",
    "sparse",
    "onnx",
    "store",
    "wire",
)

_TITLES = {"gradbench": "GradBench", "onnx": "ONNX"}
_ROOMY = ("--max-memory", "4GiB", "--max-store", "5GiB")
_TENFOLD_NEEDS = 18 * 2**30


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default all")
    parser.add_argument(
        "--quick", action="store_true", help="no torch.compile, other servers or second size"
    )
    parser.add_argument("--chart", type=Path, help="also draw the ratios to this image file")
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="DIR",
        help="a checkout of an earlier release, with whose server to compare a small call's cost",
    )
    parser.add_argument(
        "--by-hand",
        type=Path,
        metavar="DIR",
        help="GradBench's hand-written C++ programs, built: its tools/manual/bin",
    )
    options = parser.parse_args()
    if options.by_hand and not (options.by_hand / "gmm").is_file():
        parser.error(f"{options.by_hand} does not hold GradBench's programs, such as gmm")
    if options.baseline and not (options.baseline / "service/gradwire").is_dir():
        parser.error(f"{options.baseline} is not a checkout of Gradwire")
    if options.baseline and "wire" not in (options.sections or SECTIONS):
        parser.error("--baseline belongs to the section wire")
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    return options


def _rows(section: str, scale: float, options: argparse.Namespace) -> Iterator[Row]:
    if section == "wire":
        from benchmarks.wire.suite import rows

        yield from rows(peers=not options.quick, baseline=options.baseline)
        return
    if section in ("onnx", "store"):
        yield from import_module(
            "benchmarks.converted" if section == "onnx" else "benchmarks.durable"
        ).rows()
        return
    if section == "matrices":
        from benchmarks import matrices

        yield from matrices.rows(tenfold=not options.quick)
        return
    from benchmarks import catalogue, compute, everyday, loops, models, sparse
    from benchmarks.gradbench import suite

    if section in ("models", "loops"):
        yield from (models if section == "models" else loops).rows()
        return
    with Server(*_ROOMY) as server, gradwire.Client(server.url) as gw:
        if section == "catalogue":
            yield from catalogue.rows(gw, compiled=not options.quick)
        elif section == "everyday":
            yield from everyday.rows(gw)
        elif section == "gradbench":
            yield from suite.rows(gw, options.by_hand)
        elif section == "sparse":
            yield from sparse.sparse_rows(gw, scale)
        else:
            yield from compute.dense_rows(gw, scale, compiled=not options.quick)
            yield from compute.half_rows(gw, scale)
            yield from compute.first_call_rows(gw, scale)


def _print_section(section: str, options: argparse.Namespace) -> list[Row]:
    """The rows of the other sections already come at several sizes."""
    scale = None
    if section in ("compute", "sparse") and not options.quick:
        scale = 10 if psutil.virtual_memory().available > _TENFOLD_NEEDS else 0.1
    rows = list(_rows(section, 1, options))
    scaled = {row.work: row for row in _rows(section, scale, options)} if scale else None
    print(f"\n## {_TITLES.get(section, section.capitalize())}\n\n{header(scale)}")
    print(*(table_line(row, scaled) for row in rows), sep="\n", flush=True)
    return rows


def main() -> None:
    options = _options()
    sections = options.sections or SECTIONS
    packages = [
        "numpy",
        "scipy",
        "llvmlite",
        *(["torch", "jax"] if set(sections) - {"store", "wire"} else []),
        *(["casadi"] if "matrices" in sections else []),
    ]
    print(
        f"{platform.machine()}, {usable_cores()} cores, Python {platform.python_version()}, ",
        end="",
    )
    print(", ".join(f"{package} {version(package)}" for package in packages))
    measured = [row for section in sections for row in _print_section(section, options)]
    if options.chart:
        draw_chart(measured, options.chart)


if __name__ == "__main__":
    main()
