"""The Open Inference Protocol (KServe v2) and its binary tensor extension."""

from gradwire.wire.inference.datatypes import DATATYPES
from gradwire.wire.inference.replies import MODEL_VERSION, encode_reply, negotiate
from gradwire.wire.inference.requests import JSON_LENGTH_HEADER, Wishes, decode_request

__all__ = [
    "DATATYPES",
    "JSON_LENGTH_HEADER",
    "MODEL_VERSION",
    "Wishes",
    "decode_request",
    "encode_reply",
    "negotiate",
]
