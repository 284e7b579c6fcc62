"""Clients that a parent has used, in forked children."""

import asyncio
import gc
import multiprocessing
import os
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgpack
import numpy as np
import pytest

import gradwire
from gradwire_ops.backends.cpu.codegen import jit
from gradwire_ops.backends.cuda.device import discovery
from gradwire_ops.program.text import syntax
from gradwire_ops.run import devices
from tests.cuda.emulator.driver import RecordingGpu

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here"),
    # Python 3.12 and JAX warn of any fork beside threads, which is the very thing tested.
    pytest.mark.filterwarnings(r"ignore:.*fork\(\)"),
]
PATIENCE = 60


def in_children(work, count=1):
    """What `work(number)` gives in each of `count` children that run at once."""
    context = multiprocessing.get_context("fork")
    pipes = [context.Pipe() for _ in range(count)]

    def report(number):
        try:
            pipes[number][1].send(work(number))
        except Exception as error:
            pipes[number][1].send(error)

    children = [context.Process(target=report, args=(number,)) for number in range(count)]
    try:
        for child in children:
            child.start()
        assert all(ours.poll(PATIENCE) for ours, _ in pipes), "a child hangs"
        results = [ours.recv() for ours, _ in pipes]
        for child in children:
            child.join(PATIENCE)
        assert [child.exitcode for child in children] == [0] * count
        return results
    finally:
        for child in children:
            child.kill()


def test_each_child_gets_its_own_answers(server):
    def negated(number):
        return [float(negative(x=100.0 * number + at)["out"]) for at in range(25)]

    with gradwire.Client(server.url, retries=0, timeout=10) as gw:
        negative = gw.op("negative").forward
        negative(x=1.0)
        wanted = [[-100.0 * number - at for at in range(25)] for number in range(4)]
        assert in_children(negated, 4) == wanted
        assert negated(1) == wanted[1]


