"""Versions, and writes on the condition of one."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import gradwire
from gradwire import ConflictError, Ref
from gradwire_ops.run.job import Job
from tests.server.calls import data, problem
from tests.store.counting import count_up

# `Ref("w", float32, (2,))`, as 0.1.0 pickled it.
OLD_PICKLE = b"cgradwire.client.values\nRef\n)\x81(Vw\ncnumpy\ndtype\n(Vf4\ntR(I2\ntlb."


def test_a_version_is_never_reused(gw):
    seen = [gw.put("w", 1).version, gw.put("w", 1).version]
    gw.delete("w")
    seen.append(gw.put("w", 1).version)
    seen.append(gw.program("w").forward(w=Ref("w"), store={"out": "w"})["out"].version)
    assert len(set(seen)) == 4
    assert gw.ref("w").version == gw.tensors()[0]["version"] == seen[-1]


def test_refs_to_one_name_are_equal_and_pickle():
    ref = Ref("w", if_version="a")
    assert {ref, Ref("w", version="b")} == {Ref("w")}
    assert pickle.loads(pickle.dumps(ref)).if_version == "a"
    old = pickle.loads(OLD_PICKLE)
    assert (old.name, old.dtype, old.shape, old.version, old.if_version) == (
        "w",
        "f4",
        (2,),
        None,
        None,
    )


def test_a_stale_input_fails_the_whole_request(gw):
    stale = gw.put("a", 1)
    gw.put("a", 2)
    both = gw.program("p = a + 1; q = a + 2; return p, q").forward
    for name in "a", "absent":
        with pytest.raises(ConflictError, match=name) as refusal:
            both(a=Ref(name, if_version=stale.version), store={"p": "a", "q": "b"})
        error = refusal.value
        assert (error.code, error.status, error.field) == ("conflict", 409, "inputs.a")
    assert [(x["name"], gw.get(x["name"])) for x in gw.tensors()] == [("a", 2)]
    assert both(a=stale)["p"] == 3  # A ref's own version sets no condition.


@pytest.mark.parametrize("store", [{"out": "b"}, {}])
def test_the_version_must_still_be_current_at_the_end(monkeypatch, store):
    def overtaken(job, context):
        gw.put("a", 5)
        return run(job, context)

    run = Job.run
    monkeypatch.setattr(Job, "run", overtaken)
    with gradwire.Local() as gw:
        with pytest.raises(ConflictError):
            gw.program("a + 1").forward(a=Ref("a", if_version=gw.put("a", 1).version), store=store)
        assert [x["name"] for x in gw.tensors()] == ["a"]


def test_put_get_and_delete_take_conditions(gw):
    first = Ref("w", if_version=gw.put("w", 1, if_absent=True).version)
    assert gw.get(first) == 1
    second = Ref("w", if_version=gw.put(first, 2).version)
    for refused in (
        lambda: gw.put("w", 3, if_absent=True),
        lambda: gw.put(first, 3),
        lambda: gw.get(first),
        lambda: gw.delete(first),
    ):
        with pytest.raises(ConflictError) as refusal:
            refused()
        assert (refusal.value.code, refusal.value.status) == ("conflict", 412)
    assert gw.get("w") == 2
    gw.delete(second)
    with pytest.raises(gradwire.NotFoundError):
        gw.ref("w")


def test_a_condition_that_would_not_hold_is_refused(gw):
    with pytest.raises(gradwire.RequestError, match="only for inputs"):
        gw.program("x").forward(x=1, store={"out": Ref("w", if_version="a")})
    with pytest.raises(gradwire.RequestError, match="if_version"):
        gw.put(Ref("w", if_version='a"\r\nb: c'), 1)


def test_conditional_updates_lose_nothing(gw):
    gw.put("n", 0)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: count_up(gw, "n", 50), range(2)))
    assert gw.get("n") == 100


def test_the_headers_of_http(web):
    def put(**headers):
        return web.put(
            "/v1/tensors/w", json=[1], headers={k.replace("_", "-"): x for k, x in headers.items()}
        )

    problem(put(if_match="*"), 412, "conflict")
    reply = put(if_none_match="*")
    tag = reply.headers["etag"]
    assert tag == f'"{reply.json()["version"]}"' == web.head("/v1/tensors/w").headers["etag"]
    for refused in (
        {"if_none_match": "*"},
        {"if_none_match": f"W/{tag}"},
        {"if_match": f"W/{tag}"},
        {"if_match": ""},
    ):
        problem(put(**refused), 412, "conflict")
    tag = put(if_match=f'"other", {tag}').headers["etag"]
    assert put(if_match=tag.strip('"')).is_success
    problem(web.delete("/v1/tensors/w", headers={"if-match": tag}), 412, "conflict")
    assert web.delete("/v1/tensors/w", headers={"if-match": "*"}).status_code == 204


def test_a_reply_is_a_valid_input_however_old(web):
    def negate(x):
        return web.post("/v1/ops/negative/forward", json={"inputs": {"x": x}})

    old = web.put("/v1/tensors/w", json=[1]).json()
    new = web.put("/v1/tensors/w", json=[2]).json()
    assert data(negate(old)) == data(negate(old | {"if_version": new["version"]})) == {"out": [-2]}
    problem(negate({"ref": "w", "if_version": "*"}), 409, "conflict")
    problem(negate({"ref": "w", "if_version": None}), 422, "invalid_tensor")


def test_a_dtype_for_a_bare_list(web):
    assert web.put("/v1/tensors/i?dtype=int32", json=[2, 0]).json()["dtype"] == "int32"
    asked = {"program": "x[i]", "inputs": {"x": [5, 6, 7], "i": {"ref": "i"}}}
    assert data(web.post("/v1/eval/forward", json=asked)) == {"out": [7, 5]}
    problem(web.put("/v1/tensors/i?dtype=int32", json=[0.5]), 422, "invalid_tensor")
    problem(web.put("/v1/tensors/i?dtype=int8", json=[128]), 422, "invalid_tensor")
    problem(web.put("/v1/tensors/i?dtype=whole", json=[1]), 422, "invalid_request")
    typed = {"dtype": "float32", "data": [1]}
    problem(web.put("/v1/tensors/i?dtype=int32", json=typed), 422, "invalid_request")
    assert web.get("/v1/tensors/i").json()["data"] == [2, 0]
