"""Good requests over plain HTTP: the models, their metadata, and the forms of a reply."""

import json

import numpy as np
import pytest

from gradwire.core.request import Reply
from gradwire.wire.inference import replies, requests
from gradwire_ops.tensor.dense import ShapeOnly
from gradwire_ops.tensor.values import spec_of
from tests.inference.messages import DTYPES, LENGTH, entry, outputs, request
from tests.ops.running import DENSE_OPS, op_name
from tests.server.test_openapi import DOCUMENT, validate

CARRIED = [op for op in DENSE_OPS if not op.always_complex]
MATRIX = np.arange(6.0).reshape(2, 3)
CSR = {
    "x.shape": np.array([2, 3]),
    "x.crow_indices": np.array([0, 2, 3], np.int32),
    "x.col_indices": np.array([0, 2, 1], np.int32),
    "x.values": np.array([1.0, 2.0, 3.0]),
}


def infer(http, model, *arguments, **fields):
    return http.post(f"/v2/models/{model}/infer", **request(*arguments, **fields))


def as_lists(response):
    return {name: array.tolist() for name, array in outputs(response).items()}


def datatypes(tensors):
    return {tensor["name"]: tensor["datatype"] for tensor in tensors}


def test_the_index_has_each_mode_of_each_op_and_program(guarded):
    names = [model["name"] for model in guarded.post("/v2/repository/index").json()]
    every = "forward", "grad", "double-grad", "jvp", "jacobian", "hessian"
    modes = {op.name: every if op.differentiable else every[:1] for op in CARRIED}
    expected = {f"{name}.{mode}" for name in [*modes, "fit.v2"] for mode in modes.get(name, every)}
    assert sorted(names) == sorted(expected)


@pytest.mark.parametrize("op", CARRIED, ids=op_name)
@pytest.mark.grid(fast_one_in=3)
def test_metadata_says_what_an_op_returns(http, op):
    sample = op.samples[0]
    attrs = {"dtype": "float32"} if op.name == "astype" else sample.attrs
    for mode in op.modes:
        metadata = http.get(f"/v2/models/{op.name}.{mode}").json()
        declared = datatypes(metadata["inputs"])
        inputs = {
            name: {"dtype": DTYPES[declared.get(name, "FP32")].name, "shape": shape}
            for name, shape in sample.shapes.items()
        }
        body = {"inputs": inputs, "attrs": attrs, "dry_run": True}
        if len(op.results) > 1 and mode in ("grad", "double-grad"):
            results = http.post(f"/v1/ops/{op.name}/forward", json=body).json()["outputs"]
            inputs |= {f"grad_{k}": v for k, v in results.items() if f"grad_{k}" in declared}
        specs = http.post(f"/v1/ops/{op.name}/{mode}", json=body).json()["outputs"]
        promised = {k: DTYPES[v].name for k, v in datatypes(metadata["outputs"]).items()}
        # The sample may leave out an optional input, or have more or fewer variadic ones.
        unshared = {f"grad_{name}" for name in declared.keys() ^ inputs.keys()}
        assert {k: v["dtype"] for k, v in specs.items() if k not in unshared} == {
            k: v for k, v in promised.items() if k not in unshared
        }


@pytest.mark.parametrize(("op", "kind"), [("fft", "complex"), ("masked_matmul", "sparse")])
def test_an_op_of_tensors_that_the_protocol_lacks_is_no_model(http, op, kind):
    reply = http.get(f"/v2/models/{op}.grad")
    assert reply.status_code == 404
    assert f"{kind} tensors, which only /v1" in reply.text


def test_a_named_program_is_a_model(guarded):
    metadata = guarded.get("/v2/models/fit.v2.grad").json()
    declared = {"w": "FP32", "rows": "INT64", "target": "FP32", "grad_loss": "FP32"}
    assert datatypes(metadata["inputs"]) == declared
    assert datatypes(metadata["outputs"]) == {"grad_w": "FP32", "grad_target": "FP32"}
    inputs = {"w": np.array([1.0, 5.0]), "rows": np.array([1, 1]), "target": np.array([2.0, 4.0])}
    wanted = [{"name": "loss"}, {"name": "grad_w"}]
    found = as_lists(infer(guarded, "fit.v2.grad", inputs, outputs=wanted))
    assert list(found.items()) == [("loss", 10), ("grad_w", [0, 8])]


