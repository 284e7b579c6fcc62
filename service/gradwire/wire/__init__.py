"""Bytes to requests and replies to bytes, with one module per encoding."""

from collections.abc import Mapping, Sequence

from gradwire.core.request import Reply, Request
from gradwire.wire.budget import DEFAULT_LIMITS, Limits, Reserve, reserve_nothing
from gradwire.wire.media import Body, Encoding
from gradwire_ops.catalog.declaration import Op
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import Tensor, TensorSpec

__all__ = [
    "Body",
    "Encoding",
    "Limits",
    "body_limit",
    "decode_reply",
    "decode_request",
    "decode_tensor",
    "encode_reply",
    "encode_request",
    "encode_tensor",
    "inflate",
    "negotiate",
    "negotiate_tensor",
]


def body_limit(content_type: str | None, limits: Limits) -> int:
    """The most bytes that a body of this type may have. Refuses a type that cannot be read."""
    raise NotImplementedError


def inflate(
    body: memoryview, content_encoding: str | None, limit: int, reserve: Reserve = reserve_nothing
) -> memoryview:
    """`body` without its `Content-Encoding`: itself, if it has none. Stops at `limit` bytes."""
    raise NotImplementedError


def decode_request(
    body: memoryview,
    content_type: str | None,
    query: Sequence[tuple[str, str]] = (),
    op: Op | None = None,
    limits: Limits = DEFAULT_LIMITS,
    reserve: Reserve = reserve_nothing,
) -> tuple[Request, Encoding]:
    """The request, whose tensors may be views of `body`, and the encoding that it came in.

    `op` is None for a program. Each call of `reserve` adds to the earlier ones.
    """
    raise NotImplementedError


def decode_tensor(
    body: memoryview,
    content_type: str | None,
    query: Sequence[tuple[str, str]] = (),
    limits: Limits = DEFAULT_LIMITS,
    reserve: Reserve = reserve_nothing,
) -> Array | Sparse:
    """A body that is one tensor; it may be a view of `body`. Of `query`, only `void` is read."""
    raise NotImplementedError


def negotiate(
    accept: str | None,
    sent: Encoding,
    outputs: Mapping[str, TensorSpec],
    limits: Limits = DEFAULT_LIMITS,
    *,
    describes: bool = False,
) -> tuple[Encoding, int]:
    """The reply's encoding, and the memory that writing it takes beyond the outputs themselves.

    `outputs` are those whose data will be sent. `describes` says that the reply holds something
    that no file can: a dry run's specs, a stored output (an in-place op's too), or a report.
    """
    raise NotImplementedError


def negotiate_tensor(
    accept: str | None, spec: TensorSpec, limits: Limits = DEFAULT_LIMITS
) -> tuple[Encoding, int]:
    """As `negotiate`, for a body that is one tensor. The default is msgpack."""
    raise NotImplementedError


def encode_reply(reply: Reply, encoding: Encoding) -> Body:
    raise NotImplementedError


def encode_tensor(tensor: Tensor, encoding: Encoding, name: str = "x") -> Body:
    """`name` is the tensor's member name in npz and safetensors."""
    raise NotImplementedError


def encode_request(request: Request) -> Body:
    """A request as msgpack."""
    raise NotImplementedError


def decode_reply(body: memoryview) -> Reply:
    """A msgpack reply. Its tensors are views of `body`, writable if that is."""
    raise NotImplementedError
