"""A result as a file, as JSON or as a table."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gradwire import wire
from gradwire.cli.failures import UsageError
from gradwire.cli.files.opening import NO_LIMITS
from gradwire.cli.tables import print_line, print_rows
from gradwire.client.advice import LOGGER
from gradwire.client.sparse import SparseArray, internal
from gradwire.client.values import Result, Spec
from gradwire.core.request import Output, Ref, Reply
from gradwire.wire import Encoding
from gradwire.wire.json.decimals import shortest
from gradwire.wire.negotiation import obstacle_to
from gradwire.wire.query import Query
from gradwire_ops.tensor.dtypes import FLOATS
from gradwire_ops.tensor.values import TensorSpec, spec_of

_BY_SUFFIX = {
    ".npz": Encoding.NPZ,
    ".npy": Encoding.NPY,
    ".safetensors": Encoding.SAFETENSORS,
    ".json": Encoding.JSON,
    ".msgpack": Encoding.MSGPACK,
}
_MOST_SHOWN = 8
_REPORT_COLUMNS = ("mismatches", "max_abs_error", "worst_index", "got", "want", "hint", "severity")


@contextmanager
def printing_warnings() -> Iterator[None]:
    """What the client logs goes to standard error, in the command's own form."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("gradwire: warning: %(message)s"))
    LOGGER.addHandler(handler)
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)


def check_destination(file: Path, describes: bool = False) -> None:
    """What can be known before the work is done."""
    if file.suffix.lower() not in _BY_SUFFIX:
        raise UsageError(f"cannot save to {file}: the name must end in {', '.join(_BY_SUFFIX)}")
    if not file.parent.is_dir():
        raise UsageError(f"cannot save to {file}: there is no folder {file.parent}")
    _check_kind(file, describes)


def save(result: Result, file: Path, query: Query) -> None:
    encoding = _BY_SUFFIX[file.suffix.lower()]
    reply = _reply(result, with_data=True)
    specs = {n: spec_of(o) for n, o in reply.outputs.items() if not isinstance(o, Ref | TensorSpec)}
    _check_kind(file, len(specs) < len(result))
    check_holds(file, specs, query, "use another kind of file, or --outputs, or --void bfloat16")
    write_file(file, wire.encode_reply(reply, encoding))


def save_stored(values: Mapping[str, Any], is_bundle: bool, file: Path, query: Query) -> None:
    encoding = _BY_SUFFIX[file.suffix.lower()]
    tensors = {name: internal(x) if isinstance(x, SparseArray) else x for name, x in values.items()}
    specs = {name: spec_of(tensor) for name, tensor in tensors.items()}
    check_holds(file, specs, query, "use another kind of file, or --void bfloat16")
    if is_bundle:
        write_file(file, wire.encode_bundle(tensors, encoding))
    else:
        ((name, tensor),) = tensors.items()
        write_file(file, wire.encode_tensor(tensor, encoding, name))


def check_holds(file: Path, specs: Mapping[str, TensorSpec], query: Query, advice: str) -> None:
    if obstacle := obstacle_to(_BY_SUFFIX[file.suffix.lower()], specs, NO_LIMITS, query):
        raise UsageError(f"cannot save to {file}: {obstacle[0]}; {advice}")


def write_file(file: Path, body: wire.Body) -> None:
    try:
        with file.open("wb") as stream:
            stream.writelines(body.buffers)
    except OSError as error:
        raise UsageError(f"cannot save to {file}: {error.strerror}") from None


def print_json(result: Result, with_data: bool) -> None:
    body = wire.encode_reply(_reply(result, with_data), Encoding.JSON)
    sys.stdout.buffer.writelines([*body.buffers, b"\n"])
    sys.stdout.buffer.flush()


def print_tensors(heading: str, values: Mapping[str, Any]) -> None:
    rows = [(name, v.dtype, list(v.shape), _summary(v)) for name, v in values.items()]
    print_rows((heading, "dtype", "shape", "values"), rows)


def print_table(result: Result) -> None:
    if result.report is None:
        print_tensors("output", result)
    else:
        verdicts = [
            (name, "ok" if found["ok"] else "WRONG", *map(found.get, _REPORT_COLUMNS))
            for name, found in result.report["outputs"].items()
        ]
        print_rows(("output", "verdict", *_REPORT_COLUMNS), verdicts)
    print_line("{op} {mode}: {compute_ms} ms on {device}, {engine} engine".format_map(result.meta))


def _check_kind(file: Path, describes: bool) -> None:
    if describes and _BY_SUFFIX[file.suffix.lower()] not in (Encoding.JSON, Encoding.MSGPACK):
        raise UsageError(f"cannot save to {file}: this result has no data; save it as .json")


def _reply(result: Result, with_data: bool) -> Reply:
    outputs = {name: _output(value, with_data) for name, value in result.items()}
    return Reply(outputs, result.meta, result.report)


def _output(value: Any, with_data: bool) -> Output:
    if isinstance(value, Ref):
        return value
    if isinstance(value, Spec):
        return TensorSpec(value.dtype, value.shape, value.layout)
    tensor = internal(value) if isinstance(value, SparseArray) else value
    return tensor if with_data else spec_of(tensor)


def _summary(value: Any) -> str:
    if isinstance(value, Ref):
        return f"stored as {value.name}"
    if isinstance(value, Spec):
        return f"{value.layout}, not computed"
    if isinstance(value, SparseArray):
        return f"{value.layout}, {value.nnz} entries: {_summary(value.values)}"
    shown = value.flat[:_MOST_SHOWN]
    shown = shortest(shown) if shown.dtype in FLOATS else shown
    if 0 < value.size <= _MOST_SHOWN:
        texts = np.array(list(map(str, shown))).reshape(value.shape)
        return str(texts.tolist()).replace("'", "")
    return f"{', '.join(map(str, shown))}, ..." if value.size else "[]"
