"""Choosing a reply's encoding, before anything is computed."""

from collections.abc import Mapping
from functools import lru_cache

from gradwire.core.errors import NotAcceptableError
from gradwire.wire.budget import DEFAULT_LIMITS, Limits
from gradwire.wire.files import safetensors
from gradwire.wire.media import BY_MEDIA_TYPE, LARGE, MEDIA_TYPES, Encoding
from gradwire.wire.query import Query, void_is_bfloat16
from gradwire_ops.errors import quoted
from gradwire_ops.tensor.dtypes import BFLOAT16, HALVES
from gradwire_ops.tensor.values import TensorSpec

_FILES = (Encoding.NPY, Encoding.NPZ, Encoding.SAFETENSORS)
_MSGPACKS = (Encoding.MSGPACK, Encoding.MSGPACK_NUMPY)
_WRITABLE = (Encoding.MSGPACK, Encoding.JSON, Encoding.NPZ, Encoding.SAFETENSORS, Encoding.NPY)
_WILDCARDS = ("*/*", "application/*", "*")
_USE_NPZ = "accept application/x-npz"
_LONGEST_BIN = 2**32 - 1
# -2.2250738585072014e-308, a comma, and a bracket if it is half of a complex element.
_LONGEST_NUMBER = 26


def negotiate(
    accept: str | None,
    sent: Encoding,
    outputs: Mapping[str, TensorSpec],
    limits: Limits = DEFAULT_LIMITS,
    *,
    describes: bool = False,
    query: Query = (),
) -> tuple[Encoding, int]:
    """The reply's encoding, and the memory that writing it takes beyond the outputs themselves.

    `outputs` are those whose data will be sent. `describes` says that the reply holds something
    that no file can: a dry run's specs, a stored output (an in-place op's too), or a report.
    Of `query`, only `void` is read.
    """
    if sent is Encoding.MULTIPART or (sent is Encoding.NPY and not _one_dense(outputs)):
        sent = Encoding.NPZ
    obstacles = []
    for encoding in _preferences(accept or "*/*", sent):
        if describes and encoding in _FILES:
            encoding = Encoding.JSON
        obstacle = obstacle_to(encoding, outputs, limits, query)
        if obstacle is None:
            return encoding, extra_memory(encoding, outputs)
        obstacles.append(obstacle)
    if obstacles:
        raise NotAcceptableError("; ".join(obstacles[0]))
    raise NotAcceptableError(
        f"cannot reply with {quoted(accept)}; "
        f"accept one of {', '.join(MEDIA_TYPES[encoding] for encoding in _WRITABLE)}"
    )


@lru_cache(maxsize=64)
def _preferences(accept: str, default: Encoding) -> tuple[Encoding, ...]:
    """The acceptable encodings, best first. A wildcard stands for the default alone."""
    named: dict[Encoding, float] = {}
    wildcard = 0.0
    for entry in accept.lower().split(","):
        name, *parameters = (piece.strip() for piece in entry.split(";"))
        encoding = BY_MEDIA_TYPE.get(name)
        if name in _WILDCARDS:
            wildcard = max(wildcard, _quality(parameters))
        elif encoding in _WRITABLE:
            both_msgpack = encoding in _MSGPACKS and default in _MSGPACKS
            named.setdefault(default if both_msgpack else encoding, _quality(parameters))
    refused = {MEDIA_TYPES[encoding] for encoding, quality in named.items() if not quality}
    fallbacks = [e for e in (default, *_WRITABLE) if MEDIA_TYPES[e] not in refused]
    ranked = sorted(named, key=lambda encoding: encoding is not default)
    if fallbacks and fallbacks[0] not in named:
        named[fallbacks[0]] = wildcard
        ranked.append(fallbacks[0])
    return tuple(sorted(filter(named.get, ranked), key=lambda encoding: -named[encoding]))


def _quality(parameters: list[str]) -> float:
    for parameter in parameters:
        if parameter.startswith("q="):
            try:
                return max(0.0, min(1.0, float(parameter[2:])))
            except ValueError:
                break
    return 1.0


def _one_dense(outputs: Mapping[str, TensorSpec]) -> bool:
    return [spec.layout for spec in outputs.values()] == ["dense"]


def obstacle_to(
    encoding: Encoding, outputs: Mapping[str, TensorSpec], limits: Limits, query: Query
) -> tuple[str, str] | None:
    """Why `encoding` cannot hold these outputs, and what to ask for over HTTP instead."""
    if encoding is Encoding.JSON:
        items = sum(spec.items for spec in outputs.values())
        if items <= limits.max_items:
            return None
        fact = f"the reply would list {items} items, above the limit of {limits.max_items} for JSON"
        return fact, "ask for a binary form with Accept: application/msgpack or application/x-npz"
    if encoding is Encoding.NPY and not _one_dense(outputs):
        found = ", ".join(f"{name} ({spec.layout})" for name, spec in outputs.items())
        return f"npy holds one dense tensor, but there are: {found}", _USE_NPZ
    is_msgpack = encoding in _MSGPACKS
    for name, spec in outputs.items():
        if is_msgpack:
            if spec.nbytes > _LONGEST_BIN:
                return f"{name} takes {spec.nbytes} bytes, and msgpack holds 4 GiB", _USE_NPZ
        elif encoding is Encoding.SAFETENSORS:
            if spec.dtype not in safetensors.NAMES or name == safetensors.METADATA:
                return f"safetensors cannot hold {name}, a {spec.dtype}", _USE_NPZ
        elif spec.dtype == BFLOAT16 and not void_is_bfloat16(query):
            return f"{name} is bfloat16, for which {encoding} has no name", (
                "accept application/x-safetensors or application/msgpack, or add ?void=bfloat16 "
                "to get it as V2"
            )
    return None


def extra_memory(encoding: Encoding, outputs: Mapping[str, TensorSpec]) -> int:
    """What writing these outputs takes beyond the outputs themselves."""
    specs = outputs.values()
    if encoding is Encoding.JSON:
        return _LONGEST_NUMBER * sum([x.items * (2 if x.dtype.kind == "c" else 1) for x in specs])
    extra = sum([x.nbytes if x.nbytes < LARGE else LARGE for x in specs])  # Small ones are copied.
    if encoding is Encoding.NPZ:  # SciPy's copy of the values, as float32.
        extra += sum(4 * x.max_nnz for x in specs if x.dtype in HALVES)
    return extra
