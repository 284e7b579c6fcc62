"""What is timed on a server: `compute_ms`, with the inputs already stored."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gradwire


@contextmanager
def stored(gw: gradwire.Client, inputs: Mapping[str, Any]) -> Iterator[dict[str, gradwire.Ref]]:
    """The inputs are on the server beforehand, as a framework's are in its memory."""
    refs = {name: gw.put(name, tensor) for name, tensor in inputs.items()}
    try:
        yield refs
    finally:
        for ref in refs.values():
            gw.delete(ref)


def compute_ms(call: Callable[[], gradwire.Result]) -> Callable[[], float]:
    return lambda: float(call().meta["compute_ms"])
