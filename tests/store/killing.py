"""`python -m tests.store.killing FOLDER ROUNDS`: kills a writer at random, and checks its folder.

Each writer is forked, since a hundred fresh interpreters would take most of the time.
"""

import os
import random
import signal
import sys
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np

from gradwire.core.changes import Change
from gradwire.core.store import Entry, Room
from gradwire.disk.store import DurableStore

SIZES = {"a": 10, "b": 300_000}  # The second outgrows SQLite's cache, so it is written early.


def opened(folder):
    return closing(DurableStore(folder, Room(2**30), None))


def write(store, number):
    store.commit(Change("t", {n: Entry(np.full(size, number)) for n, size in SIZES.items()}))


def stored_number(folder):
    with opened(folder) as store:
        found = store.snapshot("t").read({name: name for name in SIZES}).tensors
    (number,) = np.unique(np.concatenate([entry.tensor for entry in found.values()]))
    return int(number)


def kill_a_writer(folder, start, pause):
    """The last number that it acknowledged."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        with opened(folder) as store:
            for number in count(start):
                os.write(writer, b"%d\n" % number)
                write(store, number + 1)
    os.close(writer)
    with os.fdopen(reader) as acknowledgements:
        first = acknowledgements.readline()
        time.sleep(pause)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        return int([first, *acknowledgements][-1])


def main(folder, rounds):
    with opened(folder) as store:
        write(store, number := 0)
    rng, torn = random.Random(0), 0
    for _ in range(rounds):
        acknowledged = kill_a_writer(folder, number, rng.uniform(0, 0.04))
        torn += any((folder / "tensors.sqlite3-journal").read_bytes()[:8])
        number = stored_number(folder)
        assert number in (acknowledged, acknowledged + 1), (number, acknowledged)
    print(number, torn)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
