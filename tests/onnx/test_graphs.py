"""Control flow, shape arithmetic and names, in graphs whose results are worked out here."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import gradwire
from tests.onnx.models import model_of, run

pytestmark = pytest.mark.onnx

DOUBLING = """m (double x, double limit) => (double y) <bool go = {1}> {
    y = Loop (%s, go, x) <body = step (int64 i, bool c, double v) => (bool d, double w) {
        w = Add (v, v)
        d = Less (w, limit)
    }>
}"""


def test_if_differentiates_the_side_that_is_taken(gw):
    graph = """m (double x) => (double y) {
        zero = Constant <value = double {0}> ()
        c = Greater (x, zero)
        y = If (c) <then_branch = a () => (double r) { r = Sqrt (x) },
                    else_branch = b () => (double s) { s = Neg (x) }>
    }"""
    assert [run(gw, graph, "grad", x=x) for x in (4.0, -1.0)] == [[0.25], [-1]]


def test_a_loop_with_no_count_ends_or_says_that_it_has_not(gw):
    assert run(gw, DOUBLING % '""', x=3.0, limit=20.0) == [24]
    assert run(gw, DOUBLING % '""', "grad", x=3.0, limit=20.0) == [8, 0]
    with pytest.raises(gradwire.RequestError, match="raise max_steps"):
        run(gw, DOUBLING % '""', x=0.0, limit=20.0)


def test_a_count_may_be_a_tensor(gw):
    graph = (DOUBLING % "n").replace("double limit", "double limit, int64 n")
    counts = [run(gw, graph, x=1.0, limit=100.0, n=np.int64(n)) for n in (0, 2, 50)]
    assert counts == [[1], [4], [128]]


def test_a_loop_over_a_dynamic_axis_stacks_its_steps(gw):
    graph = """m (double[N] x) => (double total, double[N] sums) {
        n = Size (x)
        zero = Constant <value = double {0}> ()
        total, sums = Loop (n, "", zero)
        <body = step (int64 i, bool c, double s) => (bool d, double t, double u) {
            item = Gather (x, i)
            t = Add (s, item)
            u = Identity (t)
            d = Identity (c)
        }>
    }"""
    assert run(gw, graph, x=[1, 2, 4]) == [7, [1, 3, 7]]
    assert run(gw, graph, x=np.ones(30_000))[0] == 30_000  # Too many steps to unroll.


def test_a_scan_in_both_directions(gw):
    graph = """m (double[2] s, double[2, T] x) => (double[2] last, double[2, T] all) {
        last, all = Scan (s, x) <num_scan_inputs = 1,
            scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = step (double[2] a, double[2] b) => (double[2] c, double[2] d) {
                c = Mul (a, b)
                d = Identity (c)
            }>
    }"""
    assert run(gw, graph, s=[1, 1], x=[[2, 3], [5, 7]]) == [[6, 35], [[6, 3], [35, 7]]]


def test_sequences_are_lists(gw):
    graph = """m (double[N] x) => (double[M] y) <int64 two = {2}, int64 last = {-1}> {
        parts = SplitToSequence (x, two)
        end = SequenceAt (parts, last)
        more = SequenceInsert (parts, end)
        y = ConcatFromSequence <axis = 0> (more)
    }"""
    assert run(gw, graph, x=[1, 2, 3]) == [[1, 2, 3, 3]]


def test_shape_arithmetic_rounds_as_its_dtype_does(gw):
    """In float32, 10 * 0.7 is 7. With that float32 in float64 it is just below."""
    graph = """m (double[N] x) => (double[M] y) <float share = {0.7}, int64[1] start = {0}> {
        shape = Shape (x)
        real = Cast <to = 1> (shape)
        part = Mul (real, share)
        whole = Floor (part)
        end = Cast <to = 7> (whole)
        y = Slice (x, start, end)
    }"""
    assert [len(run(gw, graph, x=np.ones(n))[0]) for n in (10, 11, 20)] == [7, 7, 14]


def test_a_formula_that_is_reused_does_not_grow(gw):
    steps = "\n".join(f"s{at + 1} = Max (s{at}, s{at})" for at in range(60))
    graph = f"m (double[N] x) => (double[N] y) {{ s0 = Shape (x)\n{steps}\ny = Reshape (x, s60) }}"
    assert run(gw, graph, x=[1, 2]) == [[1, 2]]


def test_an_input_that_decides_a_shape_is_a_constant(gw):
    graph = "m (double[6] x, int64[2] shape) => (double[A, B] y) { y = Reshape (x, shape) }"
    assert run(gw, graph, attrs={"shape": [0, -1]}, x=np.arange(6.0)) == [[[n] for n in range(6)]]
    with pytest.raises(gradwire.RequestError, match="attrs"):
        run(gw, graph, x=np.arange(6.0), shape=np.array([2, 3]))


def test_a_models_own_functions_and_their_attributes(gw):
    function = """<domain: "own", opset_import: ["" : 18]>
    Slope <alpha> (v, low) => (w) {
        u = LeakyRelu <alpha: float = @alpha> (v)
        w = Clip (u, low)
    }"""
    graph = "m (double[2] x) => (double[2] y) { y = own.Slope <alpha = 0.5> (x) }"
    assert run(gw, graph, more=function, x=[-4, 1]) == [[-2, 1]]


def test_a_whole_exponent_is_no_weight(gw):
    graph = "m (double x) => (double y) <double p = {3}> { y = Pow (x, p) }"
    assert run(gw, graph, "grad", x=-2.0) == [12]
    learnt = graph.replace("y = Pow (x, p)", "a = Pow (x, p)\ny = Mul (a, p)")
    assert run(gw, learnt, "grad", x=2.0) == pytest.approx([8 + 24 * np.log(2), 36])


def test_a_scale_that_float32_cannot_hold_picks_the_pixels_that_it_means(gw):
    graph = """m (double[N] x) => (double[M] y) <float[1] s = {1.2}> {
        y = Resize <coordinate_transformation_mode = "asymmetric",
                    nearest_mode = "floor"> (x, "", s)
    }"""
    assert run(gw, graph, x=np.arange(10.0)) == [[at * 5 // 6 for at in range(12)]]


def test_a_list_of_rows_and_its_length(gw):
    graph = """m (double[N, 2] x) => (double[2] y) <int64 one = {1}> {
        rows = SplitToSequence <keepdims = 0> (x, one)
        count = SequenceLength (rows)
        last = Sub (count, one)
        y = SequenceAt (rows, last)
    }"""
    assert run(gw, graph, x=[[1, 2], [3, 4]]) == [[3, 4]]


def test_the_shape_of_a_tensor_of_unknown_rank(gw):
    graph = """m (double[N, 2] x) => (double[] y) {
        q = Squeeze (x)
        shape = Shape (q)
        ones = ConstantOfShape <value = double[1] {1}> (shape)
        y = Add (q, ones)
    }"""
    assert [run(gw, graph, x=np.ones((n, 2)))[0] for n in (1, 2)] == [[2, 2], [[2, 2]] * 2]


def test_a_backward_slice_that_starts_before_the_first_element(gw):
    graph = """m (double[N] x) => (double[M] y)
    <int64[1] a = {-3}, int64[1] b = {-99}, int64[1] s = {-1}> {
        y = Slice (x, a, b, "", s)
    }"""
    assert [run(gw, graph, x=np.arange(n, dtype=float))[0] for n in (2, 4)] == [[0], [1, 0]]


@pytest.mark.parametrize("opset", [13, 17, 18, 22])
@pytest.mark.parametrize(
    "node",
    [
        "PRelu (x, x)",
        "Celu (x)",
        "Selu (x)",
        "Softsign (x)",
        "Shrink (x)",
        "HardSigmoid (x)",
        "ThresholdedRelu (x)",
        "ReduceL1 (x)",
        "ReduceSumSquare (x)",
        "ReduceLogSum (x)",
    ],
)
def test_defined_operators_in_older_opsets(gw, node, opset):
    model, x = (
        model_of(f"m (float[2] x) => (float[N] y) {{ y = {node} }}", opset),
        np.float32([-1, 3]),
    )
    (want,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(
        gw.program(gradwire.from_onnx(model)[0]).forward(x=x)["y"], want, 1e-6
    )


def test_an_empty_tensor_of_many_rows_costs_nothing(gw):
    model = model_of("m (double x) => (double y) { y = Neg (x) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((2**40, 0)), "w"))
    assert gradwire.from_onnx(model)[1] == {}


def test_a_definition_becomes_one_function(gw):
    graph = "m (double[2] x) => (double[2] y) { a = Softsign (x)\ny = Softsign (a) }"
    source, _ = gradwire.from_onnx(model_of(graph))
    assert (source.count("def onnx_softsign"), source.count("= onnx_softsign(")) == (1, 2)
    assert run(gw, graph, "grad", x=[1, 0]) == [[pytest.approx(1 / 9), 1]]


def test_sequences_of_several_lengths_in_both_directions(gw):
    """Each row alone, cut to its length, is what ONNX's evaluator computes."""
    graph = """m (float[T, B, 2] x, float[2, 12, 2] w, float[2, 12, 3] r%s)
    => (float[T, 2, B, 3] y, float[2, B, 3] h) {
        y, h = LSTM <hidden_size = 3, direction = "%s"> (x, w, r%s)
    }"""
    rng = np.random.default_rng(0)
    x, w, r = (rng.standard_normal(shape, "f") for shape in [(4, 2, 2), (2, 12, 2), (2, 12, 3)])
    ours = graph % (", int32[B] lengths", "bidirectional", ', "", lengths')
    y, h = map(np.array, run(gw, ours, x=x, w=w, r=r, lengths=np.int32([4, 2])))
    forward = ReferenceEvaluator(model_of(graph % ("", "forward", "")))
    for side, turn in enumerate([slice(None), slice(None, None, -1)]):
        given = {"x": x[:2, 1:][turn], "w": w[side : side + 1], "r": r[side : side + 1]}
        want, last = forward.run(None, given)
        np.testing.assert_allclose(y[:2, side, 1], want[turn, 0, 0], 1e-5)
        np.testing.assert_allclose(h[side, 1], last[0, 0], 1e-5)
    assert not y[2:, :, 1].any()


