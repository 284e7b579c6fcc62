"""The interface that Client and Local share."""

import asyncio
import gc
import pickle
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import gradwire

MATRIX = np.array([[1.0, 0, 2], [0, 0, 3]])


def test_the_four_modes(gw):
    cube = gw.program("x ** 3")
    assert cube.forward(x=[1, 2])["out"].tolist() == [1, 8]
    assert cube.grad(x=[1, 2], grad_out=[1, 10])["grad_x"].tolist() == [3, 120]
    assert cube.double_grad(x=[1, 2], grad_x_grad=[1, 1])["grad_x"].tolist() == [6, 12]
    assert cube.jvp(x=[1, 2], tangent_x=[0, 1])["tangent_out"].tolist() == [0, 12]


def test_attributes_outputs_and_meta(gw):
    result = gw.op("maximum", ties="x").grad(x=[1, 2], y=[1, 3], outputs=("grad_y", "out"))
    assert [(name, value.tolist()) for name, value in result.items()] == [
        ("grad_y", [0, 1]),
        ("out", [1, 3]),
    ]
    assert (result.meta["op"], result.meta["mode"], result.report) == ("maximum", "grad", None)
    with pytest.raises(KeyError, match="grad_y"):
        result["grad_x"]


def test_numpy_objects_work_as_options(gw):
    total = gw.op("sum", axis=(np.int64(0),), keepdims=np.True_, dtype=np.float32)
    assert_array_equal(total.forward(x=MATRIX)["out"], np.float32([[1, 0, 5]]), strict=True)
    gradient = gw.op("negative").grad(x=np.arange(2), cast=np.float16)["grad_x"]
    assert_array_equal(gradient, np.float16([-1, -1]), strict=True)


def test_a_mapping_holds_inputs_named_like_options(gw):
    result = gw.program("device * outputs + self").forward({"device": 2, "outputs": 3, "self": 1})
    assert result["out"] == 7
    with pytest.raises(TypeError, match="both"):
        gw.op("negative").forward({"x": 1}, x=2)
    with pytest.raises(TypeError, match="by name"):
        gw.op("negative").forward(MATRIX)


@pytest.mark.parametrize(
    ("given", "want"),
    [
        (MATRIX.T, MATRIX.T),
        (MATRIX[:, ::-2], MATRIX[:, ::-2]),
        (MATRIX.astype(">f4"), MATRIX.astype("f4")),
        (MATRIX.astype(ml_dtypes.bfloat16), MATRIX.astype(ml_dtypes.bfloat16)),
        (np.broadcast_to(np.int8(3), (2, 2)), np.full((2, 2), 3, "i1")),
        (np.float32(2), np.array(2, "f4")),
        ([[1, 2]], np.array([[1.0, 2.0]])),
        ((2**63, 0.5), np.array([2.0**63, 0.5])),
        ([np.ones(2, "f4")], np.ones((1, 2), "f4")),
        ([], np.empty(0)),
        (2**70, np.array(2.0**70)),
        (1j, np.array(1j)),
    ],
)
def test_dense_inputs(gw, given, want):
    assert_array_equal(gw.op("negative").forward(x=given)["out"], -want, strict=True)


def test_a_python_number_takes_the_precision_that_it_meets(gw):
    assert gw.op("add").forward(x=np.ones(1, "f4"), y=0.1)["out"].dtype == np.float32
    assert gw.op("add").forward(x=np.ones(1, "f4"), y=np.float64(0.1))["out"].dtype == np.float64


def test_lists_serve_as_indices_and_conditions_and_none_is_absent(gw):
    assert gw.op("take", axis=0).forward(x=[5, 6], indices=[1, 1.0])["out"].tolist() == [6, 6]
    assert gw.program("x[i]").forward(x=[5, 6], i=[0])["out"].tolist() == [5]
    assert gw.op("where").forward(condition=[True, False], x=1, y=2)["out"].tolist() == [1, 2]
    assert gw.op("clip").forward(x=[-5, 5], min=None, max=1)["out"].tolist() == [-5, 1]


@pytest.mark.parametrize("size", [3, 300_000])
def test_outputs_are_writable_and_share_no_memory(gw, size):
    x = np.ones(size)
    result = gw.op("add").grad(x=x, y=x, grad_out=x)
    result["grad_x"][:] = 2
    assert (result["grad_y"] == 1).all()
    assert (x == 1).all()
    assert result["grad_y"].flags.aligned


