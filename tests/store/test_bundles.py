"""Bundles, and the inputs that come from one or from a program's defaults."""

import io

import msgpack
import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

import gradwire
from tests.server.calls import data, problem
from tests.wire.helpers import npy, npz

LAYER = {"fc.weight": np.array([[1.0, 2.0], [3.0, 4.0]]), "0.bias": np.array([10.0, 20.0])}
MODEL = "sum(fc_weight @ x + _0_bias)"


def lists(tensors):
    return {name: np.asarray(tensor).tolist() for name, tensor in tensors.items()}


def names(gw):
    return [entry["name"] for entry in gw.tensors()]


def test_a_bundle_knows_its_members(gw):
    gw.put("m.notes", 7)
    refs = gw.put_bundle("m", LAYER)
    assert {member: ref.name for member, ref in refs.items()} == {x: f"m.{x}" for x in LAYER}
    assert lists(gw.get_bundle("m")) == lists(LAYER)
    gw.put_bundle("m", {"0.bias": 1, "dense/kernel:0": 2})
    assert names(gw) == ["m.0.bias", "m.dense_kernel_0", "m.notes"]
    gw.program("b + 1").forward(b=gradwire.Ref("m.0.bias"), store={"out": "m.0.bias"})
    assert lists(gw.get_bundle("m")) == {"0.bias": 2, "dense/kernel:0": 2}
    gw.delete_bundle("m")
    assert names(gw) == ["m.notes"]
    for gone in gw.get_bundle, gw.delete_bundle:
        with pytest.raises(gradwire.NotFoundError, match="unknown bundle 'm'"):
            gone("m")


@pytest.mark.parametrize(
    ("name", "members", "words"),
    [
        ("m", {}, "at least one"),
        ("m", {"a": 1, "b": "text"}, "b: "),
        ("m", {"a/b": 1, "a:b": 2}, "both be stored"),
        ("m", {"a": 1, "b" * 127: 2}, "at most 128"),
        ("m", {"a": 1, "b.values": 2}, "sparse"),
        ("m.fc", {"weight": 1}, "belongs to the bundle 'm'"),
        ("a b", {"a": 1}, "cannot name a bundle"),
    ],
)
def test_a_refused_bundle_changes_nothing(gw, name, members, words):
    gw.put_bundle("m", LAYER)
    before = gw.tensors()
    with pytest.raises(gradwire.RequestError, match=words):
        gw.put_bundle(name, members)
    assert gw.tensors() == before


def test_inputs_come_from_a_bundle_and_get_derivatives_only_when_asked(gw):
    gw.put_bundle("m", LAYER | {"step": 3, "x": [9, 9]})
    model, x = gw.program(MODEL), [1, -1]
    assert model.forward(x=x, bundle="m")["out"] == 28
    assert lists(model.grad(x=x, bundle="m")) == {"grad_x": [4, 6]}
    assert lists(model.grad(x=x, bundle="m", wrt="_0_bias")) == {"grad__0_bias": [1, 1]}
    assert lists(model.grad(x=x, bundle="m", outputs="grad_fc_weight")) == {
        "grad_fc_weight": [x, x]
    }
    assert model.jacobian(x=x, bundle="m")["jacobian_out"].tolist() == [[4, 6]]
    # The same shapes again, all of them sent: the plan above must not be taken for it.
    sent = {"fc_weight": LAYER["fc.weight"], "_0_bias": LAYER["0.bias"], "x": np.ones(2)}
    assert len(model.grad(x=np.ones(2), bundle="m")) == 1
    assert len(model.grad(sent)) == 3
    with pytest.raises(gradwire.RequestError, match="name some in wrt"):
        model.grad(bundle="m")


def test_an_op_takes_a_bundle_too(gw):
    gw.put_bundle("m", {"x0": [1], "x1": [2], "x": [1, 3], "wieght": [2, 2]})
    assert gw.op("concat").forward(x2=[3], bundle="m")["out"].tolist() == [1, 2, 3]
    (warning,) = gw.op("layer_norm").forward(bundle="m").meta["warnings"]
    assert warning["code"] == "unused_member"
    assert "'weight' was not given" in warning["detail"]


def test_a_tensor_called_bundle_is_still_an_input(gw):
    assert gw.program("2 * bundle").forward(bundle=[4])["out"] == 8


def test_members_that_a_program_cannot_tell_apart_are_refused(gw):
    gw.put_bundle("m", {"a.b": 1, "a_b": 2})
    with pytest.raises(gradwire.RequestError, match="both be known as 'a_b'"):
        gw.program("a_b").forward(bundle="m")


def test_sparse_members(gw):
    gw.put_bundle("m", {"a": scipy.sparse.csr_array([[0.0, 2.0], [3.0, 0.0]])})
    assert gw.program("a @ x").forward(x=[1, 10], bundle="m")["out"].tolist() == [20, 3]
    assert gw.get_bundle("m")["a"].values.tolist() == [2, 3]


