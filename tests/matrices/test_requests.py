"""The matrix modes and their fields, as a client meets them."""

import io
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal
from scipy import sparse

import gradwire
from tests.matrices.comparing import MATRIX

X, SLOPES = np.array([1.0, 2.0]), np.diag([2.0, 4.0])


@pytest.fixture(scope="module")
def local():
    with gradwire.Local(max_memory=2**28) as client:
        yield client


def test_json_and_the_query(http):
    body = {"program": "x * x * k", "inputs": {"x": [1, 2], "k": 1}}
    reply = http.post("/v1/eval/jacobian?wrt=x&layout=csr", json=body).json()
    matrix = reply["outputs"]["jacobian_out"]
    parts = [matrix[name]["data"] for name in ("crow_indices", "col_indices", "values")]
    assert (matrix["layout"], parts) == ("csr", [[0, 1, 2], [0, 1], [2, 4]])
    assert reply["meta"]["wrt"] == ["x"]
    assert "wrt" not in http.post("/v1/eval/grad?wrt=x", json=body).json()["meta"]


def test_a_long_wrt_stays_out_of_the_headers(http):
    names = [f"a_rather_long_name_for_a_weight_{k}" for k in range(100)]
    body = {"program": "+".join(names), "inputs": dict.fromkeys(names, 1), "dry_run": True}
    reply = http.post("/v1/eval/jacobian", json=body)
    assert reply.json()["meta"]["wrt"] == names
    assert len(reply.headers["gradwire-meta"]) < 3072


@pytest.mark.parametrize("layout", ["dense", "csr"])
@pytest.mark.parametrize("whole", [list(range(40)), np.arange(40)], ids=["list", "cast"])
def test_inputs_that_are_sent_as_whole_numbers(local, whole, layout):
    def matrix(program, mode):
        found = local.program(program).mode(mode)(x=whole, cast="float64", layout=layout)
        return found[MATRIX[mode]].to_dense() if layout == "csr" else found[MATRIX[mode]]

    assert_array_equal(matrix("+x", "jacobian"), np.eye(40))
    assert_array_equal(matrix("x * x", "jacobian"), np.diag(2 * np.arange(40)))
    assert_array_equal(matrix("x[::-1] * 3", "jacobian"), 3 * np.eye(40)[::-1])
    assert_array_equal(matrix("x[flip(arange(40))] ** 2", "hessian"), 2 * np.eye(40))


@pytest.mark.parametrize("form", ["npy", "npz", "safetensors"])
def test_files(http, form):
    np.save(sent := io.BytesIO(), X)
    query = "outputs=jacobian_out" + ("" if form == "npy" else "&layout=csr")
    headers = {"content-type": "application/x-npy", "accept": f"application/x-{form}"}
    body = http.post(f"/v1/ops/square/jacobian?{query}", content=sent.getvalue(), headers=headers)
    if form == "safetensors":
        assert_array_equal(safetensors.numpy.load(body.content)["jacobian_out.values"], [2, 4])
    else:
        file = io.BytesIO(body.content)
        assert_array_equal(
            np.load(file) if form == "npy" else sparse.load_npz(file).toarray(), SLOPES
        )


def test_the_inference_protocol(http):
    inputs = [{"name": name, "datatype": "FP64", "shape": [1], "data": [3]} for name in "xy"]
    request = {"inputs": inputs, "parameters": {"wrt": "y,x", "layout": "csr"}}
    reply = http.post("/v2/models/multiply.hessian/infer", json=request).json()
    outputs = {output["name"]: output["data"] for output in reply["outputs"]}
    assert (outputs["hessian.col_indices"], outputs["hessian.values"]) == ([1, 0], [1, 1])
    assert json.loads(reply["parameters"]["wrt"]) == ["y", "x"]


@pytest.mark.slow
def test_the_command_line(tmp_path):
    words = ["eval", "sum(k * x ** 3)", "hessian", "x=[1,2]", "k=1", "--wrt=x", "--layout=csr"]
    command = [sys.executable, "-m", "gradwire", *words, "-o", tmp_path / "h.npz"]
    subprocess.run(command, check=True, capture_output=True)
    assert_array_equal(sparse.load_npz(tmp_path / "h.npz").toarray(), 3 * SLOPES)


def test_stored_inputs_and_outputs(server):
    with gradwire.Client(server.url, api_key="") as gw:
        inputs = {"x": gw.put("matrix.x", X), "i": gw.put("matrix.i", np.array([1, 0]))}
        gw.program("x[i] ** 2").jacobian(inputs, layout="csr", store={"jacobian_out": "matrix.j"})
        assert_array_equal(gw.get("matrix.j").to_dense(), SLOPES[::-1])
        for name in "xij":
            gw.delete(f"matrix.{name}")


