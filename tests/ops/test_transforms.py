"""What holds for every primitive: batching, dependence patterns, several results, missing rules."""

from dataclasses import dataclass

import numpy as np
import pytest

from gradwire_ops.backends.context import RunContext
from gradwire_ops.catalog.declaring.sampling import draw_inputs
from gradwire_ops.catalog.registry import OPS
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Graph, ancestors
from gradwire_ops.graph.primitive import Elementwise, General, MissingRuleError, Primitive
from gradwire_ops.graph.shaping import ELEMENTWISE, Shaping
from gradwire_ops.primitives.leaves import INPUT, full_like, placeholder
from gradwire_ops.primitives.views import sum_over
from gradwire_ops.program.parse import parse_program
from gradwire_ops.run.call import Call
from gradwire_ops.run.signature import signature_of
from gradwire_ops.run.trace import trace
from gradwire_ops.sparsity.indices import Indices
from gradwire_ops.sparsity.meter import Meter
from gradwire_ops.sparsity.patterns import pattern_of
from gradwire_ops.tensor.dtypes import FLOAT64, INEXACT
from gradwire_ops.transforms.batch import batch
from gradwire_ops.transforms.differentiate import gradients, tangents
from tests.ops.running import (
    DIFFERENTIABLE,
    RUNTIME,
    on_both_engines,
    run_sample,
    with_one_result,
)

ROWS = 3


def sampled():
    """The first sample of each op, or with the slow tests every one."""
    for op in DIFFERENTIABLE:
        for number, sample in enumerate(op.samples):
            marks = [pytest.mark.slow] * bool(number)
            yield pytest.param(op, sample, id=f"{op.name}-{number}", marks=marks)


def evaluate(roots, inputs, engine="reference"):
    executable = RUNTIME._devices.engines["cpu", engine].load(roots)
    values = [np.asarray(inputs[node.attrs.name], order="C") for node in executable.inputs]
    return executable.run(values, RunContext(), ())


def traced(op, sample, mode, inputs):
    """Its body, with a parameter for each input that it reads."""
    target, attrs = with_one_result(op, sample)
    call = Call(OPS.get(target) or parse_program(target), mode, inputs, attrs)
    roots = trace(signature_of(call)).roots
    return Body(tuple(node for node in ancestors(roots) if node.op is INPUT), roots)


def double_grad_inputs(op, sample, rng):
    inputs = draw_inputs(op, sample, FLOAT64, rng)
    out = run_sample(op, sample, "forward", inputs)["out"]
    varied = {f"grad_{name}_grad": x for name, x in inputs.items() if x.dtype in INEXACT}
    like = {"grad_out": out, **varied}
    return inputs | {k: np.asarray(rng.uniform(-1, 1, x.shape), x.dtype) for k, x in like.items()}


@pytest.mark.parametrize(("op", "sample"), list(sampled()))
@pytest.mark.grid(fast_one_in=3)
def test_a_batch_equals_a_loop(op, sample):
    """Each input is batched alone, and then all are."""
    rng = np.random.default_rng(0)
    draws = [double_grad_inputs(op, sample, rng) for _ in range(ROWS)]
    whole = traced(op, sample, "double-grad", draws[0])
    for chosen in filter(None, {*((one,) for one in whole.parameters), whole.parameters}):
        names, graph = [node.attrs.name for node in chosen], chosen[0].graph
        rows = [draws[0] | {name: draw[name] for name in names} for draw in draws]
        stacks = {f"{name}s": np.stack([row[name] for row in rows]) for name in names}
        arguments = [placeholder(graph, k, "values", x.dtype, x.shape) for k, x in stacks.items()]
        got = evaluate(batch(Body(chosen, whole.results), arguments), draws[0] | stacks)
        looped = zip(*(evaluate(whole.results, row) for row in rows), strict=True)
        for found, want in zip(got, map(np.stack, looped), strict=True):
            np.testing.assert_allclose(found, want, 1e-12, 1e-12, err_msg=str(names), strict=True)


@dataclass(frozen=True, eq=False, repr=False)
class SineAndCosine(Primitive):
    def push(self, node, tangents):
        (tangent,), (sine, cosine) = tangents, node.results
        return tangent * cosine, -tangent * sine

    def pull(self, node, cotangents, active):
        sine, cosine = node.results
        parts = [g * slope for g, slope in zip(cotangents, (cosine, -sine), strict=True) if g]
        return [sum(parts[1:], parts[0])]


SINCOS = SineAndCosine(
    "sincos",
    ELEMENTWISE,
    results=lambda node: [(FLOAT64, node.inputs[0].shape)] * 2,
    evaluate=lambda xp, node, x: (xp.sin(x), xp.cos(x)),
)


@on_both_engines
def test_a_primitive_with_two_results_is_differentiated_batched_and_run(engine):
    graph, values = Graph(), np.linspace(0, 3, 8).reshape(2, 4)
    x = placeholder(graph, "x", "values", FLOAT64, (4,))
    sine, cosine = SINCOS(x).results
    product, ones = sine * cosine, full_like(x, 1)
    (first,) = gradients([(product, ones)], [x])
    (second,) = tangents([(x, ones)], [first])
    (only_one,) = gradients([(cosine, ones)], [x])
    rows = placeholder(graph, "rows", "values", FLOAT64, (2, 4))
    got = evaluate(batch(Body((x,), (first, second, only_one)), [rows]), {"rows": values}, engine)
    want = np.cos(2 * values), -2 * np.sin(2 * values), -np.sin(values)
    np.testing.assert_allclose(got, want, 0, 1e-14)


def test_a_body_is_replayed_on_other_nodes_in_another_graph():
    x = placeholder(Graph(), "x", "values", FLOAT64, (3,))
    inner = x + 1
    y = placeholder(Graph(), "y", "values", FLOAT64, (3,))
    (got,) = Body((inner,), (sum_over(inner * inner, [0]),)).replay(y.graph, [y * 2])
    assert evaluate([got], {"y": np.array([1.0, 2, 3])})[0] == [56]


@pytest.mark.parametrize(
    ("op", "use", "rule"),
    [
        (Primitive("p"), lambda x, y: None, "shape"),
        (Elementwise("p"), lambda x, y: gradients([(y, y)], [x]), "derivative"),
        (Primitive("p", ELEMENTWISE), lambda x, y: gradients([(y, y)], [x]), "reverse derivative"),
        (Primitive("p", ELEMENTWISE), lambda x, y: tangents([(x, x)], [y]), "forward derivative"),
        (
            General("p", ELEMENTWISE, jvp=(), vjp=()),
            lambda x, y: tangents([(x, x)], [y]),
            "derivative",
        ),
        (
            Primitive("p", Shaping(ELEMENTWISE.shape)),
            lambda x, y: batch(Body((x,), (y,)), [x.broadcast((2, 3))]),
            "batching",
        ),
        (
            Primitive("p", Shaping(ELEMENTWISE.shape)),
            lambda x, y: pattern_of(Body((x,), (y,)), False, Indices({}, Meter(), False), Meter()),
            "dependence",
        ),
    ],
)
def test_a_missing_rule_is_named(op, use, rule):
    x = placeholder(Graph(), "x", "values", FLOAT64, (3,))
    with pytest.raises(MissingRuleError, match=f"p has no {rule} rule"):
        use(x, op(x))