@pytest.mark.parametrize(
    "name",
    [
        "a\nb = 1/0",
        "x); import os #",
        "lambda",
        "model",
        "onnx_expand",
        "sum",
        "0",
        "'\"",
        "é\u202e",
        "y",
        "n" * 5000,
    ],
    ids=range(11),
)
@pytest.mark.parametrize("renamed", ["input", "weight", "hidden", "output"])
def test_names_never_become_syntax(gw, name, renamed):
    def named(role):
        return name if role == renamed else role

    nodes = [
        onnx.helper.make_node(
            "Mul",
            [named("input"), named("weight")],
            [named("hidden")],
            name=name,
            doc_string=name,
        ),
        onnx.helper.make_node("ReduceSum", [named("hidden")], [named("output")], keepdims=0),
    ]
    given, result = (
        onnx.helper.make_tensor_value_info(named(x), 11, [name]) for x in ("input", "output")
    )
    weight = onnx.numpy_helper.from_array(np.array([2.0, 3.0]), named("weight"))
    graph = onnx.helper.make_graph(nodes, name, [given], [result], [weight], name)
    source, weights = gradwire.from_onnx(onnx.helper.make_model(graph))
    parameter = source.partition("def model(")[2].partition(")")[0]
    assert [*gw.program(source).forward(weights | {parameter: [1, 10]}).values()] == [32]
    assert len(source.splitlines()) == 9