def test_a_reply_buffer_is_used_again_only_when_nothing_views_it(server):
    def address(array):
        return array.ctypes.data

    with gradwire.Client(server.url) as gw:
        add = gw.op("add").forward
        x = np.zeros(200_000)
        kept = add(x=x, y=1)["out"][::1000]
        dropped = address(add(x=x, y=2)["out"])
        assert address(add(x=x, y=3)["out"]) == dropped != address(kept)
        assert (kept == 1).all()


@pytest.mark.parametrize("kind", ["csr_array", "csr_matrix", "coo_array", "csc_array", "lil_array"])
def test_scipy_in_and_out(gw, kind):
    x = getattr(scipy.sparse, kind)(MATRIX)
    gradient = gw.op("sum", axis=0).grad(x=x, grad_out=[10, 20, 30])["grad_x"]
    assert (gradient.layout, gradient.nnz) == ("csr" if "csr" in kind else "coo", 3)
    assert gradient.to_dense().tolist() == [[10, 0, 30], [0, 0, 30]]
    assert gradient.to_scipy().toarray().tolist() == [[10, 0, 30], [0, 0, 30]]
    assert gradient.values.flags.writeable
    assert gw.op("sum").forward(x=gradient)["out"] == 70


@pytest.mark.parametrize(
    ("array", "want"),
    [
        (lambda s: s.coo((2, 2), [[1, 1]], [[1.0, 2], [3, 4]]), [[0, 0], [4, 6]]),
        (
            lambda s: s.csr((2, 1, 2), [0, 0, 0, 2], [1, 1], np.float16([1, 2])),
            [[[0, 0]], [[0, 3]]],
        ),
        (lambda s: s.coo((2,), [[]], []), [0, 0]),
    ],
    ids=["hybrid", "batched", "empty"],
)
def test_sparse_arrays_that_scipy_has_no_format_for(array, want):
    array = array(gradwire.SparseArray)
    assert_array_equal(array.to_dense(), np.array(want, array.dtype), strict=True)
    assert array.to_scipy().toarray().tolist() == want


def test_edited_indices_are_checked_again(gw):
    x = gradwire.SparseArray.coo((2,), [[1]], [5.0])
    assert gw.op("sum").forward(x=x)["out"] == 5
    x.indices[0, 0] = -1
    for use in (lambda: gw.op("sum").forward(x=x), x.to_dense, x.to_scipy):
        with pytest.raises(gradwire.RequestError, match="outside axis 0"):
            use()


def test_specs_in_and_out(gw):
    spec = gradwire.Spec("float32", (2,))
    assert gw.op("add").forward(x=np.ones(2, "f4"), y=1, dry_run=True)["out"] == spec
    assert gw.op("add").grad(x=spec, y=spec, grad_out=[1, 2])["grad_y"].tolist() == [1, 2]


def test_the_store(gw):
    weights = np.array([1.0, 2.0])
    ref = gw.put("client.w", weights, ttl=600)
    weights[:] = 0
    assert (ref, ref.dtype, ref.shape) == (gradwire.Ref("client.w"), np.float64, (2,))
    gw.get(ref)[:] = 0
    assert gw.program("w * 2").forward(w=ref, store={"out": ref})["out"] == ref
    assert gw.get("client.w").tolist() == [2, 4]
    assert "client.w" in [entry["name"] for entry in gw.tensors()]
    gw.put(ref, scipy.sparse.csr_array(MATRIX))
    assert_array_equal(gw.get(ref).to_dense(), MATRIX)
    gw.delete(ref)
    with pytest.raises(gradwire.NotFoundError) as caught:
        gw.get(ref)
    assert caught.value.code == "unknown_tensor"


@pytest.mark.parametrize(
    ("call", "kind", "code", "field"),
    [
        (lambda gw: gw.op("maximun").forward(x=1), "NotFoundError", "unknown_op", None),
        (lambda gw: gw.op("..").forward(x=1), "NotFoundError", "unknown_op", None),
        (lambda gw: gw.op("abs").mode("hess")(x=1), "NotFoundError", "unknown_mode", None),
        (lambda gw: gw.program(name="none").forward(), "NotFoundError", "unknown_program", None),
        (lambda gw: gw.program("x +").forward(x=1), "RequestError", "invalid_program", "program"),
        (
            lambda gw: gw.op("abs").forward(x=[[1], []]),
            "RequestError",
            "invalid_tensor",
            "inputs.x",
        ),
        (lambda gw: gw.op("abs").forward(x=["a"]), "RequestError", "invalid_tensor", "inputs.x"),
        (lambda gw: gw.op("abs").forward(x="w"), "RequestError", "invalid_tensor", "inputs.x"),
        (
            lambda gw: gw.op("abs").forward(x=np.ma.array([1], mask=[1])),
            "RequestError",
            "invalid_tensor",
            "inputs.x",
        ),
        (
            lambda gw: gw.op("abs").forward(x=1, device=0),
            "RequestError",
            "invalid_request",
            "device",
        ),
        (
            lambda gw: gw.op("sum", axis={0}).forward(x=1),
            "RequestError",
            "invalid_request",
            "attrs.axis",
        ),
        (lambda gw: gw.put("../info", 1), "RequestError", "invalid_request", None),
        (
            lambda gw: gw.program("exp(x + arange(2**40))").forward(x=1),
            "LimitError",
            "over_budget",
            None,
        ),
    ],
)
def test_errors(gw, call, kind, code, field):
    with pytest.raises(gradwire.Error) as caught:
        call(gw)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), error.code) == (getattr(gradwire, kind), code)
    assert field in (None, error.field)
    assert error.detail in str(error)


