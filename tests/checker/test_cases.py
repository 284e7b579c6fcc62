"""The test vectors: what they cover, how they are asked for, and that they can be passed."""

import json
from contextlib import closing
from pathlib import Path

import jsonschema_rs
import numpy as np
import pytest

from gradwire.server.openapi.document import openapi_document
from gradwire_ops.backends.context import RunContext
from gradwire_ops.catalog.registry import OPS
from gradwire_ops.errors import UnsupportedDtypeError
from gradwire_ops.oracle.answers import Means
from gradwire_ops.oracle.cases import CaseOptions, op_cases, takes
from gradwire_ops.oracle.check import Check
from gradwire_ops.oracle.comparison import Tolerance
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor.dtypes import BY_NAME
from tests.cases.loading import tensor_from
from tests.ops.running import RUNTIME
from tests.server.calls import problem


def fetch(http, op, max_elements=100, **query):
    response = http.get(f"/v1/ops/{op}/cases", params=query | {"max_elements": max_elements})
    assert response.status_code == 200, response.text
    return response.json()["cases"]


def tensors(forms):
    return {name: tensor_from(form) for name, form in forms.items()}


def test_the_cases_of_a_binary_op_cover_the_corners(http):
    cases = fetch(http, "maximum")
    schema = {"$ref": "#/components/schemas/Case", "components": openapi_document()["components"]}
    validator = jsonschema_rs.validator_for(schema)
    assert all(validator.is_valid(case) for case in cases)
    assert len({case["name"] for case in cases}) == len(cases)

    sent = [(case["mode"], tensors(case["request"]["inputs"])) for case in cases]
    for mode in ("forward", "grad", "double-grad", "jvp"):
        pairs = [(inputs["x"], inputs["y"]) for used, inputs in sent if used == mode]
        assert {np.sign(x.size - y.size) for x, y in pairs} == {-1, 0, 1}
        assert any(not x.size for x, _ in pairs)
        assert any(not x.ndim for x, _ in pairs)
        assert any(np.isnan(x).any() and np.isinf(y).any() for x, y in pairs)
        assert any(x.shape == y.shape and (x == y).any() for x, y in pairs)
    directions = {frozenset(inputs) - {"x", "y", "grad_out"} for m, inputs in sent if m[0] == "d"}
    assert len(directions) == 4


def test_an_attribute_decides_the_answers_and_ties_are_marked(http):
    cases = [c for c in fetch(http, "maximum", ties="y", dtype="float64") if c["mode"] == "grad"]
    tied = 0
    for case in cases:
        inputs = tensors(case["request"]["inputs"])
        x, y = inputs["x"], inputs["y"]
        assert (case["request"]["attrs"]["ties"], x.dtype) == ("y", np.float64)
        if x.shape == y.shape:
            want = np.where(y >= x, inputs.get("grad_out", 1), 0)
            np.testing.assert_array_equal(tensor_from(case["outputs"]["grad_y"]), want)
            rests_on_a_rule = ((x == y) | np.isnan(x + y)).any()
            assert case["convention"] == ("maximum, minimum" if rests_on_a_rule else None)
            tied += rests_on_a_rule
    assert tied


def test_order_and_masks_are_conventions_only_where_they_decide(http):
    for case in fetch(http, "attention"):
        mask = tensors(case["request"]["inputs"]).get("mask")
        is_blind = mask is not None and not mask.any(-1).all()
        assert (case["convention"] == "fully masked rows") == is_blind
    forward = [case for case in fetch(http, "topk") if case["mode"] == "forward"]
    rules = {"ties" in case["name"]: case["convention"] for case in forward[::-1]}
    assert rules == {True: "order and repeated writes", False: None}


def test_tails_have_their_true_values(http):
    smallest = 1.0
    for case in fetch(http, "tanh", dtype="float64"):
        inputs = tensors(case["request"]["inputs"])
        if "layout" in case["request"]["inputs"]["x"]:
            continue
        if case["mode"] == "grad" and (abs(inputs["x"]) <= 200).all() and inputs["x"].size:
            want = inputs.get("grad_out", 1) / np.cosh(inputs["x"]) ** 2
            np.testing.assert_allclose(tensor_from(case["outputs"]["grad_x"]), want, rtol=1e-13)
            smallest = min(smallest, abs(want).min())
    assert smallest < 1e-100


