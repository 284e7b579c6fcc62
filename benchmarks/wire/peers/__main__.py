"""`PEER serve PORT` runs a peer's server, and `PEER call PORT PACKAGE` its client.

The client prints the package's version. Then, for each size that it reads, it makes one call and
prints the milliseconds from arrays in to arrays out.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version

from benchmarks.wire.problem import Tensors, check, make_inputs

_LOAD_SECONDS = 60


def _wait_until_loaded(call: Callable[[Tensors], Tensors]) -> None:
    """A server listens before its model is ready, and each client has its own error for that."""
    give_up = time.monotonic() + _LOAD_SECONDS
    while time.monotonic() < give_up:
        with suppress(Exception):
            call(make_inputs(1))
            return
        time.sleep(0.2)


def _time_calls(call: Callable[[Tensors], Tensors]) -> None:
    inputs: Tensors = {"x": ()}
    for size in map(int, sys.stdin):
        is_new = size != len(inputs["x"])
        if is_new:
            inputs = make_inputs(size)
        start = time.perf_counter()
        outputs = call(inputs)
        elapsed = time.perf_counter() - start
        if is_new:
            check(inputs, outputs)
        del outputs
        print(1000 * elapsed, flush=True)


def main(name: str, role: str, port: str, package: str = "") -> None:
    peer = import_module(f"{__package__}.{name}_peer")
    if role == "serve":
        peer.serve(int(port))
        return
    call = peer.connect(int(port))
    _wait_until_loaded(call)
    print(version(package), flush=True)
    _time_calls(call)


if __name__ == "__main__":
    main(*sys.argv[1:])