@pytest.mark.parametrize(
    "body",
    [npz(**LAYER), safetensors.numpy.save(LAYER), msgpack.packb(lists(LAYER))],
    ids=["npz", "safetensors", "msgpack"],
)
def test_every_encoding_goes_up_and_comes_down(web, body):
    def fetch(kind):
        return web.get("/v1/bundles/m", headers={"accept": f"application/{kind}"})

    stored = web.put("/v1/bundles/m", content=body)
    assert stored.json()["members"]["0.bias"]["ref"] == "m.0.bias"
    assert stored.headers["etag"] == fetch("json").headers["etag"]
    assert lists(np.load(io.BytesIO(fetch("x-npz").content))) == lists(LAYER)
    assert lists(safetensors.numpy.load(fetch("x-safetensors").content)) == lists(LAYER)
    assert web.put("/v1/bundles/copy", json=fetch("json").json()).is_success
    asked = {"program": MODEL, "inputs": {"x": [1, -1]}}
    assert data(web.post("/v1/eval/forward?bundle=copy", json=asked)) == {"out": [28]}


def test_a_lone_sparse_member_keeps_its_name_in_npz(web):
    web.put(
        "/v1/bundles/m",
        json={"s": {"layout": "coo", "shape": [2], "indices": [[1]], "values": [7]}},
    )
    file = web.get("/v1/bundles/m", headers={"accept": "application/x-npz"}).content
    assert [*web.put("/v1/bundles/m", content=file).json()["members"]] == ["s"]


def test_an_unnamed_array_is_the_input_that_the_bundle_lacks(web):
    web.put("/v1/bundles/m", json={"w": [1, 10]})
    reply = web.post("/v1/eval/grad?bundle=m&program=sum(w*image)", content=npy(np.ones(2)))
    assert data(reply) == {"grad_image": [1, 10]}


def test_a_bundle_gives_what_a_program_assigns_only_sometimes(gw):
    gw.put_bundle("m", {"h": 5})
    program = gw.program("if fresh:\n    h = x * 0\nh + x", fresh=False)
    assert program.forward(x=1, bundle="m")["out"] == 6


def test_a_bundles_version_follows_its_members(web):
    tag = web.put("/v1/bundles/m", json={"a": 1}, headers={"if-none-match": "*"}).headers["etag"]
    problem(
        web.put("/v1/bundles/m", json={"a": 2}, headers={"if-none-match": "*"}), 412, "conflict"
    )
    web.put("/v1/tensors/m.a", json=3)
    problem(web.delete("/v1/bundles/m", headers={"if-match": tag}), 412, "conflict")
    tag = web.get("/v1/bundles/m").headers["etag"]
    assert web.delete("/v1/bundles/m", headers={"if-match": tag}).status_code == 204


def test_what_is_no_bundle_is_named(web):
    for body in npy(np.ones(2)), b"[1, 2]":
        assert (
            "/v1/tensors"
            in problem(web.put("/v1/bundles/m", content=body), 422, "invalid_request")["detail"]
        )
    labelled = web.put("/v1/bundles/m", content=npz(a=[1], label=["text"]))
    assert problem(labelled, 422, "invalid_tensor")["field"] == "label"
    assert web.get("/v1/tensors").json() == {"tensors": []}


@pytest.fixture
def programs(tmp_path):
    (tmp_path / "model.GW").write_text(MODEL, "utf-16")
    safetensors.numpy.save_file(LAYER | {"step": np.ones(1)}, tmp_path / "model.SafeTensors")
    return tmp_path


def test_defaults_need_no_store(programs, start_server):
    with start_server("--programs", programs, "--max-store", 0).client() as web:
        assert web.get("/v1/programs").json()["programs"][0]["defaults"] == ["fc_weight", "_0_bias"]
        reply = web.post("/v1/programs/model/grad", json={"inputs": {"x": [1, -1]}})
        assert data(reply) == {"grad_x": [4, 6]}
        outputs = web.get("/v2/models/model.grad").json()["outputs"]
        assert [output["name"] for output in outputs] == ["grad_x"]
        misspelt = web.post(
            "/v1/programs/model/forward", content=npz(x=[1, 1], fc_wieght=np.eye(2))
        )
        assert "did you mean 'fc_weight'" in problem(misspelt, 422, "invalid_request")["detail"]


def test_what_is_sent_comes_before_a_bundle_and_that_before_defaults(programs):
    with gradwire.Local(programs=programs) as gw:
        model, x = gw.program(name="model").forward, [1, -1]
        gw.put_bundle("tuned", {"0.bias": [1, 1]})
        assert model(x=x)["out"] == 28
        assert model(x=x, bundle="tuned")["out"] == 0
        assert model(x=x, bundle="tuned", _0_bias=[2, 2])["out"] == 2
        model(x=x, outputs="_0_bias")["_0_bias"][:] = 0
        assert model(x=x)["out"] == 28


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("model.SafeTensors", b"\0" * 20, "model.SafeTensors: not a safetensors file"),
        ("model.gw", b"x", "differs only in case"),
        ("latin.gw", "x\n# caf\xe9".encode("latin-1"), "latin.gw: line 2 is not UTF-8"),
    ],
)
def test_a_bad_file_among_the_programs_is_named(programs, name, content, words):
    (programs / name).write_bytes(content)
    with pytest.raises(gradwire.RequestError, match=words):
        gradwire.Local(programs=programs)