def test_listings_agree(remote, local):
    assert local.ops() == remote.ops()
    assert local.info()["version"] == remote.info()["version"] == gradwire.__version__
    assert "maximum" in [op["name"] for op in local.ops()]


def test_named_programs(tmp_path):
    (tmp_path / "twice.gw").write_text("2 * x")
    with gradwire.Local(programs=tmp_path) as gw:
        assert [program["name"] for program in gw.programs()] == ["twice"]
        assert gw.program(name="twice").forward(x=4)["out"] == 8


def test_threads_share_a_client(gw):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: gw.op("negative").forward(x=n)["out"], range(20))
        assert list(results) == [-n for n in range(20)]


def test_an_input_is_let_go_as_soon_as_its_call_returns(remote):
    x = np.ones(200_000)
    alive = weakref.ref(x)
    gc.disable()  # httpx's responses are in cycles, and those must not hold a tensor.
    try:
        remote.op("negative").forward(x=x)
        del x
        assert alive() is None
    finally:
        gc.enable()


def test_the_async_client(server):
    async def use():
        async with gradwire.AsyncClient(server.url) as gw:
            large = np.arange(200_000.0)
            ref = await gw.put("client.async", large)
            product = gw.op("multiply")
            results = await asyncio.gather(*(product.grad(x=large, y=n) for n in range(3)))
            assert [set(result["grad_x"]) for result in results] == [{0}, {1}, {2}]
            assert_array_equal(await gw.get(ref), large)
            await gw.delete(ref)
            with pytest.raises(gradwire.NotFoundError):
                await product.forward(x=ref, y=1)

    asyncio.run(use())


@pytest.mark.slow
def test_a_refusal_arrives_even_while_a_large_upload_is_under_way(start_server):
    url = start_server("--api-key", "secret", "--max-body", "1MiB").url
    for key, kind in (("wrong", gradwire.AccessError), ("secret", gradwire.LimitError)):
        with gradwire.Client(url, api_key=key) as gw, pytest.raises(kind):
            gw.put("large", np.zeros(4_000_000))


def test_progress_runs_to_the_total_both_ways(server):
    calls = []
    with gradwire.Client(server.url, progress=lambda *call: calls.append(call)) as gw:
        gw.op("negative").forward(x=np.ones(200_000))
    for direction in ("upload", "download"):
        *earlier, (done, total) = [call[1:] for call in calls if call[0] == direction]
        assert earlier == sorted(earlier) != []
        assert done == total > 1_600_000


def test_a_broadcast_array_too_large_to_send_is_refused(gw):
    with pytest.raises(gradwire.Error, match="too large for a dense tensor") as caught:
        gw.op("negative").forward(x=np.broadcast_to(np.int8(0), (2**62,)))
    assert caught.value.code == "invalid_tensor"


def test_a_program_takes_constants_as_keywords_or_attrs(gw):
    source = "for _ in range(steps):\n  x = x * name\n+x"
    for function in (
        gw.program(source, steps=3, attrs={"name": 2}),
        gw.program(source, attrs={"steps": np.int64(3), "name": 2}),
    ):
        assert function.grad(x=[1.0])["grad_x"].tolist() == [8]
    with pytest.raises(TypeError, match="'steps' is both"):
        gw.program(source, steps=3, attrs={"steps": 4})


def test_ctrl_c_ends_a_long_loop_in_process(local):
    endless = local.program("for i in range(10**10):\n  x = sin(x) + 1\n+x")
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.alarm(1)
        with pytest.raises(KeyboardInterrupt):
            endless.forward(x=0.5)
    finally:
        signal.signal(signal.SIGALRM, previous)
