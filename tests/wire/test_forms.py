"""Each way to write a tensor in JSON and msgpack, and each way to get one wrong."""

import base64
import math

import ml_dtypes
import msgpack
import msgpack_numpy
import numpy as np
import pytest

from gradwire import wire
from gradwire.core.request import Ref
from gradwire_ops.tensor.dense import BareList, ShapeOnly
from tests.wire.helpers import (
    as_json,
    as_msgpack,
    assert_same,
    decode,
    decode_x,
    densified,
    is_view_of,
    npy,
    refusal,
)

either = pytest.mark.parametrize("pack", [as_json, as_msgpack])


def dense(dtype, data, **rest):
    return {"dtype": dtype, "data": data, **rest}


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@either
@pytest.mark.parametrize(
    ("written", "want"),
    [
        (dense("int16", [1, 2, 3, 4], shape=[2, 2]), np.array([[1, 2], [3, 4]], "i2")),
        (dense("int16", [[1, 2], [3, 4]], shape=[2, 2]), np.array([[1, 2], [3, 4]], "i2")),
        (dense("int16", [1, 2], shape=[2.0, 1.0]), np.array([[1], [2]], "i2")),
        (dense("double", [[1], [2.5]]), np.array([[1], [2.5]])),
        (dense(">f4", [1.5]), np.array([1.5], "f4")),
        (dense("int8", [1.0, -1e2]), np.array([1, -100], "i1")),
        (dense("uint64", [2**64 - 1]), np.array([2**64 - 1], "u8")),
        (dense("int64", [2**63 - 1, 1.0]), np.array([2**63 - 1, 1])),
        (dense("bool", [0, 1, True]), np.array([False, True, True])),
        (dense("float32", 2.5), np.array(2.5, "f4")),
        (dense("float32", [2.5], shape=[]), np.array(2.5, "f4")),
        (dense("float16", [1e6, "-Infinity"]), np.array([np.inf, -np.inf], "f2")),
        (dense("float64", ["NaN", math.inf, -0.0]), np.array([np.nan, np.inf, -0.0])),
        (dense("complex64", [[1, 2], [3, 4]]), np.array([1 + 2j, 3 + 4j], "c8")),
        (dense("complex128", [[1, "Infinity"]], shape=[]), np.array(complex(1, np.inf))),
        (dense("complex64", [], shape=[0, 3]), np.empty((0, 3), "c8")),
        (dense("float32", [[], []], shape=[2, 0, 5]), np.empty((2, 0, 5), "f4")),
        (dense("float32", [[], []]), np.empty((2, 0), "f4")),
        (dense("int8", nested(16), layout="dense"), np.ones((1,) * 16, "i1")),
        ([[True], [False]], np.array([[True], [False]])),
        (True, np.array(True)),
    ],
)
def test_lists(pack, written, want):
    assert_same(decode_x(pack, written), want)


@either
@pytest.mark.parametrize(
    ("written", "want"),
    [
        ([[1, 2**62 + 1]], np.array([[1, 2**62 + 1]])),
        ([1, 2.5], np.array([1, 2.5])),
        ([2**63], np.array([2.0**63])),
        (["-Infinity"], np.array([-np.inf])),
        ([], np.empty(0, "i8")),
    ],
)
def test_a_bare_list_stays_whole_only_if_every_item_is(pack, written, want):
    got = decode_x(pack, written)
    assert isinstance(got, BareList)
    assert_same(got.array, want)


@either
def test_forms_without_an_array(pack):
    assert repr(decode_x(pack, 3)) == "3"
    assert repr(decode_x(pack, 3.0)) == "3.0"
    assert decode_x(pack, "Infinity") == math.inf
    assert decode_x(pack, {"ref": "w"}) == Ref("w")
    assert decode_x(pack, {"ref": "w", "dtype": "int8", "shape": []}) == Ref("w")
    assert decode_x(pack, {"dtype": "<f4", "shape": [2**40]}) == ShapeOnly(np.dtype("f4"), (2**40,))


