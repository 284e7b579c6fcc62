"""Values and dtypes against NumPy, and against the promotion rules where those differ from it."""

import math

import mpmath
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from gradwire_ops.catalog.declaring.sampling import draw_inputs
from gradwire_ops.catalog.registry import OPS
from gradwire_ops.errors import ShapeMismatchError, UnsupportedDtypeError
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dtypes import BFLOAT16, BY_NAME, FLOAT16, FLOAT64, INTEGERS
from tests.ops.running import assert_equal, forward, on_both_engines, run

_IN_SCIPY = (
    *("digamma", "betaln", "erfinv", "erfcx", "ndtr", "log_ndtr", "ndtri", "logit", "xlogy"),
    *("xlog1py", "i0e", "i1e"),
)


def _expm(x):
    with mpmath.workdps(40):
        return np.array(mpmath.expm(mpmath.matrix(x.tolist())).tolist(), float) if x.size else x


ORACLES = {
    "concat": lambda *xs, axis=0: np.concatenate(xs, axis),
    "stack": lambda *xs, axis=0: np.stack(xs, axis),
    "einsum": lambda *xs, equation: np.einsum(equation, *xs),
    "astype": lambda x, dtype: x.astype(dtype),
    "expand_dims": lambda x, axis=0: np.expand_dims(x, axis),
    "take_along_axis": lambda x, indices, axis=-1: np.take_along_axis(x, indices, axis),
    "pad": lambda x, pad_width, value=0, mode=None: (
        np.pad(x, pad_width, mode) if mode else np.pad(x, pad_width, constant_values=value)
    ),
    "trace": lambda x, offset: np.trace(x, offset, -2, -1),
    "diagonal": lambda x, offset: np.diagonal(x, offset, -2, -1),
    "sort": lambda x, axis=-1, descending=False: (
        np.flip(np.sort(x, axis), axis if descending else ()) if x.ndim else x
    ),
    "argsort": lambda x, axis=-1, descending=False: np.argsort(
        -x if descending else x, axis, stable=True
    ).reshape(x.shape),
    "searchsorted": lambda x, y, side="left": (
        np.searchsorted(x, y, side)
        if x.ndim == 1
        else [np.searchsorted(*lanes, side) for lanes in zip(x, y, strict=True)]
    ),
    "logcumsumexp": lambda x, axis=None: np.logaddexp.accumulate(
        x.ravel() if axis is None else x, axis or 0
    ),
    "lstsq": lambda x, y: np.linalg.pinv(x) @ y,
    "solve_triangular": lambda x, y, lower: np.linalg.solve(np.tril(x) if lower else np.triu(x), y),
    "expm": np.vectorize(_expm, [float], signature="(n,n)->(n,n)"),
    "polygamma": lambda x, n: scipy.special.polygamma(n, x),
    "lgamma": scipy.special.gammaln,
    **{name: getattr(scipy.special, name) for name in _IN_SCIPY},
    **{name: getattr(np.linalg, name) for name in ("inv", "pinv", "det", "eigvalsh", "svdvals")},
    **{name: getattr(np.fft, name) for name in ("fft", "ifft", "rfft", "irfft", "fftn", "ifftn")},
    "vector_norm": lambda x, ord=2, **rest: np.linalg.vector_norm(x, ord=float(ord), **rest),
    "maximum": lambda x, y, ties=None: np.maximum(x, y),
    "minimum": lambda x, y, ties=None: np.minimum(x, y),
    "solve": np.linalg.solve,
    "cholesky": np.linalg.cholesky,
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "sigmoid": scipy.special.expit,
    "log_sigmoid": scipy.special.log_expit,
}
LIKE_NUMPY = sorted(name for name in OPS if name in ORACLES or hasattr(np, name))
LIKE_NUMPY.remove("clip")  # Its optional inputs cannot be passed by position.
LIKE_NUMPY.remove("put_along_axis")  # NumPy's works in place.
INTEGER_OPS = ["add", "subtract", "multiply", "remainder", "maximum", "minimum", "less", "equal"]