def test_a_program_hides_the_op_of_its_name(guarded):
    assert as_lists(infer(guarded, "cos.forward", {"x": np.array(2.0)})) == {"out": -2}
    assert guarded.get("/v2/models/cos.forward").json()["platform"] == "gradwire_program"


@pytest.mark.parametrize("axis", [[0, 1], "0,1", "[0, 1]"])
def test_a_list_attribute_may_be_text(http, axis):
    parameters = {"axis": axis, "keepdims": "true"}
    assert as_lists(infer(http, "sum.forward", {"x": MATRIX}, False, parameters)) == {"out": [[15]]}


def test_the_reply_names_the_model_the_request_and_the_engine(http):
    inputs = {"x": MATRIX, "y": MATRIX}
    path = "elementwise_max.forward/versions/1"
    reply = infer(http, path, inputs, False, {"engine": "fused"}, id="mine").json()
    assert (reply["model_name"], reply["id"]) == ("elementwise_max.forward", "mine")
    assert reply["parameters"]["engine"] == "fused"


def test_nested_data_nulls_and_other_clients_habits_are_read(http):
    x = entry("x", MATRIX) | {"data": MATRIX.tolist(), "parameters": {"content_type": "np"}}
    body = {"id": None, "model_name": "negative.forward", "inputs": [x], "outputs": []}
    body["parameters"] = {"priority": 1, "timeout": 100, "headers": None}
    response = http.post("/v2/models/negative.forward/infer", json=body)
    assert as_lists(response) == {"out": (-MATRIX).tolist()}


def test_an_input_whose_values_do_not_matter_needs_no_data(http):
    x, y = (ShapeOnly(MATRIX.dtype, shape) for shape in [(2, 3), (3,)])
    response = infer(http, "add.grad", {"x": x, "y": y, "grad_out": MATRIX}, True)
    assert as_lists(response) == {"grad_x": MATRIX.tolist(), "grad_y": [3, 5, 7]}


def test_members_of_a_sparse_output_are_chosen_one_by_one(http):
    wanted = [
        {"name": "grad_x.values"},
        {"name": "grad_x.shape", "parameters": {"binary_data": False}},
    ]
    inputs = CSR | {"grad_out": np.array([10.0, 20.0])}
    response = infer(http, "sum.grad", inputs, True, {"axis": 1}, outputs=wanted)
    assert as_lists(response) == {"grad_x.values": [10, 10, 20], "grad_x.shape": [2, 3]}
    assert len(response.content) - int(response.headers[LENGTH]) == 3 * 8


def test_large_tensors_are_not_copied_in_or_out():
    x = np.arange(2**15, dtype=np.float32)
    sent = request({"x": x}, binary=True)
    body = np.frombuffer(sent["content"], np.uint8)
    decoded, wishes = requests.decode_request(body.data, sent["headers"][LENGTH])
    assert np.shares_memory(decoded.inputs["x"], body)
    forms, _ = replies.negotiate(wishes, {"out": spec_of(x)})
    reply, length = replies.encode_reply(Reply({"out": x}, {"request_id": ""}), "", wishes, forms)
    assert len(reply.buffers[0]) == length
    assert np.shares_memory(np.frombuffer(reply.buffers[1], np.uint8), x)


def test_json_replies_are_strict_json(http):
    response = infer(http, "negative.forward", {"x": np.array([np.nan, np.inf, 0.0])})
    reply = json.loads(response.content, parse_constant=pytest.fail)
    assert json.dumps(reply["outputs"][0]["data"]) == '["NaN", "-Infinity", -0.0]'


@pytest.mark.parametrize("template", [path for path in DOCUMENT["paths"] if path.startswith("/v2")])
def test_replies_match_the_openapi_document(http, template):
    ((method, operation),) = DOCUMENT["paths"][template].items()
    sent = operation.get("requestBody", {}).get("content")
    body = sent and sent["application/json"]["example"]
    response = http.request(method, template.format(name="maximum.grad", version=1), json=body)
    validate(response.json(), operation["responses"]["200"]["content"])
    if sent:
        validate(body, sent)
        assert as_lists(response) == {"grad_x": [0, 1, 1], "grad_y": [1, 0, 0]}
