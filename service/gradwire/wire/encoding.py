"""A reply, a request, a bundle or one tensor, as a body."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import cast

from gradwire.core.request import Reply, Request
from gradwire.wire.documents import WriteDense, reply_document, request_document, tensor_document
from gradwire.wire.files import npy, npz, safetensors
from gradwire.wire.json import writer as json_writer
from gradwire.wire.media import Body, Encoding, make_body
from gradwire.wire.members import spread
from gradwire.wire.msgpack import writer as msgpack_writer
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import Tensor, to_host

_DOCUMENTS = Encoding.JSON, Encoding.MSGPACK, Encoding.MSGPACK_NUMPY


def encode_reply(reply: Reply, encoding: Encoding) -> Body:
    """`encoding` is one that `negotiate` chose for these outputs."""
    if encoding is Encoding.MSGPACK:
        return msgpack_writer.write(reply_document(reply, msgpack_writer.dense))
    if encoding is Encoding.JSON:
        return make_body(encoding, json_writer.pieces(reply_document(reply, json_writer.dense)))
    if encoding is not Encoding.MSGPACK_NUMPY:
        return _file(cast("Mapping[str, Tensor]", reply.outputs), encoding)
    document = reply_document(reply, msgpack_writer.numpy_dense)
    for name, output in reply.outputs.items():
        if isinstance(output, Sparse) and "outputs" in document:
            document["outputs"][name] = tensor_document(output, msgpack_writer.dense)
    return msgpack_writer.write(document)


def encode_tensor(tensor: Tensor, encoding: Encoding, name: str = "x") -> Body:
    """`name` is the tensor's member name in npz and safetensors."""
    if encoding in _DOCUMENTS:
        return _written(partial(tensor_document, tensor), encoding)
    return _file({"x" if name == safetensors.METADATA else name: tensor}, encoding)


def encode_bundle(tensors: Mapping[str, Tensor], encoding: Encoding) -> Body:
    if encoding in _DOCUMENTS:
        return _written(
            lambda dense: {n: tensor_document(x, dense) for n, x in tensors.items()}, encoding
        )
    return _file(tensors, encoding, keeps_names=True)


def encode_request(request: Request) -> Body:
    """A request as msgpack."""
    return msgpack_writer.write(request_document(request, msgpack_writer.dense))


def _written(document: Callable[[WriteDense], object], encoding: Encoding) -> Body:
    if encoding is Encoding.JSON:
        return make_body(encoding, json_writer.pieces(document(json_writer.dense)))
    return msgpack_writer.write(document(msgpack_writer.dense))


def _file(tensors: Mapping[str, Tensor], encoding: Encoding, keeps_names: bool = False) -> Body:
    tensors = {name: to_host(tensor) for name, tensor in tensors.items()}
    if encoding is Encoding.NPY:
        (array,) = spread(tensors).values()
        return make_body(encoding, npy.write(array))
    if encoding is Encoding.NPZ:
        return make_body(encoding, npz.write(tensors, keeps_names))
    return make_body(encoding, safetensors.write(tensors))