class Telling(BaseHTTPRequestHandler):
    """Says in `meta` which connection a call came on, and with what cookie."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        if "slow" in self.path:
            self.server.asked.set()
            self.server.may_answer.wait(PATIENCE)
        meta = {"port": self.client_address[1], "cookie": self.headers["cookie"]}
        body = msgpack.packb({"report": {}, "meta": meta})
        self.send_response(200)
        if self.server.cookie:
            self.send_header("Set-Cookie", f"{self.server.cookie}; Path=/")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *message):
        pass


@pytest.fixture(params=["plain", "cookie", "tls", "proxy"])
def peer(request, use_proxy):
    with ThreadingHTTPServer(("127.0.0.1", 0), Telling) as server:
        server.cookie = "replica=7" if request.param == "cookie" else None
        server.asked, server.may_answer = threading.Event(), threading.Event()
        server.options = {"url": f"http://127.0.0.1:{server.server_port}", "retries": 0}
        if request.param == "proxy":
            use_proxy(server.options["url"])
        if request.param == "tls":
            pem = request.getfixturevalue("certificate")
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(pem)
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.options["url"] = f"https://127.0.0.1:{server.server_port}"
            server.options["verify"] = ssl.create_default_context(cafile=pem)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_a_child_leaves_the_parents_connections_alone(peer):
    def call(op="abs"):
        return gw.op(op).forward(x=1).meta

    def use_and_close(number):
        meta = call()
        gw.close()
        gc.collect()
        return meta

    with gradwire.Client(**peer.options) as gw, ThreadPoolExecutor() as threads:
        call()
        pending = threads.submit(call, "slow")
        assert peer.asked.wait(PATIENCE)
        idle = call()["port"]
        [child] = in_children(use_and_close)
        assert call()["port"] == idle
        peer.may_answer.set()
        assert child["port"] not in (idle, pending.result()["port"])
        assert child["cookie"] == peer.cookie


def test_an_async_client_works_in_the_childs_own_loop(peer):
    async def use_and_close():
        async with gw:
            return (await gw.op("abs").forward(x=1)).meta

    async def parent():
        before = (await gw.op("abs").forward(x=1)).meta
        [child] = in_children(lambda _: asyncio.run(use_and_close()))
        assert (await use_and_close())["port"] == before["port"] != child["port"]
        assert child["cookie"] == peer.cookie

    gw = gradwire.AsyncClient(**peer.options, timeout=10)
    asyncio.run(parent())


def test_a_closed_client_stays_closed():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        gw = gradwire.Client(f"127.0.0.1:{ours.getsockname()[1]}")
        gw.close()
        [error] = in_children(lambda _: gw.info())
    assert "has been closed" in str(error)


def test_local_has_its_own_threads_name_and_store():
    def work(number):
        result = gw.program("sum(w * k)").forward(w=w, k=number, engine="fused", device="cpu")
        gw.delete(w)
        helped = any(thread.name.startswith("gradwire-kernel") for thread in threading.enumerate())
        return float(result["out"]), helped, result.meta["instance"], result.meta["request_id"]

    with gradwire.Local(threads=2) as gw:
        w = gw.put("w", np.ones(2**21))
        gw.program("sum(w * k)").forward(w=w, k=1, engine="fused", device="cpu")
        sums, helped, instances, ids = zip(*in_children(work, 2), work(2), strict=True)
    assert sums == (0, 2**21, 2**22)
    assert all(helped)
    assert len(set(instances)) == len(set(ids)) == 3


@contextmanager
def caught_at_a_fork(hold):
    """Runs `hold(pause)` on a thread. `pause` returns only once a fork has begun."""
    paused, forking = threading.Event(), threading.Event()
    os.register_at_fork(before=forking.set)

    def pause():
        paused.set()
        forking.wait(PATIENCE)
        # A fork that does not wait for this thread happens meanwhile.
        threading.Event().wait(0.05)

    with ThreadPoolExecutor() as threads:
        holding = threads.submit(hold, pause)
        assert paused.wait(PATIENCE)
        yield
        holding.result()


def test_a_fork_waits_for_a_call_that_holds_a_lock(local, monkeypatch):
    def hold(pause):
        parse = syntax.ast.parse
        with monkeypatch.context() as patch:
            patch.setattr(syntax.ast, "parse", lambda text: pause() or parse(text))
            local.program("x + 4101").forward(x=1)

    def work(number):
        return [
            float(gw.program("x + 4102").forward(x=1)["out"]) for gw in (local, gradwire.Local())
        ]

    with caught_at_a_fork(hold):
        assert in_children(work) == [[4103, 4103]]


def test_a_fork_waits_for_a_kernel_to_be_freed(local):
    def hold(pause):
        with llvm.ffi.lib._lock:
            pause()

    llvm = jit._llvm()
    with caught_at_a_fork(hold):
        [result] = in_children(lambda _: local.program("x * 4103").forward(x=[1], engine="fused"))
    assert result["out"].tolist() == [4103]


def test_a_child_is_refused_its_parents_gpu(monkeypatch):
    def work(number):
        errors = []
        for use in (
            lambda: gw.get("w"),
            lambda: f.forward(x=w),
            lambda: f.forward(x=x, device="gpu"),
        ):
            with pytest.raises(gradwire.RequestError) as caught:
                use()
            errors.append((caught.value.code, "'spawn'" in caught.value.detail))
        return errors, f.forward(x=x).meta["device"], len(gw.info()["devices"]), gw.close()

    monkeypatch.setattr(devices, "find_gpus", lambda: [RecordingGpu()])
    with gradwire.Local(threads=2) as gw:
        f, x = gw.program("x @ x"), np.ones((1024, 1024), "float32")
        w = gw.put("w", np.ones((2, 2)), device="gpu")
        assert f.forward(x=x, dry_run=True).meta["device"] == "gpu:0"
        assert in_children(work) == [([("device_unavailable", True)] * 3, "cpu", 1, None)]


def test_a_new_local_does_not_start_cuda_again(monkeypatch):
    monkeypatch.setattr(discovery, "_STARTED_IN", {discovery.this_process()})
    [error] = in_children(lambda _: gradwire.Local().op("abs").forward(x=1, device="gpu"))
    assert (error.code, "'spawn'" in error.detail) == ("device_unavailable", True)
