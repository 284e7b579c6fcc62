"""MLServer over gRPC, with its own stubs, and no worker pool, metrics or request log.

Each tensor goes as one BYTES element: as FP32, even raw, MLServer makes a Python list of it.
"""

from collections.abc import Callable

import grpc
import numpy as np
import uvloop
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.grpc.dataplane_pb2 import ModelInferRequest
from mlserver.grpc.dataplane_pb2_grpc import GRPCInferenceServiceStub
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput

from benchmarks.wire.problem import Tensors, gradients
from benchmarks.wire.processes import HOST, free_port

_MODEL = "maximum"
_LONGEST_MESSAGE = 2**30


class Maximum(MLModel):
    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        inputs = {sent.name: np.frombuffer(sent.data[0], np.float32) for sent in payload.inputs}
        outputs = [
            ResponseOutput(name=name, datatype="BYTES", shape=[1], data=[gradient.tobytes()])
            for name, gradient in gradients(inputs).items()
        ]
        return InferenceResponse(model_name=self.name, outputs=outputs)


def serve(port: int) -> None:
    settings = Settings(
        host=HOST,
        grpc_port=port,
        http_port=free_port(),
        grpc_max_message_length=_LONGEST_MESSAGE,
        parallel_workers=0,
        metrics_endpoint=None,
        debug=False,
    )

    async def start() -> None:
        await MLServer(settings).start([ModelSettings(name=_MODEL, implementation=Maximum)])

    uvloop.run(start())


def connect(port: int) -> Callable[[Tensors], Tensors]:
    options = [("grpc.max_receive_message_length", _LONGEST_MESSAGE)]
    stub = GRPCInferenceServiceStub(grpc.insecure_channel(f"{HOST}:{port}", options))

    def call(inputs: Tensors) -> Tensors:
        request = ModelInferRequest(model_name=_MODEL)
        for name, array in inputs.items():
            tensor = request.inputs.add(name=name, datatype="BYTES", shape=[1])
            tensor.contents.bytes_contents.append(array.tobytes())
        return {
            output.name: np.frombuffer(output.contents.bytes_contents[0], np.float32)
            for output in stub.ModelInfer(request).outputs
        }

    return call
