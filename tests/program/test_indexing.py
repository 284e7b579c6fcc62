"""Subscripts mean what they do in NumPy, and their gradients add into the places picked."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from gradwire_ops.tensor.dense import BareList
from tests.ops.running import assert_equal, forward, on_both_engines, run
from tests.ops.sparse_tensors import whole_numbers

_BOUNDS = st.none() | st.integers(-6, 6)
_SLICES = st.builds(slice, _BOUNDS, _BOUNDS, st.sampled_from([None, 1, 2, 3, 7, -1, -2, -5]))


@st.composite
def subscripts(draw):
    """A shape, and an index that is valid for it."""
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
    index_shapes = st.sampled_from([(), (1,), (3,), (2, 1), (2, 3)])
    items = []
    for extent in shape:
        positions = st.integers(-extent, extent - 1) if extent else st.nothing()
        tensors = hnp.arrays(st.sampled_from(["int64", "int8"]), index_shapes, elements=positions)
        items.append(draw(_SLICES | positions | tensors if extent else _SLICES))
    start = draw(st.integers(0, len(items)))
    if draw(st.booleans()):
        items[start : draw(st.integers(start, len(items)))] = [...]
    elif draw(st.booleans()):
        del items[start:]
    for _ in range(draw(st.integers(0, 2))):
        items.insert(draw(st.integers(0, len(items))), None)
    return shape, tuple(items)


def spelled(index):
    """The program, and the index tensors that it names."""
    words, tensors = [], {}
    for item in index:
        if isinstance(item, np.ndarray):
            words.append(f"i{len(tensors)}")
            tensors[words[-1]] = item
        elif isinstance(item, slice):
            parts = (item.start, item.stop, item.step)
            words.append(":".join("" if part is None else str(part) for part in parts))
        else:
            words.append("..." if item is ... else str(item))
    return f"x[{', '.join(words) or '()'}]", tensors


def check_against_numpy(case, engine):
    shape, index = case
    source, tensors = spelled(index)
    places = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    picked = np.asarray(places[index])
    seed = np.arange(1.0, picked.size + 1).reshape(picked.shape)
    inputs = {"x": np.asarray(places + 0.5), "grad_out": seed, **tensors}
    got = run(source, "grad", inputs, outputs=["out", "grad_x"], engine=engine)
    assert_equal(got["out"], picked + 0.5)
    totals = np.bincount(picked.ravel(), seed.ravel(), places.size).astype(float)
    assert_equal(got["grad_x"], totals.reshape(shape))


@settings(max_examples=100)
@given(subscripts())
def test_subscripts_match_numpy(case):
    check_against_numpy(case, "reference")


@pytest.mark.slow
@on_both_engines
@settings(max_examples=1000)
@given(case=subscripts())
def test_many_subscripts_match_numpy(case, engine):
    check_against_numpy(case, engine)


def check_assignment(case, symbol, repeats, engine):
    """Each element of the result is a sum of elements of `x` and `v`, which gives the gradients."""
    (shape, index), size = case, np.prod(case[0], dtype=int)
    target, tensors = spelled(index)
    part = np.zeros(shape)[index].shape

    def in_numpy(x, v):
        x = x.copy()
        for _ in range(repeats):
            x[index] = v + (x[index] if symbol == "+=" else 0)
        return x

    x, v, seed = whole_numbers(shape, 0), whole_numbers(part, 1), whole_numbers(shape, 2)
    source = f"for _ in range({repeats}):\n  {target} {symbol} v\n+x"
    inputs = {"x": x, "v": v, "grad_out": seed, **tensors}
    got = run(source, "grad", inputs, outputs=["out", "grad_x", "grad_v"], engine=engine)
    assert_equal(got["out"], in_numpy(x, v))
    units = np.eye(size + v.size)
    slopes = [
        np.sum(seed * in_numpy(u[:size].reshape(shape), u[size:].reshape(part))) for u in units
    ]
    assert_equal(np.append(got["grad_x"], got["grad_v"]), np.array(slopes))


_ASSIGNMENTS = subscripts(), st.sampled_from(["=", "+="]), st.sampled_from([1, 3])


@settings(max_examples=100)
@given(*_ASSIGNMENTS)
def test_assignments_match_numpy(case, symbol, repeats):
    check_assignment(case, symbol, repeats, "reference")


@pytest.mark.slow
@on_both_engines
@settings(max_examples=400)
@given(*_ASSIGNMENTS)
def test_many_assignments_match_numpy(engine, case, symbol, repeats):
    check_assignment(case, symbol, repeats, engine)


X = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("x[[1, 0], :, [0, 3]]", X[[1, 0], :, [0, 3]]),
        ("x[:, [0, 1], ..., [2, 3]]", X[:, [0, 1], ..., [2, 3]]),
        ("x[:, []]", X[:, []]),
        ("x[..., x.shape[-1] // 2 :]", X[..., 2:]),
        ("x[:, arange(3), arange(3) + 1]", X[:, [0, 1, 2], [1, 2, 3]]),
        ("x[:10**30, ::-10**30]", X[:, 2:]),
        ("x[0][1:][:, -1]", X[0][1:][:, -1]),
        ("x[argmax(x[:, 0, 0])]", X[1]),
    ],
)
def test_indices_written_in_the_program(source, want):
    assert_equal(forward(source, {"x": X}), want)


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("x[i]", [30.0, 10.0]),
        ("j = i - 1; x[j]", [20.0, 30.0]),
        ("take(x, indices=i, axis=0)", [30.0, 10.0]),
        ("x[i[::-1]] * i", [20.0, 0.0]),
        ("x[argmin(i / 4)] + i / 4", [20.5, 20.0]),
    ],
)
def test_bare_list_is_integers_where_it_indexes(source, want):
    inputs = {"x": BareList(np.array([10, 20, 30])), "i": BareList(np.array([2, 0]))}
    assert_equal(forward(source, inputs), want)