@either
@pytest.mark.parametrize(
    ("written", "words"),
    [
        ([[1, 2], [3]], "ragged"),
        ([[1], [2, 3], []], "ragged"),
        ([[1], []], "ragged"),
        ([[], [1]], "ragged"),
        ([1, [2]], "ragged"),
        ([[1], 2], "ragged"),
        ([[[1, 2]], [[1], [2]]], "ragged"),
        ([True, 1], "mixes booleans"),
        ([1, None], "item 1 is null"),
        (["1.5"], "'1.5'"),
        ([{"a": 1}], "item 0"),
        (nested(17), "limit of 16"),
        (nested(40), "limit of 16"),
        (None, "not a tensor"),
        ("x.npy", "not a tensor"),
        (dense("int8", [0, 128]), "item 1 is 128; int8 holds -128 to 127"),
        (dense("uint8", [-1]), "0 to 255"),
        (dense("int32", [1.5]), "whole numbers"),
        (dense("int32", ["NaN"]), "whole numbers"),
        (dense("int32", [True]), "whole numbers"),
        (dense("int64", [2.0**53]), "lost digits"),
        (dense("bool", [2]), "true, false, 0 or 1"),
        (dense("float32", [True]), "a float is"),
        (dense("complex64", [1, 2, 3]), "[re, im]"),
        (dense("complex64", [1, 2], shape=[2]), "pairs"),
        (dense("float", [1]), "ambiguous"),
        (dense("flaot32", [1]), "did you mean 'float32'"),
        (dense("float32", [1], shape=[2**40]), "length 1099511627776"),
        (dense("float32", [[1, 2, 3], [4, 5, 6]], shape=[3, 2]), "data has shape [2, 3]"),
        (dense("float32", [1], shape=[-1]), "extent -1"),
        (dense("float32", [1], shape=[1.5]), "extent 1.5"),
        (dense("float32", [1], shape=[True]), "extent True"),
        (dense("float32", [], shape=[0, 2**62]), "too large"),
        (dense("float32", "AAAAAAAAAAAAAAAA", shape=[3]), "it is a string"),
        (dense("float32", None, shape=[1]), "it is a null"),
        (dense("float32", [1], shapes=[1]), "did you mean 'shape'"),
        (dense("float32", [1], data_base64="AAAAAA=="), "not both"),
        ({"data": [1]}, "needs the key 'dtype'"),
        ({"dtype": "float32"}, "needs the key 'shape'"),
        ({"ref": 1}, "name of a stored tensor"),
        ({"ref": "w", "data": [1]}, "unknown key 'data'"),
        ({"layout": "csc"}, "'coo', 'csr'"),
        ({"shape": [2], "indices": [[0]], "values": [1]}, "needs the key 'layout'"),
        ({"layout": "coo", "shape": [2], "indices": [[0]]}, "needs the key 'values'"),
        ({"layout": "coo", "shape": [2], "indices": [[0.5]], "values": [1]}, "indices: item 0"),
        ({"layout": "coo", "shape": [2], "indices": [[0]], "values": {"ref": "v"}}, "values:"),
        ({"layout": "coo", "shape": [2], "indices": {"layout": "coo"}, "values": []}, "dense"),
    ],
)
def test_refusals_name_the_tensor_and_the_cause(pack, written, words):
    error = refusal(pack({"inputs": {"x": written}}))
    assert (error.code, error.field) == ("invalid_tensor", "inputs.x")
    assert words in error.detail


@either
def test_sparse_forms(pack):
    coo = {"layout": "coo", "shape": [2, 2], "indices": [[1, 1], [0, 0]], "values": [1, 2]}
    got = decode_x(pack, coo)
    assert got.pattern.index_dtype == np.int64
    assert_same(densified(got), np.array([[0.0, 0], [3, 0]]))
    csr = {
        "layout": "csr",
        "shape": [2, 1, 3],
        "crow_indices": dense("int32", [[0, 1], [0, 1]]),
        "col_indices": dense("int32", [[2], [0]]),
        "values": dense("float32", [[5], [7]]),
    }
    got = decode_x(pack, csr)
    assert got.pattern.index_dtype == np.int32
    assert_same(densified(got), np.array([[[0, 0, 5]], [[7, 0, 0]]], "f4"))
    empty = {**coo, "indices": [[], []], "values": {"dtype": "float32", "shape": [0]}}
    assert decode_x(pack, empty).pattern.nnz == 0


@either
@pytest.mark.parametrize("shape", [(60_000,), (3, 20_000), (20_000, 3), (2, 2, 17_000), (9000, 0)])
def test_long_lists_are_read_in_slices(pack, shape):
    want = np.arange(math.prod(shape)).reshape(shape) * 1.5 - 7
    written = want.tolist() * (1 if want.size else 5)
    want = want if want.size else np.empty((45_000, 0))
    assert_same(decode_x(pack, dense("float64", written)), want)
    if len(shape) > 1:
        written[-1] = [*written[-1], 1]
        assert "ragged" in refusal(pack({"inputs": {"x": written}})).detail


@either
def test_a_fraction_late_in_a_long_bare_list_makes_all_of_it_float(pack):
    written = [*range(-20_000, 70_000), 0.5]
    assert_same(decode_x(pack, written).array, np.array(written))


