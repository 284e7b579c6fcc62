"""JSON Schemas of the Open Inference Protocol's bodies that hold tensors."""

from gradwire.server.openapi import schemas
from gradwire.server.openapi.schemas import STRING, Schema, closed, described, list_of, record, ref
from gradwire.wire.inference.names import DATATYPES

_TENSOR = {"name": STRING, "datatype": ref("Datatype"), "shape": ref("Shape")}
_SIZE = described(schemas.COUNT, "The tensor's bytes follow the JSON.")
_APPENDED = {"parameters": record({}, {"binary_data_size": _SIZE})}
_WANTED = closed({"name": STRING}, {"parameters": record({}, {"binary_data": schemas.BOOLEAN})})
_PARAMETERS = (
    "The op's attributes or the program's constants, "
    "and `device`, `engine`, `cast` and `binary_data_output`."
)
_OPTIONS = {
    "id": STRING,
    "model_name": described(STRING, "Ignored: the path names the model."),
    "parameters": described(schemas.map_of({}), _PARAMETERS),
    "outputs": list_of(_WANTED),
}


def inference_schemas(meta: Schema) -> dict[str, Schema]:
    warnings = described(STRING, "The list that `/v1` gives, as JSON text.")
    parameters = meta | {"properties": meta["properties"] | {"warnings": warnings}}
    reply = {"model_name": STRING, "model_version": STRING, "id": STRING, "parameters": parameters}
    return {
        "Datatype": {"enum": list(DATATYPES.values())},
        "InferenceInput": closed(_TENSOR, {"data": ref("List")} | _APPENDED),
        "InferenceOutput": record(_TENSOR, {"data": ref("Elements")} | _APPENDED),
        "InferenceRequest": closed({"inputs": list_of(ref("InferenceInput"))}, _OPTIONS),
        "InferenceReply": record(reply | {"outputs": list_of(ref("InferenceOutput"))}),
        "ModelIndex": list_of(ref("ModelEntry")),
    }
