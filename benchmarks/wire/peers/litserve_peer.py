"""LitServe with raw bytes both ways, uncompressed. Its generated client uses `requests`."""

from collections.abc import Callable
from typing import Annotated

import litserve
import numpy as np
import requests
from fastapi import Body, Response

from benchmarks.wire.problem import INPUTS, OUTPUTS, Tensors, gradients
from benchmarks.wire.processes import HOST

_BYTES = "application/octet-stream"


class Maximum(litserve.LitAPI):
    def decode_request(self, request: Annotated[bytes, Body(media_type=_BYTES)]) -> Tensors:
        return _unpack(request, INPUTS)

    def predict(self, x: Tensors) -> Tensors:
        return gradients(x)

    def encode_response(self, output: Tensors) -> Response:
        return Response(_pack(output, OUTPUTS), media_type=_BYTES)


def serve(port: int) -> None:
    server = litserve.LitServer(Maximum(), accelerator="cpu", timeout=False, fast_queue=True)
    server.run(HOST, port, log_level="error", generate_client_file=False, timeout_keep_alive=600)


def connect(port: int) -> Callable[[Tensors], Tensors]:
    session = requests.Session()
    session.trust_env = False
    session.headers.update({"Content-Type": _BYTES, "Accept-Encoding": "identity"})

    def call(inputs: Tensors) -> Tensors:
        url = f"http://{HOST}:{port}/predict"
        # Streamed, or `requests` would gather the reply in pieces of 10 KiB.
        with session.post(url, _pack(inputs, INPUTS), stream=True) as response:
            response.raise_for_status()
            return _unpack(response.raw.read(), OUTPUTS)

    return call


def _pack(tensors: Tensors, names: tuple[str, ...]) -> bytes:
    return b"".join(tensors[name] for name in names)


def _unpack(data: bytes, names: tuple[str, ...]) -> Tensors:
    return dict(zip(names, np.frombuffer(data, np.float32).reshape(len(names), -1), strict=True))
