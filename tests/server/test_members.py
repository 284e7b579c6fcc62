"""Files with more in them than a call uses, files of other formats, and other languages' JSON."""

import gzip
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import scipy.io

from tests.server.calls import data, problem
from tests.wire.helpers import npy, npz, saved

X = np.array([1.0, 2.0])
AS_JSON = {"accept": "application/json"}


def run(http, program, body, mode="forward"):
    return http.post(f"/v1/eval/{mode}", params={"program": program}, content=body, headers=AS_JSON)


def zipped(**members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def with_fp8():
    header = {
        "x": {"dtype": "F64", "shape": [2], "data_offsets": [0, 16]},
        "scales": {"dtype": "F8_E4M3", "shape": [3], "data_offsets": [16, 19]},
    }
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + X.tobytes() + b"abc"


@pytest.mark.parametrize(
    "body",
    [
        npz(x=X, scales=["text"]),
        npz(x=X, scales=np.array([{}], object), format="mine"),
        npz(x=X, **{"scales.values": [1]}),
        zipped(**{"x.npy": npy(X), "scales.npy": b"not an array"}),
        with_fp8(),
    ],
    ids=["string", "pickle", "half a sparse tensor", "rubbish", "FP8"],
)
def test_an_unused_member_is_skipped_unread(http, body):
    reply = run(http, "sum(x)", body)
    assert data(reply) == {"out": [3]}
    (warning,) = reply.json()["meta"]["warnings"]
    assert (warning["code"], "'scales'" in warning["detail"]) == ("unused_member", True)
    assert run(http, "sum(x) + scales", body).json()["field"] == "inputs.scales"


@pytest.mark.parametrize(
    ("route", "members", "words"),
    [
        ("eval/forward?program=x*w", {"W": 2, "note": "a"}, "'w' is not"),
        ("ops/layer_norm/forward", {"wieght": X, "bias": X}, "did you mean 'weight'"),
        ("ops/concat/forward", {"x0": X, "X1": X}, "unknown input"),
        ("ops/sum/grad", {"grad_ouy": 2.0}, "did you mean 'grad_out'"),
        ("ops/sum/jvp", {"tangent_y": X}, "never skipped"),
        ("ops/sum/forward", {"expect.oot": 3.0}, "oot"),
        ("eval/forward?program=x*a_b", {"a.b": 1, "a_b": 2}, "both be known as 'a_b'"),
    ],
)
def test_a_misspelt_member_is_never_a_wrong_answer(http, route, members, words):
    reply = http.post(f"/v1/{route}", content=npz(x=X, **members))
    assert words in problem(reply, 422, "invalid_request")["detail"]


def test_members_are_known_by_names_that_a_program_can_write(http):
    members = {"fc.weight": 1.0, "0.bias": 2.0, "a/b:0": 4.0, "lambda": 8.0, "größe": 16.0}
    members |= {"s.1.shape": [2], "s.1.indices": [[1]], "s.1.values": [32.0]}
    program = "fc_weight + _0_bias + a_b_0 + lambda_ + größe + sum(s_1)"
    assert data(run(http, program, npz(**members))) == {"out": [63]}


@pytest.mark.parametrize("body", [saved(np.savez, X), npy(X)], ids=["arr_0", "npy"])
def test_an_unnamed_array_is_the_first_input(http, body):
    assert data(run(http, "sum(image)", body)) == data(run(http, "sum(x)", body)) == {"out": [3]}
    assert data(http.post("/v1/ops/stack/forward", content=body, headers=AS_JSON)) == {
        "out": [1, 2]
    }


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"a,b\n1,2\n", "CSV"),
        ("a\tb\r\n1\t2\r\n".encode("utf-16"), "CSV"),
        (saved(np.savetxt, np.eye(2)), "CSV"),
        (saved(scipy.io.mmwrite, np.eye(2)), "Matrix Market"),
        (saved(scipy.io.savemat, {"x": X}), "MATLAB"),
        (zipped(**{"model/data.pkl": b""}), "PyTorch"),
        (pickle.dumps({"x": 1}, 2), "PyTorch"),
        (zipped(**{"[Content_Types].xml": b""}), "spreadsheet"),
        (gzip.compress(npy(X), mtime=0), "gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_server_names_a_format_that_it_does_not_read(http, body, words):
    for reply in (
        run(http, "x", body),
        http.put("/v1/tensors/x", content=body),
        http.put("/v1/bundles/x", content=body),
        http.post("/v1/ops/sum/forward", files={"x": body}),
    ):
        detail = problem(reply, 400, "malformed_body")["detail"]
        assert words in detail
        assert "gradwire put" in detail


@pytest.mark.parametrize(
    ("route", "document", "want"),
    [
        (
            "eval/grad",
            {"program": ["sum(x * x)"], "inputs": {"x": [1, 2]}, "attrs": [], "store": []}
            | {"outputs": "grad_x", "wrt": "x", "device": ["cpu"], "dry_run": [False]},
            [2, 4],
        ),
        (
            "ops/sum/forward",
            {
                "inputs": {"x": [[1, 2]]},
                "attrs": {"axis": [1], "keepdims": [True], "dtype": ["int8"]},
            },
            [3],
        ),
        ("ops/softmax/forward", {"inputs": {"x": [0, "-Inf"]}, "attrs": {"axis": [0]}}, [1, 0]),
        ("ops/vector_norm/forward", {"inputs": {"x": [3, -4]}, "attrs": {"ord": ["Inf"]}}, [4]),
        (
            "ops/negative/forward",
            {"inputs": {"x": {"dtype": ["int8"], "shape": 1, "data": 5}}},
            [-5],
        ),
        (
            "ops/negative/forward",
            {"inputs": {"x": {"dtype": "int8", "shape": 1, "data_base64": ["BQ=="]}}},
            [-5],
        ),
        (
            "ops/to_dense/forward",
            {"inputs": {"x": {"layout": ["coo"], "shape": [1, 2], "indices": [0, 1], "values": 7}}},
            [0, 7],
        ),
        (
            "ops/to_dense/forward",
            {
                "inputs": {
                    "x": {
                        "layout": "csr",
                        "shape": [1, 2],
                        "crow_indices": [0, 1],
                        "col_indices": 1,
                        "values": 7,
                    }
                }
            },
            [0, 7],
        ),
        ("eval/forward", {"program": "len(n)", "inputs": [], "attrs": {"n": [5]}}, [1]),
    ],
)
def test_json_as_r_and_matlab_write_it(http, route, document, want):
    assert [*data(http.post(f"/v1/{route}", json=document)).values()] == [want]
