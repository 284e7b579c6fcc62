"""Stored tensors, over HTTP."""

import io
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import msgpack
import numpy as np
import pytest
import scipy.sparse

from tests.server.calls import NEGATE, data, head, load, metric, npy, problem, read_response
from tests.server.process import eventually


def put(http, name, array, **params):
    return http.put(f"/v1/tensors/{name}", content=npy(np.asarray(array)), params=params)


def get(http, name):
    return load(http.get(f"/v1/tensors/{name}", headers={"accept": "application/x-npy"}))


def names(http):
    return [entry["name"] for entry in http.get("/v1/tensors").json()["tensors"]]


def test_put_use_get_list_delete(tight):
    x = np.arange(600, dtype=np.float32).reshape(2, 300)
    stored = put(tight, "x", np.asfortranarray(x), device="cpu").json()
    assert stored == {"ref": "x", "dtype": "float32", "shape": [2, 300], "version": ANY}
    assert data(tight.post("/v1/ops/sum/forward", json={"inputs": {"x": stored}})) == {
        "out": [599 * 600 / 2]
    }
    fetched = msgpack.unpackb(tight.get("/v1/tensors/x").content)
    assert fetched == {"dtype": "float32", "shape": [2, 300], "data": x.tobytes()}
    entry = {"name": "x", "dtype": "float32", "shape": [2, 300], "layout": "dense"}
    entry |= {"device": "cpu", "bytes": 2400, "expires_in": None}
    entry |= {"version": stored["version"], "bundle": None}
    assert tight.get("/v1/tensors").json() == {"tensors": [entry]}
    assert tight.delete("/v1/tensors/x").status_code == 204
    for method in (tight.get, tight.delete):
        assert problem(method("/v1/tensors/x"), 404, "unknown_tensor")["field"] == "name"
    gone = problem(tight.post(NEGATE, json={"inputs": {"x": stored}}), 404, "unknown_tensor")
    assert gone["field"] == "inputs.x"


def test_a_sparse_matrix_is_checked_when_stored_and_then_usable(tight):
    matrix, file = scipy.sparse.csr_array([[1.0, 0, 2], [0, 3, 0]]), io.BytesIO()
    scipy.sparse.save_npz(file, matrix)
    assert tight.put("/v1/tensors/m", content=file.getvalue()).status_code == 200
    request = {"program": "sum(m @ w)", "inputs": {"m": {"ref": "m"}, "w": [1, 1, 1]}}
    assert data(tight.post("/v1/eval/grad?outputs=grad_w", json=request)) == {"grad_w": [1, 3, 2]}
    back = tight.get("/v1/tensors/m", headers={"accept": "application/x-npz"}).content
    assert scipy.sparse.load_npz(io.BytesIO(back)).toarray().tolist() == [[1, 0, 2], [0, 3, 0]]
    outside = {"layout": "coo", "shape": [2], "indices": [[2]], "values": [1]}
    problem(tight.put("/v1/tensors/bad", json=outside), 422, "invalid_tensor")
    assert names(tight) == ["m"]


def test_a_training_loop_keeps_its_weights_on_the_server(tight):
    put(tight, "w", [8.0, -16.0])
    step = {
        "program": "loss = sum(w * w); next = w - 0.25 * grad(loss, w); return loss, next",
        "inputs": {"w": {"ref": "w"}},
        "store": {"next": "w"},
    }
    reference = {"ref": "w", "dtype": "float64", "shape": [2], "version": ANY}
    assert tight.post("/v1/eval/forward", json=step).json()["outputs"] == {"next": reference}
    outputs = tight.post("/v1/eval/forward?outputs=loss", json=step).json()["outputs"]
    assert (outputs["loss"]["data"], outputs["next"]) == ([80], reference)
    tight.post("/v1/eval/forward?dry_run=true", json=step).raise_for_status()
    assert get(tight, "w").tolist() == [2, -4]


@pytest.mark.parametrize(("y", "expected"), [([2, 2], [True, False]), ({"ref": "x"}, [False] * 2)])
def test_an_in_place_op_replaces_a_stored_x_dtype_and_all(tight, y, expected):
    put(tight, "x", [1.0, 3.0])
    response = tight.post(
        "/v1/ops/less_than_/forward", json={"inputs": {"x": {"ref": "x"}, "y": y}}
    )
    assert response.json()["outputs"] == {
        "out": {"ref": "x", "dtype": "bool", "shape": [2], "version": ANY}
    }
    assert (get(tight, "x").dtype, get(tight, "x").tolist()) == (bool, expected)


def test_an_in_place_op_and_store_cannot_both_write_x(tight):
    put(tight, "x", [0.0])
    request = {"inputs": {"x": {"ref": "x"}}, "store": {"x": "x"}}
    problem(tight.post("/v1/ops/logical_not_/forward", json=request), 422, "invalid_request")