@either
def test_listed_items_are_limited_over_the_whole_request(pack):
    body = pack({"inputs": {"x": [1] * 6, "y": [[1] * 2] * 3}})
    assert set(decode(body, limits=wire.Limits(max_items=12)).inputs) == {"x", "y"}
    error = refusal(body, limits=wire.Limits(max_items=11))
    assert (error.code, error.field) == ("too_large", "inputs.y")
    assert "binary form" in error.detail


def test_base64():
    want = np.arange(40_000, dtype="f4")
    for encode in (base64.b64encode, base64.encodebytes):
        written = {
            "dtype": "float32",
            "shape": [40_000],
            "data_base64": encode(want.tobytes()).decode(),
        }
        assert_same(decode_x(as_json, written), want)
    for text in ("AAAA!AAA", "AAAAAA", "AA==AAAA", "é"):
        written = {"dtype": "float32", "shape": [1], "data_base64": text}
        assert "base64" in refusal(as_json({"inputs": {"x": written}})).detail


@pytest.mark.parametrize("dtype", ["float32", "<f4"])
def test_msgpack_bin_is_not_copied(dtype):
    want = np.arange(6, dtype="f4").reshape(2, 3)
    body = as_msgpack({"inputs": {"x": dense(dtype, want.tobytes(), shape=[2, 3]), "y": npy(want)}})
    for got in decode(body).inputs.values():
        assert_same(got, want)
        assert is_view_of(got, body)


def test_msgpack_bin_corners():
    assert decode_x(as_msgpack, dense(">i2", b"\x01\x02", shape=[])) == 0x0102
    mended = decode_x(as_msgpack, dense("bool", b"\0\1\xff", shape=[3]))
    assert_same(mended, np.array([False, True, True]))
    for shape in ([3], [2**40], [0, 2**62], [2**63, 0]):
        body = as_msgpack(
            {"inputs": {"x": dense("int8", b"" if 0 in shape else b"12", shape=shape)}}
        )
        assert refusal(body).code == "invalid_tensor"


def pack_numpy(document):
    return msgpack.packb(document, default=msgpack_numpy.encode)


@pytest.mark.parametrize(
    "value",
    [np.eye(2, 3, dtype="f4"), np.array(2), np.empty((0, 2), "?"), np.float32(1.5), 1 + 2j],
)
def test_msgpack_numpy_maps(value):
    body = memoryview(pack_numpy({"inputs": {"x": value}}))
    request, encoding = wire.decode_request(body, None)
    assert_same(request.inputs["x"], np.asarray(value))
    assert encoding is wire.Encoding.MSGPACK_NUMPY


def test_msgpack_numpy_objects_are_not_unpickled():
    error = refusal(pack_numpy({"inputs": {"x": np.array([{}, 1], object)}}))
    assert error.code == "invalid_tensor"
    assert "pickled" in error.detail


def test_msgpack_numpy_bfloat16_needs_the_void_option():
    want = np.array([1.5, -2], ml_dtypes.bfloat16)
    written = {b"nd": True, b"type": want.dtype.descr, b"kind": b"V", b"shape": [2]}
    written[b"data"] = want.tobytes()
    assert "void=bfloat16" in refusal(as_msgpack({"inputs": {"x": written}})).detail
    assert_same(decode_x(as_msgpack, written, query=[("void", "bfloat16")]), want)


@either
def test_a_hybrid_tensor_with_no_entries_is_read_from_lists(pack):
    values = np.zeros((0, 3, 4))
    written = {"layout": "coo", "shape": [2, 3, 4], "indices": [[]], "values": values.tolist()}
    assert_same(decode_x(pack, written).values, values)


def test_a_lone_negative_zero_keeps_its_sign():
    inputs = decode('{"inputs": {"x": -0, "y": {"dtype": "float32", "data": -0}}}').inputs
    assert np.signbit([inputs["x"], inputs["y"]]).all()


@pytest.mark.parametrize(
    ("body", "code", "field"),
    [
        ('{"inputs": {"x": 1e999}}', "invalid_tensor", "inputs.x"),
        ('{"inputs": {"x": {"dtype": "float32", "data": -1e999}}}', "invalid_tensor", "inputs.x"),
        ('{"attrs": {"axis": 1e999}}', "invalid_request", "attrs"),
        ('{"rtol": 1e999}', "invalid_request", "rtol"),
    ],
)
def test_a_lone_number_beyond_float64_is_well_formed_json(body, code, field):
    error = refusal(body)
    assert (error.code, error.field) == (code, field)
    assert "beyond the range of float64" in error.detail
