"""Mutation fuzzing: whatever the bytes, a decoder answers or refuses. `scripts/fuzz` runs it."""

import argparse
import gzip
import io
import random
import warnings
import zipfile
from collections import Counter

import msgpack
import msgpack_numpy
import numpy as np
import safetensors.numpy
import scipy.sparse

from gradwire import wire
from gradwire.core.errors import PROBLEMS
from gradwire.core.request import Reply
from gradwire.wire.inference import requests
from gradwire.wire.storable import bundle_with_data, with_data
from gradwire_ops.errors import OverBudgetError, RefusalError
from gradwire_ops.program.parse import parse_program
from gradwire_ops.run.call import Call
from gradwire_ops.run.signature import signature_of
from gradwire_ops.run.trace import trace
from gradwire_ops.tensor.dtypes import INT64
from gradwire_ops.tensor.sparse import coo
from gradwire_ops.tensor.values import spec_of
from tests.wire.helpers import (
    OP,
    as_json,
    as_msgpack,
    decode,
    form,
    joined,
    npy,
    npz,
    saved,
    sparse_npz,
)

X = np.arange(8, dtype="f4").reshape(2, 4)
DOCUMENT = {
    "inputs": {
        "a": {"dtype": "int8", "shape": [2, 2], "data": [[1, 2], [3, 4]]},
        "b": {"dtype": "complex64", "data": [[1.5, "NaN"]]},
        "c": {"layout": "coo", "shape": [2, 2], "indices": [[0], [1]], "values": [1.0]},
        "d": {
            "layout": "csr",
            "shape": [1, 1, 2],
            "crow_indices": [[0, 1]],
            "col_indices": [[1]],
            "values": {"dtype": "bfloat16", "shape": [1, 1]},
        },
        "e": [[True], [False]],
        "f": {"ref": "w"},
        "g": -2.5,
    },
    "attrs": {"axis": [0, 1]},
    "program": "a + b",
    "outputs": ["out"],
    "store": {"out": "w"},
    "rtol": 0.5,
}
BINARY = {"x": {"dtype": "float32", "shape": [2, 4], "data": X.tobytes()}, "y": npy(X), "z": X}
BASE64 = {"inputs": {"x": {"dtype": "f4", "shape": [], "data_base64": "AACAPw=="}}}
INFERENCE = {
    "id": "a",
    "parameters": {"axis": "0,1", "engine": "fused", "binary_data_output": True},
    "inputs": [
        {"name": "a", "datatype": "FP32", "shape": [2, 4], "parameters": {"binary_data_size": 32}},
        {"name": "s.shape", "datatype": "INT64", "shape": [1], "data": [2]},
        {"name": "s.indices", "datatype": "INT32", "shape": [1, 1], "data": [[1]]},
        {"name": "s.values", "datatype": "BF16", "shape": [1], "data": ["NaN"]},
    ],
    "outputs": [{"name": "s.values", "parameters": {"binary_data": False}}, {"name": "a"}],
}
PROGRAM = b"""h = tanh(x @ w[..., 1:-1, None].T + 1e-3)  # A comment.
g = grad(sum(where((h > 0) & ~m, h ** 2, -inf), axis=(0, 1)), x); n = x.shape[0]
return g, h"""
CONTROL = b"""def f(a, b=2):
    rows = [a * j for j in range(3) if j]
    for i, (p, q) in enumerate(zip(x, reversed(x))):
        if p > 0 and not i // 2: continue
        elif q < 0: break
        a[i:i + 1] += p; rows.append(a)
    return stack(rows) if b else a
vmap(lambda v: f(v, b=0), in_axes=1)(x[:, None])"""
QUERY = b'axis=0,1&keepdims=1&outputs=a,b&store=a:w&rtol=1e-3&expect={"a":[1]}&void=bfloat16'
TOKENS = [
    *b'[ ] { } , : " \\ - 0 ( ) . e NaN null true 1e999 \\ud800 99999999999999999999'.split(),
    *(b"\0", b"\r\n", b"\xff" * 4, b"\xff" * 8, b"\xc1", b"\x90", b"\x80", b"\xdd", b"\xd6\xff"),
]
VALUES = [None, True, -1, 0, 2**63, 1.5, "", "NaN", "coo", "bool", [], [[]], [0], [2**62, 0], {}]
ARRAYS = [
    np.array(v, t) for v in (0, [], [[]], [0, 1], [3, 127], [[0]]) for t in ("i1", "u8", "f2")
]
ARRAYS += [np.array(extreme) for extreme in ([2**63 - 1] * 2, [-(2**63)], [0, 0], [-1, 2])]


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(data) + 1)
        other = rng.randrange(len(data) + 1)
        piece = rng.choice([rng.randbytes(1), rng.choice(TOKENS), data[other : other + 12], b""])
        data[at : at + rng.choice([len(piece), len(piece), 0, 1, 5])] = piece
    return bytes(data if rng.random() > 0.05 else data[: rng.randrange(len(data) + 1)])


def mutate_tree(rng, node):
    """Stays well formed, and so reaches the checks that lie behind the syntax."""
    if not isinstance(node, dict | list) or not node or rng.random() < 0.15:
        return rng.choice(VALUES)
    node = node.copy()
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = mutate_tree(rng, node[key])
    return node


