"""Every differentiable op, to third order, against finite differences and its own adjoint."""

from dataclasses import replace

import numpy as np
import pytest

from gradwire_ops.catalog.declaring.sampling import draw_inputs
from gradwire_ops.catalog.ops.exponentials import exp
from gradwire_ops.catalog.registry import OPS, OPS_AND_ALIASES
from gradwire_ops.graph.primitive import Elementwise
from gradwire_ops.primitives.arithmetic import apply, formula, stop_gradient
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor.dtypes import COMPLEX128, FLOAT64, INEXACT
from tests.ops.running import (
    DIFFERENTIABLE,
    RUNTIME,
    call_text,
    op_name,
    run,
    run_sample,
)

ORDERS = 3
STEP = 1e-4


def noise_like(array, rng):
    real = rng.uniform(-1, 1, array.shape)
    return np.asarray(
        real + 1j * rng.uniform(-1, 1, array.shape) if array.dtype.kind == "c" else real
    )


def directions_for(inputs, sample, rng):
    directions = {k: noise_like(x, rng) for k, x in inputs.items() if x.dtype in INEXACT}
    if sample.definite:
        directions[sample.definite] += directions[sample.definite].swapaxes(-1, -2)
    return directions


def check_by_differences(op, sample, dtype, runtime=RUNTIME):
    """d0 is a scalar made from the result, and each later d the slope of the last along v."""
    rng = np.random.default_rng(1)
    inputs = draw_inputs(op, sample, dtype, rng)
    directions = directions_for(inputs, sample, rng)
    weights = noise_like(run_sample(op, sample, "forward", inputs, runtime=runtime)["out"], rng)
    # The sine makes the op's own higher derivatives meet nonzero incoming ones.
    lines = [f"r = {call_text(op, sample)}", "d0 = sum(sin(real(where(isinf(r), 0, r) * w) / 4))"]
    for order in range(1, ORDERS + 1):
        terms = [f"sum(real(conj(grad(d{order - 1}, {k})) * v_{k}))" for k in directions]
        lines.append(f"d{order} = {' + '.join(terms)}")
    program = "\n".join([*lines, f"return {', '.join(f'd{n}' for n in range(ORDERS + 1))}"])
    fixed = inputs | {"w": weights} | {f"v_{k}": v for k, v in directions.items()}

    def at(distance):
        moved = {k: np.asarray(inputs[k] + distance * v) for k, v in directions.items()}
        return np.array(
            list(
                run(program, "forward", fixed | moved, engine="reference", runtime=runtime).values()
            )
        )

    slopes = (8 * (at(STEP) - at(-STEP)) - (at(2 * STEP) - at(-2 * STEP))) / (12 * STEP)
    np.testing.assert_allclose(at(0)[1:], slopes[:-1], rtol=1e-6, atol=1e-8)
    tangents = {f"tangent_{k}": v for k, v in directions.items()}
    pushed = run(program, "jvp", fixed | tangents, engine="reference", runtime=runtime)
    pushed_slopes = [pushed[f"tangent_d{order}"] for order in range(ORDERS)]
    np.testing.assert_allclose(pushed_slopes, slopes[:-1], rtol=1e-6, atol=1e-8)


def inner(left, right):
    return sum(np.vdot(a, b).real for a, b in zip(left, right, strict=True))


def check_adjoint(op, sample, dtype, runtime=RUNTIME):
    """<g, J v> = <Jᵀ g, v>, grad_out_grad is J v, and the Hessian is symmetric."""
    rng = np.random.default_rng(2)
    inputs = draw_inputs(op, sample, dtype, rng)
    u, v = (directions_for(inputs, sample, rng) for _ in range(2))

    def call(mode, name, values, **more):
        sent = inputs | {name.format(k): value for k, value in values.items()} | more
        return run_sample(op, sample, mode, sent, runtime=runtime)

    pushed = call("jvp", "tangent_{}", v)["tangent_out"]
    g = noise_like(pushed, rng)
    pulled = call("grad", "", {}, grad_out=g)
    assert inner([g], [pushed]) == pytest.approx(inner(pulled.values(), v.values()), rel=1e-10)
    along_u, along_v = (call("double-grad", "grad_{}_grad", d, grad_out=g) for d in (u, v))
    np.testing.assert_allclose(along_v.pop("grad_out_grad"), pushed, rtol=1e-12)
    del along_u["grad_out_grad"]
    assert inner(along_v.values(), u.values()) == pytest.approx(
        inner(along_u.values(), v.values()), rel=1e-9
    )


SLOW_IF_COMPLEX = {FLOAT64: (), COMPLEX128: pytest.mark.slow}


def dtypes_of(op):
    return [dtype for dtype in (FLOAT64, COMPLEX128) if dtype in op.dtypes]


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        pytest.param(op, dtype, id=f"{op.name}-{dtype}", marks=SLOW_IF_COMPLEX[dtype])
        for op in DIFFERENTIABLE
        for dtype in dtypes_of(op)
        if op.name != "stop_gradient"
    ],
)
@pytest.mark.grid(one_in=2, fast_one_in=16)
def test_derivatives_match_finite_differences(op, dtype):
    for sample in op.samples:
        check_by_differences(op, sample, dtype)


def test_stop_gradient_stops_every_mode():
    x = {"x": [1.0, 2.0]}
    assert not run("stop_gradient", "grad", x)["grad_x"].any()
    assert not run("stop_gradient", "jvp", x | {"tangent_x": [1.0, 1.0]})["tangent_out"].any()


@pytest.mark.parametrize("op", DIFFERENTIABLE, ids=op_name)
@pytest.mark.grid(fast_one_in=8)
def test_forward_and_reverse_modes_are_adjoint(op):
    for dtype in dtypes_of(op):
        for sample in op.samples:
            check_adjoint(op, sample, dtype)


def exp_wrong_at(order):
    """exp, but for a derivative of this order that is 0.1% too large."""
    if order == 1:
        return formula("planted", exp, lambda t, out, x: t * (exp(x) * 1.001))
    return formula("planted", exp, lambda t, out, x: t * apply(exp_wrong_at(order - 1), x))


def plant(monkeypatch, primitive):
    op = replace(OPS["exp"], build=lambda x: apply(primitive, x))
    monkeypatch.setitem(OPS_AND_ALIASES, "exp", op)
    return op, op.samples[0], FLOAT64, Runtime()


@pytest.mark.parametrize("order", range(1, ORDERS + 1))
def test_differences_catch_a_slightly_wrong_rule(monkeypatch, order):
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_by_differences(*plant(monkeypatch, exp_wrong_at(order)))


def test_differences_catch_a_rule_that_cannot_be_differentiated_again(monkeypatch):
    frozen = formula("planted", exp, lambda t, out, x: t * stop_gradient(out))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_by_differences(*plant(monkeypatch, frozen))


def test_differences_pass_a_fault_beyond_their_order(monkeypatch):
    check_by_differences(*plant(monkeypatch, exp_wrong_at(ORDERS + 2)))


def test_the_adjoint_identity_catches_a_wrong_transpose(monkeypatch):
    lopsided = Elementwise(
        "planted",
        expand=lambda node: exp(*node.inputs),
        rules=(lambda t, out, x: t * out,),
        transposes=(lambda g, out, x: g * (out * 1.000001),),
    )
    with pytest.raises(AssertionError):
        check_adjoint(*plant(monkeypatch, lopsided))