def test_an_in_place_op_can_also_store_a_copy(tight):
    put(tight, "x", [0.0, 3.0])
    request = {"inputs": {"x": {"ref": "x"}}, "store": {"out": "copy"}}
    response = tight.post("/v1/ops/logical_not_/forward", json=request)
    assert response.json()["outputs"]["out"]["ref"] == "copy"
    assert get(tight, "x").tolist() == get(tight, "copy").tolist() == [True, False]


@pytest.mark.parametrize(
    ("store", "status", "code"),
    [
        ({"small": "a", "big": "b"}, 507, "store_full"),
        ({"small": "a", "big": "a"}, 422, "invalid_request"),
        ({"small": "a", "big": "../b"}, 422, "invalid_request"),
        ({"small": "a", "nope": "b"}, 422, "invalid_request"),
    ],
)
def test_outputs_are_stored_all_or_none(tight, store, status, code):
    program = "small = x; big = x * ones([1000000]); return small, big"
    request = {"program": program, "inputs": {"x": [1]}, "store": store}
    problem(tight.post("/v1/eval/forward", json=request), status, code)
    assert names(tight) == []


@pytest.mark.parametrize("bad", ["nope", "word"])
def test_a_bad_output_is_blamed_on_the_field_that_names_it(tight, bad):
    def blamed(**fields):
        request = {"program": "word = 'a'; y = -x", "inputs": {"x": [1]}, **fields}
        response = tight.post("/v1/eval/forward", json=request)
        return problem(response, 422, "invalid_request")["field"]

    assert blamed(store={bad: "a"}) == "store"
    assert blamed(store={bad: "a"}, outputs=["y"]) == "store"
    assert blamed(store={"y": "a"}, outputs=[bad]) == "outputs"
    assert blamed(store={"y": "a"}, outputs=["y", "y"]) == "outputs"


def test_a_full_store_refuses_and_evicts_nothing(tight):
    three_mib = np.ones(3 * 2**17)
    put(tight, "a", three_mib).raise_for_status()
    problem(put(tight, "b", three_mib), 507, "store_full")
    tight.post(NEGATE + "?store=out:a", json={"inputs": {"x": {"ref": "a"}}}).raise_for_status()
    assert set(get(tight, "a")) == {-1}
    tight.delete("/v1/tensors/a")
    assert put(tight, "b", three_mib).status_code == 200


@pytest.mark.parametrize(
    "target",
    [
        ".a",
        "a b",
        "a" * 129,
        "a%0A",
        "a?ttl=0",
        "a?ttl=nan",
        "a?ttl=x",
        "a?tll=1",
        "a?ttl=1&ttl=2",
        "a?device=tpu",
    ],
)
def test_bad_names_and_options_are_refused(tight, target):
    problem(tight.put(f"/v1/tensors/{target}", json=[1]), 422, "invalid_request")


def test_a_named_device_is_used_or_refused(tight):
    problem(put(tight, "a", [1.0], device="gpu:99"), 422, "device_unavailable")


def test_a_tensor_expires(tight):
    put(tight, "brief", [1.0], ttl=0.05).raise_for_status()
    put(tight, "lasting", [1.0], ttl=1000)
    eventually(lambda: names(tight) == ["lasting"])
    problem(tight.get("/v1/tensors/brief"), 404, "unknown_tensor")


def test_a_stored_tensor_neither_pins_nor_aliases_a_request_buffer(tight):
    x = np.arange(2**17, dtype=np.float64)
    put(tight, "put", x)
    tight.post("/v1/eval/forward?program=x&store=out:kept", content=npy(x)).raise_for_status()
    eventually(lambda: metric(tight, "gradwire_memory_reserved_bytes") == 0)
    for _ in range(3):
        load(tight.post(NEGATE, content=npy(np.full_like(x, 7))))
    np.testing.assert_array_equal(get(tight, "put"), x)
    np.testing.assert_array_equal(get(tight, "kept"), x)


def test_a_request_sees_the_store_as_it_was_when_it_began(tight, tight_server):
    put(tight, "w", [1.0])
    body = b'{"inputs": {"x": {"ref": "w"}}}'
    with tight_server.connect() as slow:
        slow.sendall(head(NEGATE, len(body)) + body[:5])
        eventually(lambda: metric(tight, "gradwire_requests_in_progress") == 2)  # With this one.
        put(tight, "w", [2.0]).raise_for_status()
        slow.sendall(body[5:])
        assert data(read_response(slow)) == {"out": [-1]}


def test_concurrent_updates_never_tear_a_tensor_or_a_pair(http):
    write = {"program": "a = k * ones([50000]); b = -a; return a, b"}
    write["store"] = {"a": "torn.a", "b": "torn.b"}
    read = {"program": "spread = max(a) - min(a); gap = max(abs(a + b)); return spread, gap"}
    read["inputs"] = {"a": {"ref": "torn.a"}, "b": {"ref": "torn.b"}}

    def step(k):
        http.post("/v1/eval/forward", json={**write, "inputs": {"k": k}}).raise_for_status()
        return data(http.post("/v1/eval/forward", json=read))

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(step, range(60))) == [{"spread": [0], "gap": [0]}] * 60