@pytest.mark.parametrize("name", LIKE_NUMPY)
def test_samples_match_numpy(name):
    op, oracle = OPS[name], ORACLES.get(name) or getattr(np, name)
    for sample in op.samples:
        inputs = draw_inputs(op, sample, FLOAT64, np.random.default_rng(0))
        attrs = {
            k: tuple(v) if k == "axis" and isinstance(v, list) else v
            for k, v in sample.attrs.items()
        }
        operands = list(inputs.values())
        if op.elementwise and "axis" in attrs:
            operands[1] = operands[1].reshape((1,) * attrs.pop("axis") + (-1, 1))
        want = np.asarray(oracle(*operands, **attrs))
        np.testing.assert_allclose(
            forward(name, inputs, attrs=sample.attrs), want, 1e-13, 1e-15, strict=True
        )


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("int8", "uint8", "int16"),
        ("int32", "uint32", "int64"),
        ("uint8", "uint64", "uint64"),
        ("bool", "int8", "int8"),
        ("int64", "float16", "float16"),
        ("uint64", "bfloat16", "bfloat16"),
        ("float16", "bfloat16", "float32"),
        ("bfloat16", "float64", "float64"),
        ("int64", "complex64", "complex64"),
        ("float16", "complex64", "complex64"),
        ("float64", "complex64", "complex128"),
    ],
)
def test_promotion_ignores_order_and_shape(left, right, result):
    a, b = np.ones((), BY_NAME[left]), np.ones(2, BY_NAME[right])
    for x, y in [(a, b), (b, a)]:
        assert_equal(forward("add", {"x": x, "y": y}), np.full(2, 2, BY_NAME[result]))


def test_uint64_meets_no_signed_type():
    with pytest.raises(UnsupportedDtypeError, match="uint64 and int8"):
        forward("less", {"x": np.ones(1, "uint64"), "y": np.ones(1, "int8")})


@on_both_engines
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_and_never_trap(engine, dtype):
    low, high = dtypes.extremes(dtype)
    edges = np.array([n for n in (low, low + 1, -7, -1, 0, 1, 3, high) if n >= low], dtype)
    inputs = {"x": np.repeat(edges, len(edges)), "y": np.tile(edges, len(edges))}
    program = "".join(f"{name}_ = {name}(x, y)\n" for name in INTEGER_OPS)
    got = run(program, "forward", inputs, engine=engine, outputs=[f"{n}_" for n in INTEGER_OPS])
    with np.errstate(all="ignore"):
        for name in INTEGER_OPS:
            assert_equal(got[f"{name}_"], getattr(np, name)(*inputs.values()))


@on_both_engines
def test_integer_powers(engine):
    x, y = np.int8([2, 3, -1, -1, 1, 0, 5]), np.int8([7, 5, -3, -2, -9, 0, -1])
    assert_equal(
        forward("pow", {"x": x, "y": y}, engine=engine), np.int8([-128, -13, -1, 1, 1, 1, 0])
    )


@on_both_engines
@pytest.mark.parametrize("name", ["int8", "uint8", "int64", "uint64"])
def test_floats_saturate_as_integers(engine, name):
    low, high = dtypes.extremes(BY_NAME[name])
    x = np.float32([math.nan, -math.inf, -1e30, -0.9, 2.9, 1e30, math.inf])
    got = forward("astype", {"x": x}, attrs={"dtype": name}, engine=engine)
    assert_equal(got, np.array([0, low, low, 0, 2, high, high], name))


