"""Files as NumPy, SciPy, safetensors and HTTP clients write them."""

import io
import json
import shutil
import socket
import subprocess
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse
from numpy.lib import format as npy_format

from gradwire import wire
from gradwire.core.request import Ref
from gradwire.wire.storable import with_data
from gradwire_ops.errors import RefusalError
from tests.wire.helpers import (
    assert_same,
    decode,
    densified,
    form,
    is_view_of,
    npy,
    npz,
    refusal,
    saved,
    sparse_npz,
)

X = np.arange(24, dtype="f4").reshape(2, 3, 4)
MATRIX = np.array(
    [[1, 0, 2, 0, 0, 0], [0, 0, 0, 0, 0, 0], [0, 3, 4, 0, 0, 5], [6, 0, 0, 0, 7, 0.0]]
)


def npy_claiming(shape, descr="<f4"):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    return saved(npy_format.write_array_header_1_0, header)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(
    "array", [X, np.asfortranarray(X), X[0, 0, :1].reshape(()), X[:0]], ids=str
)
def test_npy_is_the_first_input_and_is_not_copied(version, array):
    body = saved(npy_format.write_array, array, version)
    got = decode(body).inputs["first"]
    assert_same(got, array)
    assert is_view_of(got, body) or not array.size


@pytest.mark.parametrize("dtype", [">f8", ">i2", ">c8"])
def test_big_endian_npy(dtype):
    assert_same(decode(npy(X.T.astype(dtype))).inputs["first"], X.T.astype(dtype[1:]))


@pytest.mark.parametrize(
    "header",
    [
        b"{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L, 4L), }  \n",
        b"{u'descr': u'<f4', u'fortran_order': False, u'shape': (2, 3, 4), }\n",
        b'{"shape":(2,3,4,),"fortran_order":False,"descr":"<f4"}',
        b"{ 'descr' : '<f4' , 'fortran_order' : False , 'shape' : ( 2 , 3 , 4 ) }\n",
    ],
)
def test_headers_from_other_writers(header):
    body = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + X.tobytes()
    assert_same(decode(body).inputs["first"], X)


@pytest.mark.parametrize("order", ["", "<", ">", "=", "|"])
@pytest.mark.parametrize("character", np.typecodes["All"] + "pP")
def test_every_type_character_means_what_it_does_to_numpy(order, character):
    data = bytes([0, 1, 1] * 32)
    body = npy_claiming((3,), order + character) + data
    if character in "gGSUVOMm":
        assert refusal(body).code == "invalid_tensor"
    else:
        want = np.load(io.BytesIO(body))
        assert_same(decode(body).inputs["first"], want.astype(want.dtype.newbyteorder("=")))


@pytest.mark.parametrize("tail", [b"\n", bytes(512), b"\x93NUM"], ids=len)
@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X[:0]], ids=["C", "F", "empty"])
def test_bytes_after_the_data_are_ignored_as_numpy_does(array, tail):
    body = npy(array) + tail
    assert_same(decode(body).inputs["first"], np.load(io.BytesIO(body)))


@pytest.mark.parametrize("wrap", [bytes, lambda file: form({"x": file})[0]], ids=["file", "form"])
@pytest.mark.parametrize("file", [npy(np.array(["a"])), npz(a=np.array(["a"]))], ids=["npy", "npz"])
def test_a_body_that_is_one_tensor_has_no_field_to_blame(wrap, file):
    with pytest.raises(RefusalError, match=r"^the dtype '<U1'") as caught:
        wire.decode_tensor(memoryview(wrap(file)), None)
    assert caught.value.field is None


