"""Bodies from the real writers, and the assertions that the wire's tests share."""

import io
import json

import httpx
import msgpack
import numpy as np
import pytest
import scipy.sparse

from gradwire import wire
from gradwire.core.members import UNNAMED, take_members
from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.declaration import Op, Operand
from gradwire_ops.errors import RefusalError

JSON = "application/json"
MSGPACK = "application/msgpack"

OP = Op(
    "toy",
    "An op with one attribute of each common type.",
    "tests",
    build=print,
    inputs=(Operand("first"),),
    samples=(),
    attrs=(
        attrs.Attr("axis", attrs.INTEGERS, "", None),
        attrs.Attr("keepdims", attrs.FLAG, "", False),
        attrs.Attr("equation", attrs.TEXT, "", ""),
    ),
)


def decode(body, content_type=None, query=(), **options):
    body = body.encode() if isinstance(body, str) else body
    return with_every_member(
        wire.decode_request(memoryview(body), content_type, query, OP, **options)[0]
    )


def with_every_member(request):
    """As an op would take it that used whatever it was sent."""
    take_members(request, OP if request.members.keys() == {UNNAMED} else None, "forward")
    return request


def refusal(body, content_type=None, query=(), **options):
    with pytest.raises(RefusalError) as caught:
        decode(body, content_type, query, **options)
    return caught.value


def as_json(document):
    return json.dumps(document).encode()


def as_msgpack(document):
    return msgpack.packb(document)


def decode_x(pack, tensor, **options):
    return decode(pack({"inputs": {"x": tensor}}), **options).inputs["x"]


def saved(save, *args, **kwargs):
    file = io.BytesIO()
    save(file, *args, **kwargs)
    return file.getvalue()


def npy(array):
    return saved(np.save, array)


def npz(**arrays):
    return saved(np.savez, **arrays)


def sparse_npz(matrix, compressed=True):
    return saved(scipy.sparse.save_npz, matrix, compressed=compressed)


def form(files, data=None):
    request = httpx.Request("POST", "http://localhost/", files=files, data=data)
    return request.read(), request.headers["content-type"]


def joined(body):
    data = b"".join(body.buffers)
    assert len(data) == body.length
    return data


def assert_same(got, want):
    """The same dtype, shape and bits."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert got.tobytes() == want.tobytes()


def is_view_of(array, buffer):
    return np.shares_memory(array, np.frombuffer(buffer, np.uint8))


def densified(tensor):
    pattern = tensor.pattern
    pattern.validate()
    dense = np.zeros(tensor.shape, tensor.dtype)
    np.add.at(dense, tuple(map(pattern.coordinates, range(pattern.sparse_dim))), tensor.values)
    return dense