def test_a_whole_number_is_an_integer_only_in_forward_beside_integers():
    x = np.uint8([250])
    assert_equal(forward("add", {"x": x, "y": 10}), np.uint8([4]))
    assert_equal(forward("add", {"x": x, "y": 0.5}), [250.5])
    assert_equal(forward("add", {"x": 1, "y": 2}), 3.0)
    assert_equal(forward("divide", {"x": x, "y": 1000}), [0.25])
    assert_equal(run("multiply", "grad", {"x": x, "y": 10})["grad_y"], 250.0)
    with pytest.raises(UnsupportedDtypeError, match="256 does not fit uint8"):
        forward("add", {"x": x, "y": 256})


@pytest.mark.parametrize("literal", [-1, 256, 2**64, -(2**70)])
@pytest.mark.parametrize("name", ["less", "greater_equal", "equal", "not_equal"])
def test_a_literal_that_does_not_fit_is_compared_exactly(name, literal):
    x, exact = np.uint8([0, 255]), np.array([0, 255], object)
    assert_equal(forward(name, {"x": x, "y": literal}), getattr(np, name)(exact, literal))
    assert_equal(forward(name, {"x": literal, "y": x}), getattr(np, name)(literal, exact))


@on_both_engines
@pytest.mark.parametrize(("half", "step"), [(FLOAT16, 2.0**-10), (BFLOAT16, 2.0**-7)], ids=str)
def test_half_types_round_once(engine, half, step):
    x = np.array([1], half)
    # Each addend alone is lost in rounding; together they make one step.
    program = f"x + {step / 2} + {step / 2}"
    assert_equal(forward(program, {"x": x}, engine=engine), np.array([1 + step], half))
    # Through float32 this would first become the midpoint, and then go to even.
    just_over = np.array([1 + step / 2 + 2.0**-40])
    got = forward("astype", {"x": just_over}, attrs={"dtype": half.name}, engine=engine)
    assert_equal(got, np.array([1 + step], half))


def test_a_number_equals_the_half_that_it_was_stored_as():
    assert_equal(forward("equal", {"x": np.float16([0.1]), "y": 0.1}), [True])


@on_both_engines
def test_complex_division_neither_overflows_nor_underflows_early(engine):
    x, y = np.complex64([3e30 + 4e30j, 1e-30j, 1]), np.complex64([4e30j, 1e-30 + 1e-30j, 0])
    got = forward("divide", {"x": x, "y": y}, engine=engine)
    np.testing.assert_allclose(got[:2], [1 - 0.75j, 0.5 + 0.5j], rtol=1e-6)
    assert got[2].real == math.inf


@given(hnp.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=4, max_dims=4))
def test_broadcasting_is_summed_away(shapes):
    rng = np.random.default_rng(0)
    x, y, g = (
        np.asarray(rng.integers(-9, 9, shape), float)
        for shape in (*shapes.input_shapes, shapes.result_shape)
    )
    got = run("multiply", "grad", {"x": x, "y": y, "grad_out": g})
    for name, own, other in [("grad_x", x, y), ("grad_y", y, x)]:
        want = np.zeros(own.size)
        np.add.at(want, np.broadcast_to(np.arange(own.size).reshape(own.shape), g.shape), g * other)
        assert_equal(got[name], want.reshape(own.shape))


@given(hnp.array_shapes(min_dims=0, max_dims=4, max_side=3), st.data())
def test_paddle_axis_places_the_operand_of_lower_rank(shape, data):
    start = data.draw(st.integers(0, len(shape)))
    stop = data.draw(st.integers(start, len(shape)))
    big = np.arange(math.prod(shape), dtype=float).reshape(shape)
    small = np.arange(math.prod(shape[start:stop]), dtype=float).reshape(shape[start:stop])
    placed = small.reshape(small.shape + (1,) * (len(shape) - stop))
    assert_equal(forward("subtract", {"x": big, "y": small}, attrs={"axis": start}), big - placed)
    assert_equal(forward("subtract", {"x": small, "y": big}, attrs={"axis": start}), placed - big)
    with pytest.raises(ShapeMismatchError, match="axis"):
        forward("add", {"x": big, "y": small}, attrs={"axis": big.ndim - small.ndim + 1})