def test_bfloat16_npy_needs_the_void_option():
    want = X.astype(ml_dtypes.bfloat16)
    assert "?void=bfloat16" in refusal(npy(want)).detail
    assert_same(decode(npy(want), query=[("void", "bfloat16")]).inputs["first"], want)


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (npy(np.array([{}], object)), "invalid_tensor", "pickled"),
        (npy(np.array(["a"])), "invalid_tensor", "not supported"),
        (npy(np.zeros(1, "i1,i1")), "invalid_tensor", "not supported"),
        (npy(np.zeros(1, "M8[s]")), "invalid_tensor", "not supported"),
        (npy(X)[:-1], "invalid_tensor", "needs 96 bytes, but there are 95"),
        (npy(X) * 2, "invalid_tensor", "a second array"),
        (npy(X[:0]) + npy(X), "invalid_tensor", "a second array"),
        (npy_claiming((2,), "<l") + bytes(8), "invalid_tensor", "needs 16 bytes"),
        (npy_claiming((2**40,)), "invalid_tensor", "there are 0"),
        (npy_claiming((-1, -1)) + b"1234", "invalid_tensor", "extent -1"),
        (npy_claiming((1,) * 17) + b"1234", "invalid_tensor", "rank 17"),
        # This one crashes numpy.dtype.
        (npy_claiming((1,), "<m8[s/0]"), "invalid_tensor", "not supported"),
        (npy(X).replace(b"False", b"false"), "malformed_body", "damaged"),
        (npy(X).replace(b"(2, 3, 4)", b"(2  3, 4)"), "malformed_body", "damaged"),
        (npy(X).replace(b"}" + b" " * 14, b"'shape': (24,)}"), "malformed_body", "damaged"),
        (npy(X)[:20], "malformed_body", "header claims"),
        (b"\x93NUMPY\x04\x00", "malformed_body", "version"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_npy(body, code, words):
    error = refusal(body)
    assert (error.code, error.field) == (code, "inputs.first")
    assert words in error.detail


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_members(save):
    sparse = {"s.shape": [3, 2], "s.indices": [[2], [1]], "s.values": [5.0]}
    body = saved(save, x=X, format=X.T, **sparse, **{"expect.values": X})
    request = decode(body)
    assert list(request.inputs) == ["x", "format", "s"]
    assert_same(request.inputs["format"], X.T)
    assert_same(request.expect["values"], X)
    assert_same(densified(request.inputs["s"]), np.array([[0, 0], [0, 0], [0, 5.0]]))
    assert is_view_of(request.inputs["x"], body) == (save is np.savez)


def test_bad_npz():
    good = npz(x=X)
    flipped = good.replace(X.tobytes(), X[::-1].tobytes())
    assert "checksum" in refusal(flipped).detail
    assert refusal(good[:-30]).code == "malformed_body"
    assert refusal(npz(x=np.array([{}], object))).field == "inputs.x"
    assert "the members are s.values" in refusal(npz(**{"s.values": X})).detail
    twice = io.BytesIO()
    with zipfile.ZipFile(twice, "w") as archive:
        archive.writestr("x", npy(X))
        archive.writestr("x.npy", npy(X))
    assert "two members" in refusal(twice.getvalue()).detail


@pytest.mark.parametrize("compressed", [True, False])
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "coo", "csc", "bsr", "dia"])
@pytest.mark.parametrize("want", [MATRIX, MATRIX.T.astype("c8"), 0 * MATRIX], ids=["f8", "c8", "0"])
def test_every_save_npz_format(want, layout, kind, compressed):
    options = {"blocksize": (2, 2)} if layout == "bsr" else {}
    matrix = getattr(scipy.sparse, f"{layout}_{kind}")(want, **options)
    got = decode(sparse_npz(matrix, compressed)).inputs["first"]
    assert got.layout == ("csr" if layout == "csr" else "coo")
    assert got.pattern.index_dtype == np.int32
    assert got.pattern.nnz == matrix.tocoo().nnz
    assert_same(densified(got), want)


@pytest.mark.parametrize(
    "matrix",
    [
        scipy.sparse.coo_array(X),
        scipy.sparse.coo_array(MATRIX[2]),
        scipy.sparse.csr_array(MATRIX[2]),
        scipy.sparse.coo_array(([1.0, 2, 4], ([1, 0, 1], [1, 0, 1])), shape=(2, 2)),
        scipy.sparse.dia_array((np.ones((3, 9)), [-1, 2, 40]), shape=(4, 5)),
    ],
    ids=["rank 3", "rank 1", "rank 1 csr", "duplicates", "padded diagonals"],
)
def test_unusual_save_npz_files(matrix):
    assert_same(densified(decode(sparse_npz(matrix)).inputs["first"]), matrix.toarray())


def test_a_vector_as_older_scipy_saves_it():
    members = {"format": b"coo", "shape": [3], "row": [0], "col": [2], "data": [5.0]}
    assert densified(decode(npz(**members)).inputs["first"]).tolist() == [0, 0, 5]
    assert refusal(npz(**members | {"row": [1]})).code == "invalid_tensor"


@pytest.mark.parametrize(
    ("layout", "change", "words"),
    [
        ("csc", {"indices": [0, 3, 2, 0, 2, 3, 4]}, "indices[6] is 4"),
        ("csc", {"indptr": [0, 5, 3, 5, 5, 6, 7]}, "must not go down"),
        ("csc", {"indptr": [0, 7]}, "crow_indices has shape"),
        ("csc", {"indices": np.zeros(7)}, "must be integers"),
        ("bsr", {"data": np.ones((7, 3, 1))}, "do not tile"),
        ("bsr", {"indices": [0, 2, 1, 2, 5, 0, -1]}, "is -1"),
        ("dia", {"offsets": [0]}, "1 offsets"),
        ("coo", {"row": [0]}, "row has 1"),
        ("coo", {"format": b"lil"}, "'lil'"),
        ("csr", {"shape": [4, 6, 1]}, "rank 2"),
        ("csr", {"shape": [4.0, 6.0]}, "integers"),
    ],
)
def test_bad_save_npz_files(layout, change, words):
    matrix = scipy.sparse.csr_array(MATRIX)
    matrix = matrix.tobsr((1, 1)) if layout == "bsr" else matrix.asformat(layout)
    error = refusal(npz(**{**np.load(io.BytesIO(sparse_npz(matrix))), **change}))
    assert (error.code, error.field) == ("invalid_tensor", "inputs.first")
    assert words in error.detail