@pytest.mark.parametrize("layout", ["dense", "csr"])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_expect(local, layout, form):
    x, i = np.linspace(1, 2, 40, dtype=np.float32), np.arange(40)[::-1]
    function, right = local.program("sum(x[i] ** 3)"), np.diag(6 * x)

    def report(claim):
        return function.hessian(x=x, i=i, layout=layout, expect={"hessian": form(claim)}).report

    assert report(right)["ok"]
    right[3, 9] = 0.01
    assert report(right)["outputs"]["hessian"]["worst_index"] == [3, 9]


def test_a_dry_run_needs_no_pattern(local):
    specs = {"x": gradwire.Spec("float32", (10**6,)), "i": gradwire.Spec("int64", (5,))}
    found = local.program("x[i]").jacobian(specs, layout="csr", dry_run=True)
    assert found["jacobian_out"] == gradwire.Spec("float32", (5, 10**6), "csr")


def test_a_reply_does_not_share_the_pattern_that_is_kept(local):
    for _ in range(2):
        found = local.op("exp").jacobian(x=np.zeros(300_000), layout="csr")["jacobian_out"]
        assert_array_equal(found.col_indices, np.arange(300_000))
        found.col_indices[:] = 0


@pytest.mark.parametrize("name", ["wrt", "layout", "vmap"])
@pytest.mark.parametrize("tensor", [X, [1, 2]])
def test_a_tensor_under_an_options_name_is_an_input(local, name, tensor):
    assert_array_equal(local.program(f"2 * {name}").forward(**{name: tensor})["out"], 2 * X)


def test_vmap_gives_every_mode_of_the_batched_function(local):
    function, x = local.program("sum(w * x)"), np.arange(6.0).reshape(3, 2)
    assert_array_equal(function.forward(w=X, x=x, vmap="x")["out"], x @ X)
    assert_array_equal(function.grad(w=X, x=x, vmap="x")["grad_w"], x.sum(axis=0))
    assert_array_equal(function.jacobian(w=X, x=x, vmap="x", wrt="w")["jacobian_out"], x)
    assert_array_equal(function.forward(w=x[:2], x=x, vmap=[["x"], ["w"]])["out"], x @ x[:2].T)


@pytest.mark.parametrize(
    ("mode", "more", "code", "field", "words"),
    [
        ("jacobian", {"wrt": ["z"]}, "invalid_request", "wrt", "unknown input 'z'"),
        ("jacobian", {"wrt": ["x", "x"]}, "invalid_request", "wrt", "each once"),
        ("grad", {"wrt": ["i"]}, "not_differentiable", "wrt", "int64"),
        ("forward", {"wrt": ["x"]}, "invalid_request", "wrt", "no meaning in forward"),
        ("grad", {"layout": "csr"}, "invalid_request", "layout", "no meaning in grad"),
        ("hessian", {"layout": "coo"}, "invalid_request", "layout", "'dense', 'csr'"),
        ("hessian", {"x": X * 1j}, "unsupported_dtype", "inputs.x", "real tensors only"),
        ("jacobian", {"grad_out": X}, "invalid_request", "inputs.grad_out", "jacobian mode"),
        ("jacobian", {"i": [0, 2], "layout": "csr"}, "shape_mismatch", "program", "out of range"),
        ("forward", {"vmap": ["z"]}, "invalid_request", "vmap", "unknown input 'z'"),
        ("forward", {"vmap": [["i"], ["i"]]}, "shape_mismatch", "vmap", "no axis"),
        (
            "forward",
            {"vmap": ["x", "i"], "x": np.ones((3, 2))},
            "shape_mismatch",
            "vmap",
            "'x' has 3",
        ),
    ],
)
def test_refusals(local, mode, more, code, field, words):
    with pytest.raises(gradwire.RequestError, match=words) as caught:
        local.program("x[i]").mode(mode)(**{"x": X, "i": np.array([0, 1]), **more})
    assert (caught.value.code, caught.value.field) == (code, field)


@pytest.mark.parametrize(
    ("program", "mode", "layout"),
    [
        ("x * x", "jacobian", "dense"),
        ("x - mean(x)", "jacobian", "csr"),
        ("cumsum(x)", "jacobian", "csr"),
        ("sum(x) ** 2", "hessian", "csr"),
        ("sum(x[flip(arange(x.size))]) ** 2", "hessian", "csr"),
        ("for k in range(1, x.size):\n    x[k] *= x[k - 1]\nx * 2", "jacobian", "csr"),
    ],
)
def test_what_cannot_fit_is_refused_before_it_is_made(local, program, mode, layout):
    tracemalloc.start()
    try:
        with pytest.raises(gradwire.LimitError, match=r"wrt.*layout") as caught:
            local.program(program).mode(mode)(x=np.ones(50_000), layout=layout)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
    assert caught.value.code == "over_budget"
