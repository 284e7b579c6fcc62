"""What a write costs with `--store-dir`, beside one to memory and a bare write and fsync."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import gradwire
from benchmarks.measuring import Row, medians
from gradwire.core.sizes import KIB, MIB, format_size
from tests.server.process import Server

SECTION = "store"
_BARE = "write and fsync"


def _write(file: Path, array: np.ndarray) -> None:
    with file.open("r+b") as stream:
        stream.write(array.data)
        stream.flush()
        os.fsync(stream.fileno())


def rows() -> Iterator[Row]:
    """The folder is under TMPDIR, which should be on the disk in question."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Server("--store-dir", Path(folder, "store")) as durable,
        Server() as plain,
        gradwire.Client(durable.url) as to_disk,
        gradwire.Client(plain.url) as to_memory,
    ):
        (file := Path(folder, "bare")).touch()
        for nbytes in KIB, MIB, 64 * MIB:
            array = np.random.default_rng(0).random(nbytes // 8)
            times = medians(
                {
                    "ours": partial(to_disk.put, "w", array),
                    "in memory": partial(to_memory.put, "w", array),
                    _BARE: partial(_write, file, array),
                }
            )
            yield Row(
                SECTION,
                f"a durable PUT of {format_size(nbytes)}",
                times.pop("ours"),
                times,
                (_BARE,),
            )