@pytest.mark.slow
def test_each_layout_has_cases_that_the_service_accepts(http):
    by_form = {}
    for case in fetch(http, "sum"):
        x = case["request"]["inputs"]["x"]
        indices = x.get("indices") or x.get("col_indices") or {}
        by_form[x.get("layout"), indices.get("dtype"), len(x["shape"]), case["mode"]] = case
    wanted = {(f, i, rank) for f in ("coo", "csr") for i in ("int32", "int64") for rank in (2, 3)}
    assert wanted <= {form[:3] for form in by_form}
    for case in by_form.values():
        request = {**case["request"], "expect": case["outputs"]}
        assert http.post(f"/v1/ops/sum/{case['mode']}", json=request).json()["report"]["ok"]


def test_the_seed_alone_decides_the_values(http, command):
    assert (
        command("cases", "--op", "exp", "--seed", 5, "-o", "vectors", "--max-elements=100").status
        == 0
    )
    written = json.loads(Path("vectors/exp.json").read_text())["cases"]
    assert written == fetch(http, "exp", seed=5) != fetch(http, "exp", seed=6)


def test_an_attribute_named_dtype_is_spelt_out(http):
    case, *_ = fetch(http, "astype", **{"dtype": "float64", "attrs.dtype": "int8"})
    assert case["request"]["inputs"]["x"]["dtype"] == "float64"
    assert case["outputs"]["out"]["dtype"] == "int8"


@pytest.mark.parametrize(
    ("path", "status", "code"),
    [
        ("maximun/cases", 404, "unknown_op"),
        ("maximum/cases?tie=x", 422, "invalid_request"),
        ("maximum/cases?ties=left", 422, "invalid_request"),
        ("maximum/cases?seed=-1", 422, "invalid_request"),
        ("maximum/cases?seed=1&seed=2", 422, "invalid_request"),
        ("maximum/cases?dtype=float", 422, "invalid_request"),
        ("maximum/cases?dtype=complex64", 422, "unsupported_dtype"),
        ("subtract/cases?dtype=bool", 422, "unsupported_dtype"),
        ("tile/cases?reps=100000", 422, "invalid_request"),
        ("exp/cases?input_shape=3,x", 422, "invalid_request"),
        ("exp/cases?input_shape=-1", 422, "invalid_request"),
        ("exp/cases?input_shape=100000,100000", 422, "invalid_request"),
        ("exp/cases?max_elements=many", 422, "invalid_request"),
        ("cholesky/cases?input_shape=4,5", 422, "shape_mismatch"),
    ],
)
def test_refusals(http, path, status, code):
    problem(http.get(f"/v1/ops/{path}"), status, code)


def shapes_in(cases):
    return {tuple(case["request"]["inputs"]["x"]["shape"]) for case in cases}


@pytest.mark.slow
def test_the_default_sweep_has_both_sides_of_edges_and_a_large_mean(http):
    cases = http.get("/v1/ops/layer_norm/cases", timeout=120).json()["cases"]
    shapes = shapes_in(cases)
    assert {15, 16, 17, 256, 257, 1023, 1025, 4097} <= {shape[-1] for shape in shapes}
    assert 90_000 < max(map(np.prod, shapes)) <= 100_000
    xs = [tensor_from(case["request"]["inputs"]["x"]) for case in cases]
    assert any(x.size > 100 and x.mean() > 1000 * x.std() for x in xs)


@pytest.mark.parametrize(
    ("op", "shape", "others"),
    [
        ("layer_norm", (2, 5, 9), {"weight": [9], "bias": [9]}),
        ("maximum", (5, 9), {"y": [5, 9]}),
        ("softmax", (9,), {}),
        ("matmul", (5, 9), {"y": [9, 5]}),
        ("take_along_axis", (5, 9), {"indices": [5, 19]}),
        ("cholesky", (9, 9), {}),
    ],
)
def test_a_given_shape_decides_those_of_the_other_inputs(http, op, shape, others):
    cases = fetch(http, op, input_shape=",".join(map(str, shape)))
    assert shapes_in(cases) == {shape}
    assert {case["mode"] for case in cases} == set(OPS[op].modes)
    assert {k: v["shape"] for k, v in cases[0]["request"]["inputs"].items() if k != "x"} == others


def of_program(http, program, query="", **inputs):
    return http.post(f"/v1/cases{query}", json={"program": program, "inputs": inputs})


def shape_only(*shape, dtype="float32"):
    return {"dtype": dtype, "shape": shape}


