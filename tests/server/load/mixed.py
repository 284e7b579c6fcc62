"""The soak: ever-new shapes and programs, bad bodies and disconnects, with every reply checked.

Values are small random integers, so every answer is exact and no other request has the same one.
"""

import io
import json
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgpack
import numpy as np

from tests.server.calls import ENDLESS, NEGATE, head, json_request, npy, wait_until_idle
from tests.server.load.driver import Connection, ResidentMemory
from tests.server.process import Server

CLIENTS = 8
# The second half of the run may not end more than this far above where it began.
MOST_GROWTH = 1.05


class Client:
    def __init__(self, server, number, seed):
        self.sent = Counter()
        self._server = server
        self._name = f"soak{number}"
        self._stored = None
        self._rng = np.random.default_rng([seed, number])
        self._connection = Connection(server.port)

    def run(self, requests):
        shares = {
            self.dense: 44,
            self.program: 14,
            self.compiled_program: 2,
            self.sparse: 8,
            self.large: 4,
            self.stored: 14,
            self.bad_body: 10,
            self.disconnect: 4,
        }
        kinds = [kind for kind, share in shares.items() for _ in range(share)]
        with closing(self._connection):
            for choice in self._rng.integers(len(kinds), size=requests):
                kinds[choice]()
                self.sent[kinds[choice].__name__] += 1

    def dense(self):
        rows, columns = self._rng.integers(1, 90, 2)
        x, y, g = self._values(rows, columns), self._values(columns), self._values(rows, columns)
        inputs = {"x": _pack(x), "y": _pack(y), "grad_out": _pack(g)}
        body = self._post("/v1/ops/multiply/grad", msgpack.packb({"inputs": inputs}))
        expected = {"grad_x": _pack(g * y), "grad_y": _pack((g * x).sum(0))}
        assert _without_signed_zeros(msgpack.unpackb(body)["outputs"]) == expected

    def program(self, engine="auto"):
        a, b, c = self._rng.integers(1, 10**4, 3)
        x = self._values(self._rng.integers(1, 50))
        text = f"sum({a} * x * x * x + where(x > 0, {b} * x * x, {c} * x))"
        request = {"program": text, "inputs": {"x": x.tolist()}, "engine": engine}
        expected = 3 * a * x * x + np.where(x > 0, 2 * b * x, c)
        assert self._json("/v1/eval/grad", request)["grad_x"]["data"] == expected.tolist()

    def compiled_program(self):
        self.program("fused")

    def sparse(self):
        shape, nnz = self._rng.integers(1, 200, 2), self._rng.integers(1, 100)
        indices, g = self._rng.integers(shape[:, None], size=(2, nnz)), self._values(shape[0])
        x = {"layout": "coo", "shape": shape.tolist(), "indices": indices.tolist()}
        inputs = {"x": {**x, "values": self._values(nnz).tolist()}, "grad_out": g.tolist()}
        outputs = self._json("/v1/ops/sum/grad?axis=1", {"inputs": inputs})
        assert outputs["grad_x"]["values"]["data"] == g[indices[0]].tolist()

    def large(self):
        x = self._large_array()
        assert np.array_equal(np.load(io.BytesIO(self._post(NEGATE, npy(x)))), -x)

    def stored(self):
        if self._stored is None or self._rng.random() < 0.2:
            self._stored = self._values(self._rng.integers(1, 20_000))
            path = f"/v1/tensors/{self._name}"
            assert self._connection.call("PUT", path, npy(self._stored))[0] == 200
            return
        step = int(self._rng.integers(100))
        request = {
            "program": "total = sum(w); next = w + step; return total, next",
            "inputs": {"w": {"ref": self._name}, "step": step},
            "outputs": ["total"],
            "store": {"next": self._name},
        }
        assert self._json("/v1/eval/forward", request)["total"]["data"] == [self._stored.sum()]
        self._stored = self._stored + step

    def bad_body(self):
        x = self._values(self._rng.integers(1, 20_000))
        whole = [npy(x), msgpack.packb({"inputs": {"x": _pack(x)}}), b'{"inputs": {"x": [1, 2]}}']
        body = whole[self._rng.integers(len(whole))]
        status, reply = self._connection.call("POST", NEGATE, body[: self._rng.integers(len(body))])
        assert (status, json.loads(reply)["status"]) in ((400, 400), (422, 422)), reply

    def disconnect(self):
        """In the upload, in the computing, or in the download."""
        moment = self._rng.choice(["upload", "compute", "download"], p=[0.45, 0.1, 0.45])
        with self._server.connect() as connection:
            if moment == "compute":
                connection.sendall(json_request("/v1/eval/forward", ENDLESS))
                time.sleep(self._rng.uniform(0, 0.03))
                return
            body = npy(self._large_array())
            request = head(NEGATE, len(body)) + body
            if moment == "upload":
                connection.sendall(request[: self._rng.integers(len(request))])
            else:
                connection.sendall(request)
                assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"

    def _values(self, *shape):
        return self._rng.integers(-99, 100, shape).astype(np.float64)

    def _large_array(self):
        count = int(2 ** self._rng.uniform(14, 21))
        return np.arange(count, dtype=np.int32) + np.int32(self._rng.integers(2**30))

    def _post(self, path, body):
        status, reply = self._connection.call("POST", path, body)
        assert status == 200, reply[:500]
        return reply

    def _json(self, path, request):
        return json.loads(self._post(path, json.dumps(request).encode()))["outputs"]


def _pack(array):
    return {"dtype": "float64", "shape": list(array.shape), "data": (array + 0.0).tobytes()}


def _without_signed_zeros(outputs):
    return {
        name: {**tensor, "data": (np.frombuffer(tensor["data"]) + 0.0).tobytes()}
        for name, tensor in outputs.items()
    }


def soak(server, requests, seed):
    """How many requests of each kind were sent, and samples of the server's memory."""
    clients = [Client(server, number, seed) for number in range(CLIENTS)]

    def progress():
        return sum(sum(list(client.sent.values())) for client in clients) / requests

    with ResidentMemory(server, 0.1, progress) as resident, ThreadPoolExecutor(CLIENTS) as threads:
        list(threads.map(lambda client: client.run(requests // CLIENTS), clients))
    with server.client() as http:
        wait_until_idle(http)
    assert not server.events("fault")
    return sum((client.sent for client in clients), Counter()), resident.samples


def report(requests, seed):
    started = time.monotonic()
    with Server("--max-memory", "1GiB") as server:
        sent, samples = soak(server, requests, seed)
    print(f"mixed: {sent.total()} requests in {time.monotonic() - started:.0f} s, none wrong")
    print("  " + ", ".join(f"{count} {kind}" for kind, count in sent.most_common()))
    tenths = [
        np.median([size for done, size in samples if tenth <= done * 10 <= tenth + 1])
        for tenth in range(10)
    ]
    print("  median resident MiB in each tenth:", *(f"{size:.0f}" for size in tenths))
    print(f"  last over fifth: {tenths[-1] / tenths[4]:.3f} (target: at most {MOST_GROWTH})")
    return tenths[-1] <= MOST_GROWTH * tenths[4]
