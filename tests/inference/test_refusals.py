"""Bad requests, over plain HTTP. Each must be refused in the protocol's form, naming the cause."""

import gzip
import json

import pytest

from tests.inference.messages import LENGTH, refusal, with_tail

NEGATIVE = "/v2/models/negative.forward/infer"
X = {"name": "x", "datatype": "FP32", "shape": [2]}
LISTED = X | {"data": [1, 2]}
SIZED = X | {"parameters": {"binary_data_size": 8}}


def plain(*inputs, **fields):
    return {"content": json.dumps({"inputs": inputs, **fields})}


def sized(size, tail):
    return with_tail({"inputs": [X | {"parameters": {"binary_data_size": size}}]}, tail)


def with_length(length):
    return {**plain(LISTED), "headers": {LENGTH: length}}


def member(name, data):
    return {"name": f"x.{name}", "datatype": "INT64", "shape": [1], "data": data}


BODIES = {
    "malformed_body": [
        ({"content": b""}, "the body is empty"),
        ({"content": b'{"inputs": ['}, "not valid JSON"),
        ({"content": b"[" * 100_000}, "not valid JSON"),
        ({"content": sized(8, bytes(8))["content"]}, f"send {LENGTH}"),
        (plain(SIZED), "only 0 bytes are left"),
        (sized(8, bytes(7)), "only 7 bytes are left"),
        (sized(8, bytes(9)), "9 bytes follow the JSON, but the inputs' binary_data_size add up"),
        (sized(2**62, bytes(8)), "only 8 bytes are left"),
        *((with_length(n), f"it is {n!r}") for n in ("0", "-1", "1e1", "9999", "", "9" * 40)),
        (with_length("10"), "the JSON takes 10 bytes"),
        ({**plain(LISTED), "headers": {"Content-Encoding": "gzip"}}, "not valid gzip"),
    ],
    "invalid_tensor": [
        (sized(4, bytes(4)), "inputs.x: shape [2] of float32 needs 8 bytes, but there are 4"),
        *((sized(n, bytes(8)), "is a number of bytes") for n in (-8, 8.5, "8", True)),
        (with_tail({"inputs": [LISTED | SIZED]}, bytes(8)), "not both"),
        *(
            (plain(LISTED | {"datatype": name}), "use one of BOOL")
            for name in ("BYTES", "float32", "fp32", 1, [])
        ),
        (plain(LISTED | {"datatype": None}), "needs the key 'datatype'"),
        (plain(LISTED | {"shape": None}), "needs the key 'shape'"),
        (plain(LISTED | {"shape": [-1]}), "has the extent -1"),
        (plain(LISTED | {"shape": [2**40]}), "needs a flat list of length"),
        (plain(X | {"data": [1, None]}), "item 1 is null"),
        (plain(X | {"data": "AACAPwAAAEA="}), "binary_data_size"),
        (plain(X | {"datatype": "INT8", "data": [1, 300]}), "int8 holds -128 to 127"),
        (plain(member("values", [1])), "the members are x.values"),
        (
            plain(
                member("shape", None),
                member("indices", [[0]]) | {"shape": [1, 1]},
                member("values", [1]),
            ),
            "the shape member needs its data",
        ),
    ],
    "invalid_request": [
        ({"content": b"[]"}, "must be in a map"),
        ({"content": b"{}"}, "needs inputs"),
        ({"content": b'{"inputs": {"x": [1]}}'}, "a list of maps"),
        ({"content": b'{"inputs": [], "inputs": []}'}, "given twice"),
        (plain(1), "a list of maps"),
        (plain(), "needs the input 'x'"),
        (plain(LISTED, LISTED), "'x' is given twice"),
        (plain(LISTED | {"name": 1}), "inputs[0]: it needs a name"),
        (plain(LISTED | {"dtype": "f4"}), "did you mean 'datatype'"),
        (plain(X | {"parameters": {"shared_memory_region": "a"}}), "'shared_memory_region'"),
        (plain(LISTED, output=[]), "did you mean 'outputs'"),
        (plain(LISTED, id=1), "id must be a string"),
        (plain(LISTED, parameters=[]), "must be in a map"),
        (plain(LISTED, parameters={"engin": "fused"}), "did you mean 'engine'"),
        (plain(LISTED, parameters={"sequence_id": 1}), "unknown parameter 'sequence_id'"),
        (plain(LISTED, parameters={"device": 0}), "device must be a string"),
        (plain(LISTED, parameters={"binary_data_output": 1}), "true or false"),
        (plain(LISTED, outputs=["out"]), "a list of maps"),
        (plain(LISTED, outputs=[{"name": "ou"}]), "did you mean 'out'"),
        (plain(LISTED, outputs=[{"name": "out.values"}]), "unknown output 'out.values'"),
        (plain(LISTED, outputs=[{"name": "out"}, {"name": "out.shape"}]), "already includes"),
        (
            plain(LISTED, outputs=[{"name": "out", "parameters": {"classification": 3}}]),
            "unknown parameter 'classification'",
        ),
        ({**plain(LISTED), "params": {"engine": "fused"}}, "no query string"),
    ],
    "too_large": [
        (plain(*[{}] * 10_000), "more than the limit"),
        (plain(*(LISTED | {"name": f"x{n}"} for n in range(1025))), "1025 tensors"),
        (sized(2**20, bytes(2**20)), "--max-body"),
        (
            {"content": gzip.compress(bytes(2**21)), "headers": {"Content-Encoding": "gzip"}},
            "inflates to more than",
        ),
    ],
}
STATUSES = {"malformed_body": 400, "too_large": 413}


