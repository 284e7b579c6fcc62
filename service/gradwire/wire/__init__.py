"""Bytes to requests and replies to bytes, in every encoding."""

from gradwire.wire.budget import Limits
from gradwire.wire.compression import inflate
from gradwire.wire.decoding import decode_bundle, decode_members, decode_request, decode_tensor
from gradwire.wire.encoding import encode_bundle, encode_reply, encode_request, encode_tensor
from gradwire.wire.media import Body, Encoding, body_limit
from gradwire.wire.negotiation import negotiate
from gradwire.wire.replies import decode_output, decode_outputs, decode_reply

__all__ = [
    "Body",
    "Encoding",
    "Limits",
    "body_limit",
    "decode_bundle",
    "decode_members",
    "decode_output",
    "decode_outputs",
    "decode_reply",
    "decode_request",
    "decode_tensor",
    "encode_bundle",
    "encode_reply",
    "encode_request",
    "encode_tensor",
    "inflate",
    "negotiate",
]
