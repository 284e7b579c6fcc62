"""The steps by which tensors are put into the store, and deleted from it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from gradwire.core.changes import Change
from gradwire.core.store import Entry, Store, charge_for
from gradwire.core.ticket import BRIEF_BYTES, Claim, Commit, Steps, Work
from gradwire_ops.errors import InvalidRequestError, blaming, quoted
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import Tensor, spec_of


def put(
    runtime: Runtime, store: Store, change: Change[Tensor], device: str
) -> Steps[Mapping[str, Entry]]:
    """Store a copy of each of the change's tensors, and return those."""
    tensors = change.entries
    if not tensors:
        raise InvalidRequestError("a bundle needs at least one member")
    specs = {key: spec_of(tensor) for key, tensor in tensors.items()}
    nbytes = sum(spec.nbytes for spec in specs.values())
    if store.remote:
        yield Work()
    store.check(change.holding({key: charge_for(spec) for key, spec in specs.items()}))
    yield Claim(nbytes)
    is_plain = device in ("auto", "cpu") and Sparse not in map(type, tensors.values())
    if nbytes > BRIEF_BYTES or not is_plain:
        yield Work(nbytes)
    entries = {}
    for key, tensor in tensors.items():
        with blaming(None if change.bundle is None else key):
            entries[key] = Entry(runtime.keep(tensor, device))
    yield from commit(store, change.holding(entries))
    return entries


def commit(store: Store, change: Change[Entry]) -> Steps[None]:
    yield Commit(partial(store.commit, change))


def read_ttl(ttl: str | float | None) -> float | None:
    with suppress(ValueError):
        seconds = None if ttl is None else float(ttl)
        if seconds is None or 0 < seconds < math.inf:
            return seconds
    raise InvalidRequestError(f"ttl must be a number of seconds above 0, not {quoted(ttl)}", "ttl")
