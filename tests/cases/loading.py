"""Reads the conformance cases without the service's own decoders, and compares tensors."""

import json
from pathlib import Path

import numpy as np

from gradwire_ops.catalog.registry import find_op
from gradwire_ops.program.parse import parse_program
from gradwire_ops.run.call import Call
from gradwire_ops.tensor import sparse
from gradwire_ops.tensor.dense import BareList, ShapeOnly
from gradwire_ops.tensor.dtypes import BY_NAME, COMPLEXES, INEXACT

CASES = [
    json.loads(line)
    for file in sorted(Path(__file__).parent.glob("*.jsonl"))
    for line in file.read_text().splitlines()
]
ANSWERED = [case for case in CASES if "outputs" in case]


def case_name(case):
    return case["name"]


def tensor_from(form):
    """A tensor as JSON or msgpack writes it."""
    if isinstance(form, int | float):
        return form
    if isinstance(form, list):
        array = np.array(form)
        return array if array.dtype == bool else BareList(array)
    if form.get("layout") in ("coo", "csr"):
        fields = {k: tensor_from(v) for k, v in form.items() if k not in ("layout", "shape")}
        return getattr(sparse, form["layout"])(form["shape"], **fields)
    dtype, shape = BY_NAME[form["dtype"]], tuple(form["shape"])
    if "data" not in form:
        return ShapeOnly(dtype, shape)
    if isinstance(form["data"], bytes):
        return np.frombuffer(form["data"], dtype).reshape(shape)
    if dtype in COMPLEXES:
        items = [complex(float(re), float(im)) for re, im in form["data"]]
    else:
        items = [float(item) if dtype in INEXACT else item for item in form["data"]]
    return np.array(items, dtype).reshape(shape)


def call_from(case, **fields):
    request = dict(case["request"])
    *_, name, mode = case["path"].split("/")
    target = parse_program(request.pop("program")) if name == "eval" else find_op(name)
    inputs = {name: tensor_from(form) for name, form in request.pop("inputs").items()}
    return Call(target, mode, inputs, **request, **fields)


def assert_same_tensor(got, want, rtol, atol):
    assert type(got) is type(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if isinstance(want, sparse.Sparse):
        assert got.layout == want.layout
        for name, indices in want.pattern.fields.items():
            np.testing.assert_array_equal(got.pattern.fields[name], indices, strict=True)
        assert_same_tensor(got.values, want.values, rtol, atol)
    elif want.dtype in INEXACT:
        wide = complex if want.dtype in COMPLEXES else float
        np.testing.assert_allclose(got.astype(wide), want.astype(wide), rtol, atol)
    else:
        np.testing.assert_array_equal(got, want)


def assert_outputs(outputs, case):
    assert set(outputs) == set(case["outputs"])
    for name, form in case["outputs"].items():
        assert_same_tensor(outputs[name], tensor_from(form), case["rtol"], case["atol"])
