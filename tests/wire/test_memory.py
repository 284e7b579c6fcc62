"""Memory that grows with the input is reserved before it is allocated."""

import base64
import gzip
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from gradwire import wire
from gradwire.core.request import Reply
from gradwire_ops.errors import RefusalError
from gradwire_ops.tensor.values import spec_of
from tests.wire.helpers import as_json, as_msgpack, decode, npy, npz, refusal, saved, sparse_npz

# What one slice of a list, or one piece of a zip member, takes whatever the input's size.
SLACK = 4 << 20
SIZE = 1_000_000


def diagonal(layout):
    return sparse_npz(scipy.sparse.eye_array(SIZE, format=layout), compressed=False)


def one_input(pack, **tensor):
    return pack({"inputs": {"x": tensor}})


BODIES = {
    "JSON list": lambda: as_json({"inputs": {"x": [0] * SIZE}}),
    "msgpack list": lambda: one_input(as_msgpack, dtype="float64", data=[0] * SIZE),
    "base64": lambda: one_input(
        as_json, dtype="int64", shape=[SIZE], data_base64=base64.b64encode(bytes(8 * SIZE)).decode()
    ),
    "bare NaN": lambda: b'{"rtol": NaN' + b" " * 8 * SIZE + b"}",
    "big-endian": lambda: npy(np.zeros(SIZE, ">f8")),
    "compressed npz": lambda: saved(np.savez_compressed, x=np.zeros(SIZE)),
    "narrow indices": lambda: npz(
        **{"x.shape": [1], "x.indices": np.zeros((1, SIZE), "i1"), "x.values": np.zeros(SIZE, "?")}
    ),
    **{name: lambda name=name: diagonal(name) for name in ("coo", "csc", "bsr", "dia")},
}


@pytest.fixture
def peak():
    def measure():
        return tracemalloc.get_traced_memory()[1]

    yield measure
    tracemalloc.stop()


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.slow
def test_decoding_never_holds_more_than_it_has_reserved(name, peak):
    body, reserved = BODIES[name](), []

    def reserve(nbytes):
        assert peak() <= sum(reserved) + SLACK
        reserved.append(nbytes)

    tracemalloc.start()
    (refusal if name == "bare NaN" else decode)(body, reserve=reserve)
    assert SLACK < peak() <= sum(reserved) + SLACK


def test_bombs_stop_at_the_limit(peak):
    zipped, gzipped = (
        saved(np.savez_compressed, x=np.zeros(2 * SIZE)),
        gzip.compress(bytes(1 << 24)),
    )
    tracemalloc.start()
    assert refusal(zipped, limits=wire.Limits(max_body=SIZE)).code == "too_large"
    with pytest.raises(RefusalError, match="inflates"):
        wire.inflate(memoryview(gzipped), "gzip", SIZE)
    assert peak() < SLACK


def test_inflating_reserves_as_it_goes():
    reserved = []
    wire.inflate(memoryview(gzip.compress(bytes(3 * SIZE))), "gzip", 1 << 30, reserved.append)
    assert 3 * SIZE <= sum(reserved) <= 3 * SIZE + max(reserved)


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_the_estimate_covers_the_longest_json(dtype):
    array = np.full(2000, -2.2250738585072014e-308).view(dtype)
    encoding, extra = wire.negotiate(None, wire.Encoding.JSON, {"out": spec_of(array)})
    framing = wire.encode_reply(Reply({"out": array[:0]}, {}), encoding).length + len("000")
    length = wire.encode_reply(Reply({"out": array}, {}), encoding).length - framing
    assert 0.9 * extra < length <= extra