def test_a_program_has_cases_that_can_be_posted_as_they_stand(http):
    program = "picked = x[arange(4), labels]; loss = sum(log(picked)) * scale; return loss, picked"
    inputs = {"x": shape_only(4, 3), "labels": shape_only(4, dtype="int32"), "scale": 0.5}
    cases = of_program(http, program, **inputs).json()["cases"]
    assert cases != of_program(http, program, "?seed=1", **inputs).json()["cases"]
    assert [case["mode"] for case in cases] == ["forward", "grad", "double-grad", "jvp"] * 2
    for case in cases:
        request = {**case["request"], "expect": case["outputs"]}
        assert http.post(f"/v1/eval/{case['mode']}", json=request).json()["report"]["ok"]

    sent = tensors(cases[1]["request"]["inputs"])
    want = np.zeros((4, 3))
    at = np.arange(4), sent["labels"]
    want[at] = sent["grad_picked"] + sent["grad_loss"] * 0.5 / sent["x"][at]
    assert (sent["scale"], sent["labels"].dtype) == (0.5, np.int32)
    np.testing.assert_allclose(tensor_from(cases[1]["outputs"]["grad_x"]), want, 1e-6, 1e-6)


def test_a_program_may_give_infinities(http):
    inputs = {"x": shape_only(9), "keep": shape_only(9, dtype="bool")}
    first, *_ = of_program(http, "where(keep, x, -inf)", **inputs).json()["cases"]
    assert "-Infinity" in first["outputs"]["out"]["data"]


@pytest.mark.parametrize(
    ("program", "query", "inputs", "code", "words"),
    [
        (None, "", {}, "invalid_request", "send a program"),
        ("x +", "", {}, "invalid_program", "line 1"),
        ("x + y", "", {"x": shape_only(2)}, "invalid_request", "needs the input 'y'"),
        ("x", "", {"x": {"ref": "x"}}, "invalid_request", "no stored tensor"),
        ("x", "?seed=1&seed=2", {"x": 1}, "invalid_request", "twice"),
        ("x", "?engine=fused", {"x": 1}, "invalid_request", "only program, inputs and attrs"),
        ("x", "", {"x": shape_only(10**6, 10**6)}, "invalid_request", "the limit is"),
        ("x[:, None] * x", "", {"x": shape_only(10**5)}, "invalid_request", "the limit is"),
        ("log(-exp(x))", "", {"x": shape_only(2)}, "invalid_request", "NaN"),
        ("cholesky(-x @ x.T)", "", {"x": shape_only(2, 2)}, "invalid_request", "definite"),
    ],
)
def test_refusals_of_a_programs_cases(http, program, query, inputs, code, words):
    assert words in problem(of_program(http, program, query, **inputs), 422, code)["detail"]


def test_a_folder_that_cannot_be_made_is_one_line(command):
    Path("taken").touch()
    ran = command("cases", "--op", "exp", "-o", "taken", "--input-shape", 2)
    assert (ran.status, ran.err) == (2, "gradwire: cannot write to taken: File exists\n")


@pytest.mark.slow
@pytest.mark.grid
def test_every_op_is_swept_to_a_real_size(sampled):
    # The attribute of broadcast_to fixes its shape.
    ops = [op for op in OPS.values() if op.name != "broadcast_to" and not op.needs_sparse]
    with closing(Runtime()) as runtime:
        for op in [OPS["matmul"], *sampled(ops, "sweep")]:
            cases = op_cases(Means(runtime), op, CaseOptions())
            sizes = (np.prod(case.inputs[op.first_input].shape) for case in cases)
            # A convolution's results are nine times its input, and reach the limit first.
            least = 16_000 if op.name.startswith("conv") else 50_000
            assert any(size > least for size in sizes), op.name


def check_own_cases(name, dtype, sampled):
    op, failed = OPS[name], []
    options = CaseOptions(BY_NAME[dtype], max_elements=1100 if dtype == "bfloat16" else 50)
    if not takes(op, BY_NAME[dtype]):
        with pytest.raises(UnsupportedDtypeError):
            next(op_cases(Means(RUNTIME), op, options))
        return
    cases = list(op_cases(Means(RUNTIME), op, options))
    if dtype.startswith("float"):
        assert {case.mode for case in cases} == set(op.modes)
    for case in sampled(cases, f"{name} {dtype}"):
        outputs = RUNTIME.prepare(case.call).run(RunContext())
        if not Check(RUNTIME, case.call, outputs, Tolerance()).run(RunContext())["ok"]:
            failed.append(case.name)
    assert not failed


@pytest.mark.slow
@pytest.mark.grid(one_in=16)
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "complex64", "int8", "bool"])
@pytest.mark.parametrize("name", OPS)
def test_every_op_has_cases_that_gradwire_passes_in_that_dtype(sampled, name, dtype):
    check_own_cases(name, dtype, sampled)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype"), [("ifft", "bfloat16"), ("one_hot", "float32"), ("logit", "int8")]
)
def test_complex_results_of_half_types_ops_of_indices_and_domains_without_integers(name, dtype):
    check_own_cases(name, dtype, lambda cases, seed: cases)