def test_safetensors_is_not_copied():
    arrays = {"x": X, "h": X.astype(ml_dtypes.bfloat16), "b": X > 3, "c": X.astype("c8")}
    body = safetensors.numpy.save({**arrays, "empty": X[:0]}, {"format": "pt"})
    inputs = decode(body).inputs
    assert inputs.pop("empty").shape == (0, 3, 4)
    assert inputs.keys() == arrays.keys()
    for name, got in inputs.items():
        assert_same(got, arrays[name])
        assert is_view_of(got, body)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"data_offsets": [0, 2**40]}, "malformed_body"),
        ({"data_offsets": [-4, 8]}, "malformed_body"),
        ({"data_offsets": "all"}, "malformed_body"),
        ({"shape": [2**40]}, "invalid_tensor"),
        ({"dtype": "F8_E4M3"}, "invalid_tensor"),
    ],
)
def test_bad_safetensors(change, code):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8], **change}
    header = json.dumps({"x": entry}).encode()
    assert refusal(len(header).to_bytes(8, "little") + header + bytes(8)).code == code


def test_a_form_from_httpx():
    large = np.arange(300_000.0)
    files = {"x": npy(large), "s": sparse_npz(scipy.sparse.csc_array(MATRIX)), "expect.out": npy(X)}
    spec = {"attrs": {"axis": 0}, "inputs": {"w": {"ref": "w"}}}
    body, content_type = form(files, {"spec": json.dumps(spec), "lr": "-0.5", "é": "[1, 2]"})
    request = decode(body, content_type)
    assert_same(request.inputs["x"], large)
    assert is_view_of(request.inputs["x"], body)
    assert_same(densified(request.inputs["s"]), MATRIX)
    assert_same(request.expect["out"], X)
    assert_same(request.inputs["é"].array, np.array([1, 2]))
    assert (request.inputs["lr"], request.inputs["w"]) == (-0.5, Ref("w"))
    assert request.attrs == {"axis": 0}


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_form_from_curl(tmp_path):
    np.save(tmp_path / "x.npy", X)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(20)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        command = ["curl", "-s", "--noproxy", "*", "-F", "x=@x.npy", "-F", "y=2", url]
        with subprocess.Popen(command, cwd=tmp_path), listener.accept()[0] as connection:
            with connection.makefile("rb") as stream:
                lines = iter(lambda: stream.readline().decode().strip(), "")
                headers = dict(line.split(" ", 1) for line in lines)
                body = stream.read(int(headers["Content-Length:"]))
            connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
    inputs = decode(body, headers["Content-Type:"]).inputs
    assert_same(inputs["x"], X)
    assert inputs["y"] == 2


@pytest.mark.parametrize(
    ("files", "field", "words"),
    [
        ([("x", b"1"), ("x", b"2")], None, "two parts"),
        ([("x", b"1"), ("spec", b'{"inputs": {"x": 2}}')], "inputs.x", "twice"),
        ([("x", b"x.npy")], "inputs.x", "-F x=@x.npy"),
        ([("x", b"")], "inputs.x", "JSON text"),
        ([("program", b"x + 1")], "inputs.program", "'spec'"),
        ([("spec", b"{")], "spec", "not valid JSON"),
        ([("x", npz(a=X, b=X))], "inputs.x", "one tensor"),
        ([("x", npz(a=np.array(["text"])))], "inputs.x", "not supported"),
    ],
)
def test_bad_parts(files, field, words):
    error = refusal(*form(files))
    assert error.field == field
    assert words in error.detail


def test_broken_forms():
    body, content_type = form({"x": npy(X)})
    assert "cut short" in refusal(body[:-20], content_type).detail
    assert "needs a boundary" in refusal(body, "multipart/form-data").detail
    assert "name=" in refusal(body.replace(b' name="x";', b""), content_type).detail
    assert list(decode(b"preamble\r\n" + body + b"epilogue", content_type).inputs) == ["x"]


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (npy(MATRIX), None),
        (npz(any=MATRIX), None),
        (safetensors.numpy.save({"any": MATRIX}), None),
        (json.dumps(MATRIX.astype(int).tolist()).encode(), "application/json"),
        form({"file": npy(MATRIX)}),
    ],
    ids=["npy", "npz", "safetensors", "bare list", "form"],
)
def test_one_tensor_in_any_encoding(body, content_type):
    assert_same(with_data(wire.decode_tensor(memoryview(body), content_type)), MATRIX)


@pytest.mark.parametrize(
    "body", [b'{"ref": "w"}', b'{"dtype": "int8", "shape": []}', npz(a=X, b=X), npz()], ids=len
)
def test_one_tensor_must_be_one_with_data(body):
    with pytest.raises(RefusalError, match=r"one tensor|with its data"):
        with_data(wire.decode_tensor(memoryview(body), None))
