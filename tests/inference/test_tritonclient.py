"""The protocol as NVIDIA's own client speaks it. `scripts/test-triton` runs these."""

import numpy as np
import pytest

from gradwire import __version__
from tests.inference.messages import DATATYPES, DTYPES

pytestmark = pytest.mark.triton
triton = pytest.importorskip("tritonclient.http")
Refused = pytest.importorskip("tritonclient.utils").InferenceServerException

BOTH_FORMS = pytest.mark.parametrize("binary", [True, False], ids=["binary", "JSON"])


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}", concurrency=4) as connected:
        yield connected


def sent(arrays, binary=True):
    inputs = [triton.InferInput(name, a.shape, DATATYPES[a.dtype]) for name, a in arrays.items()]
    return [
        # The client refuses to write BF16 as JSON.
        one.set_data_from_numpy(arrays[one.name()], binary or one.datatype() == "BF16")
        for one in inputs
    ]


def run(client, model, arrays, output="out", binary=True, **options):
    wanted = [triton.InferRequestedOutput(output, binary)]
    result = client.infer(model, sent(arrays, binary), outputs=wanted, **options)
    assert ("data" in result.get_output(output)) != binary
    return result.as_numpy(output)


def assert_same(got, want):
    assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())


def extremes(datatype):
    dtype = DTYPES[datatype]
    if datatype == "BOOL":
        return np.array([True, False])
    if "INT" in datatype:
        return np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    return np.array([0.1, -0.0, 1e-7, 6e4, np.inf, -np.inf, np.nan], dtype)


@BOTH_FORMS
@pytest.mark.parametrize("datatype", DTYPES)
def test_every_datatype_keeps_its_bits(client, datatype, binary):
    x = extremes(datatype)
    if datatype == "BF16" and not binary:  # ml_dtypes, unlike NumPy, cannot read the text "NaN".
        x = x[np.isfinite(x)]
    found = run(client, "roll.forward", {"x": x}, binary=binary, parameters={"shift": 1})
    assert_same(found, np.roll(x, 1))


@BOTH_FORMS
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (2, 3)])
def test_scalars_and_empty_tensors(client, shape, binary):
    x = np.full(shape, 3, np.float32)
    found = run(client, "multiply.grad", {"x": x, "y": x}, "grad_x", binary)
    assert_same(found, x)


@pytest.mark.parametrize("datatype", ["BF16", "FP64"])
@pytest.mark.parametrize(
    ("mode", "more", "expected"),
    [
        ("forward", {}, {"out": [3, 8]}),
        ("grad", {"grad_out": [2, 5]}, {"grad_x": [6, 20], "grad_y": [2, 10]}),
        (
            "double-grad",
            {"grad_x_grad": [1, 10]},
            {"grad_x": [0, 0], "grad_y": [1, 10], "grad_out_grad": [3, 40]},
        ),
        ("jvp", {"tangent_y": [2, 5]}, {"out": [3, 8], "tangent_out": [2, 10]}),
    ],
)
def test_each_mode_with_its_default_outputs(client, datatype, mode, more, expected):
    inputs = {"x": [1, 2], "y": [3, 4]} | more
    arrays = {name: np.array(values, DTYPES[datatype]) for name, values in inputs.items()}
    result = client.infer(f"multiply.{mode}", sent(arrays), model_version="1", request_id="mine")
    reply = result.get_response()
    assert (reply["model_name"], reply["id"]) == (f"multiply.{mode}", "mine")
    assert [output["name"] for output in reply["outputs"]] == list(expected)
    for name, values in expected.items():
        assert_same(result.as_numpy(name), np.array(values, DTYPES[datatype]))


def test_large_unaligned_tensors_among_json_ones(client):
    rng = np.random.default_rng(0)
    condition, x = rng.random(2**18 + 1) < 0.5, rng.random(2**18 + 1)
    inputs = sent({"condition": condition}) + sent({"y": np.array(7.0)}, False) + sent({"x": x})
    assert_same(client.infer("where.forward", inputs).as_numpy("out"), np.where(condition, x, 7))


@BOTH_FORMS
@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(client, algorithm, binary):
    x = np.arange(5000, dtype=np.float32)
    options = {f"{way}_compression_algorithm": algorithm for way in ("request", "response")}
    assert_same(run(client, "negative.forward", {"x": x}, binary=binary, **options), -x)


def test_a_sparse_tensor_is_its_members(client):
    x = {
        "shape": np.array([2, 3]),
        "indices": np.array([[0, 1, 0], [2, 1, 0]], np.int32),
        "values": np.array([1, 2, 3], np.float32),
    }
    inputs = {f"x.{field}": x[field] for field in x} | {"grad_out": np.float32([10, 20])}
    result = client.infer("sum.grad", sent(inputs), parameters={"axis": 1})
    for field, expected in (x | {"values": np.float32([10, 20, 10])}).items():
        assert_same(result.as_numpy(f"grad_x.{field}"), expected)


def test_calls_at_once_get_their_own_answers(client):
    xs = [np.full(1000, n, np.float32) for n in range(8)]
    pending = [client.async_infer("negative.forward", sent({"x": x})) for x in xs]
    for x, call in zip(xs, pending, strict=True):
        assert_same(call.get_result().as_numpy("out"), -x)


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("maximum.double-grad", "1")
    assert not client.is_model_ready("less.grad")
    about = client.get_server_metadata()
    assert (about["name"], about["version"]) == ("gradwire", __version__)
    assert "binary_tensor_data" in about["extensions"]
    listed = {"name": "where.jvp", "version": "1", "state": "READY"}
    assert listed in client.get_model_repository_index()
    model = client.get_model_metadata("where.grad")
    inputs = [(tensor["name"], tensor["datatype"]) for tensor in model["inputs"]]
    assert inputs == [("condition", "BOOL"), ("x", "FP32"), ("y", "FP32"), ("grad_out", "FP32")]
    assert [tensor["name"] for tensor in model["outputs"]] == ["grad_x", "grad_y"]


@pytest.mark.parametrize(
    ("model", "parameters", "status", "cause"),
    [
        ("maximun.grad", {}, "404", "did you mean 'maximum'"),
        ("maximum.grad", {"tie": "x"}, "422", "did you mean 'ties'"),
        ("maximum.grad", {}, "422", r"\[300000\] and \[3\]"),
    ],
)
def test_errors_reach_the_caller_and_spare_the_connection(client, model, parameters, status, cause):
    inputs = sent({"x": np.zeros(300_000), "y": np.zeros(3)})
    with pytest.raises(Refused, match=cause) as caught:
        client.infer(model, inputs, parameters=parameters)
    assert caught.value.status() == status
    assert client.is_server_ready()


def test_the_key_goes_in_a_header(guarded_server):
    with triton.InferenceServerClient(f"127.0.0.1:{guarded_server.port}") as client:
        x = {"x": np.array(2.0)}
        with pytest.raises(Refused, match="Authorization: Bearer KEY"):
            run(client, "negative.forward", x)
        assert run(client, "negative.forward", x, headers={"Authorization": "Bearer secret"}) == -2