@pytest.mark.parametrize(
    ("code", "sent", "cause"),
    [pytest.param(code, *case, id=case[1]) for code, cases in BODIES.items() for case in cases],
)
def test_bad_bodies(guarded, code, sent, cause):
    status, found, text = refusal(guarded.post(NEGATIVE, **sent))
    assert cause in text
    assert (status, found) == (STATUSES.get(code, 422), code)


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("POST", "models/maximum/infer", 404, "NAME.MODE"),
        ("POST", "models/maximun.grad/infer", 404, "did you mean 'maximum'"),
        ("POST", "models/fit.v3.grad/infer", 404, "did you mean 'fit.v2'"),
        ("POST", "models/maximum.double_grad/infer", 404, "did you mean 'double-grad'"),
        ("POST", "models/maximum.grad/versions/2/infer", 404, "only version 1"),
        ("GET", "models/maximum.grad/versions/2", 404, "only version 1"),
        ("GET", "models/less.grad/ready", 404, "less.forward"),
        ("GET", "models/maximum.grad/infer", 405, "takes POST"),
        ("GET", "models/maximum.grad/config", 404, "unknown route"),
    ],
)
def test_bad_addresses(guarded, method, path, status, cause):
    found, _, text = refusal(guarded.request(method, f"/v2/{path}"))
    assert (found, cause in text) == (status, True), text


@pytest.mark.parametrize(
    ("model", "parameters", "status", "cause"),
    [
        ("astype.forward", {"dtype": "complex64"}, 406, "no datatype"),
        ("broadcast_to.forward", {"shape": [2**22, 2]}, 406, "binary_data_output"),
        ("broadcast_to.forward", {"shape": [2**30, 2]}, 422, "--max-memory"),
        ("sum.forward", {"axis": "first"}, 422, "axis must be"),
    ],
)
def test_work_that_cannot_be_done_or_sent(guarded, model, parameters, status, cause):
    response = guarded.post(f"/v2/models/{model}/infer", **plain(LISTED, parameters=parameters))
    found, _, text = refusal(response)
    assert (found, cause in text) == (status, True), text


def test_only_health_is_open_without_a_key(guarded_server):
    with guarded_server.client() as anonymous:
        assert anonymous.get("/v2/health/live").json() == {"live": True}
        assert anonymous.get("/v2/health/ready").json() == {"ready": True}
        for response in (
            anonymous.get("/v2"),
            anonymous.get("/v2/models/add.grad"),
            anonymous.get("/v2/models/add.grad/ready"),
            anonymous.post("/v2/repository/index"),
            anonymous.post(NEGATIVE, **plain(LISTED)),
        ):
            assert refusal(response)[:2] == (401, "unauthorized")