def mutate_members(rng, file):
    """Keeps the checksums right, and so reaches the checks that lie behind them."""
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for name in rng.sample(list(members), rng.choice([1, 1, 2])):
        members[name] = rng.choice([mutate_bytes(rng, members[name]), npy(rng.choice(ARRAYS))])
    mutated = io.BytesIO()
    with zipfile.ZipFile(mutated, "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return mutated.getvalue()


def reserve(nbytes):
    if nbytes > 1 << 26:
        raise OverBudgetError("too much for a fuzz case")


def request(content_type=None):
    return lambda data: decode(data, content_type, reserve=reserve)


def query(data):
    pairs = [pair.partition("=")[::2] for pair in data.decode(errors="surrogateescape").split("&")]
    wire.decode_request(memoryview(b"{}"), None, pairs, OP)


def infer(text):
    """`text` is the JSON, and X's bytes follow it."""
    body = memoryview(text + X.tobytes())
    requests.decode_request(body, str(len(text)), OP, reserve=reserve)


def traced(text):
    program = parse_program(text.decode(errors="surrogateescape"))
    trace(signature_of(Call(program, "grad", {"x": X[0]})))


def targets():
    """name: (the decoder, a function that makes an input for it)."""

    def bytes_of(*seeds):
        return lambda rng: mutate_bytes(rng, rng.choice(seeds))

    def pack_numpy(document):
        return msgpack.packb(document, default=msgpack_numpy.encode)

    matrix = scipy.sparse.csr_array(X)
    matrices = [sparse_npz(matrix.asformat(f), False) for f in ("csr", "coo", "csc", "bsr", "dia")]
    matrices.append(npz(**{"x.shape": [2], "x.indices": [[1]], "x.values": [1.0]}))
    binary = msgpack.unpackb(pack_numpy({"inputs": BINARY}))
    parts, form_type = form({"x": npy(X), "y": b"[1]", "spec": b'{"rtol": 1}'})
    boundary = form_type.partition("=")[2]  # httpx picks it at random.
    parts, form_type = parts.replace(boundary.encode(), b"xyz"), form_type.replace(boundary, "xyz")
    outputs = {"x": X, "s": coo((2,), np.array([[1]]), np.ones(1))}
    return {
        "JSON": (request(), bytes_of(as_json(DOCUMENT), as_json(BASE64))),
        "JSON tree": (request(), lambda rng: as_json(mutate_tree(rng, DOCUMENT))),
        "msgpack": (request(), bytes_of(as_msgpack(DOCUMENT), as_msgpack(binary))),
        "msgpack tree": (
            request(),
            lambda rng: as_msgpack(mutate_tree(rng, rng.choice([DOCUMENT, binary]))),
        ),
        "npy": (request("application/x-npy"), bytes_of(npy(X), npy(X.T.astype(">i2")))),
        "npz": (request("application/x-npz"), bytes_of(npz(x=X), saved(np.savez_compressed, x=X))),
        "npz members": (request(), lambda rng: mutate_members(rng, rng.choice(matrices))),
        "safetensors": (request(), bytes_of(safetensors.numpy.save({"x": X, "y": X > 1}))),
        "multipart": (request(form_type), bytes_of(parts)),
        "content type": (
            lambda data: request(data.decode("latin-1"))(parts),
            bytes_of(form_type.encode()),
        ),
        "accept": (
            lambda data: wire.negotiate(
                data.decode("latin-1"), wire.Encoding.NPY, {"x": spec_of(X)}
            ),
            bytes_of(b"application/json;q=0.5, */*;q=0.1"),
        ),
        "inference": (infer, bytes_of(as_json(INFERENCE))),
        "inference tree": (infer, lambda rng: as_json(mutate_tree(rng, INFERENCE))),
        "query": (query, bytes_of(QUERY)),
        "tensor": (
            lambda data: with_data(wire.decode_tensor(memoryview(data), None)),
            bytes_of(*map(as_json, DOCUMENT["inputs"].values()), as_msgpack(X.tolist()), parts),
        ),
        "bundle": (
            lambda data: bundle_with_data(wire.decode_bundle(memoryview(data), None), INT64),
            bytes_of(as_json(DOCUMENT["inputs"]), as_json({"a": [1, 2], "b": 3}), npz(x=X), parts),
        ),
        "gzip": (
            lambda data: wire.inflate(memoryview(data), "gzip", 1000),
            bytes_of(gzip.compress(PROGRAM, mtime=0)),
        ),
        "reply": (
            lambda data: wire.decode_reply(memoryview(data)),
            bytes_of(joined(wire.encode_reply(Reply(outputs, {}), wire.Encoding.MSGPACK))),
        ),
        "program": (
            lambda data: parse_program(data.decode(errors="surrogateescape")),
            bytes_of(PROGRAM, CONTROL),
        ),
        "traced program": (traced, bytes_of(CONTROL)),
    }


def fuzz(target, seed, runs):
    """How many inputs met each outcome. Anything but a well-made refusal is raised."""
    decode, make = target
    rng = random.Random(seed)
    outcomes = Counter()
    for _ in range(runs):
        data = make(rng)
        try:
            decode(data)
            outcomes["accepted"] += 1
        except RefusalError as error:
            outcomes[error.code] += 1
            if PROBLEMS[error.code][0] >= 500 or not 0 < len(error.detail.encode()) < 2000:
                raise
        except Exception as error:
            error.add_note(f"The input was {data!r}")
            raise
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000, help="inputs for each decoder")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    options = parser.parse_args()
    warnings.simplefilter("error")
    print("seed", options.seed)
    for name, target in targets().items():
        print(f"{name:14}", dict(fuzz(target, options.seed, options.runs)), flush=True)


if __name__ == "__main__":
    main()
