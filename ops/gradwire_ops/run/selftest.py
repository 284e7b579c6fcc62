"""A few calls that between them use every part of a backend, compared with the reference engine."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.program.parse import parse_program
from gradwire_ops.run.call import Call
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor import sparse
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.values import Input

_TOLERANCE = 1e-4


def failures_on(runtime: Runtime, device: str) -> list[str]:
    """A line for each check that either engine fails on `device`."""
    failures = []
    for name, call in _checks():
        wanted = _outputs(runtime, replace(call, device="cpu", engine="reference"))
        for engine in ("fused", "reference"):
            try:
                got = _outputs(runtime, replace(call, device=device, engine=engine))
            except Exception as error:  # Whatever is broken, the other checks still say something.
                gist = str(error).strip().partition("\n")[0]
                failures.append(f"{name}, {engine} engine: {type(error).__name__}: {gist}")
                continue
            if wrong := [key for key, want in wanted.items() if not _close(got[key], want)]:
                failures.append(f"{name}, {engine} engine: wrong {', '.join(wrong)}")
    return failures


def _checks() -> Iterator[tuple[str, Call]]:
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 300, 257), np.float32)
    entries = sparse.coo(x.shape, rng.integers(257, size=(2, 300)), y[:, 0].copy())
    tiny = np.full(5, np.finfo(np.float32).smallest_subnormal)

    def call(program: str, mode: str, **inputs: Input) -> Call:
        return Call(parse_program(program), mode, inputs)

    yield "elementwise", call("tanh(maximum(x, y))", "double-grad", x=x, y=y, grad_x_grad=y)
    yield "reductions", call("logsumexp(x, axis=0) * mean(x * x)", "jvp", x=x, tangent_x=y)
    yield "matrix products", call("sum(sin(x @ y.T / 16))", "grad", x=x, y=y)
    yield "sparse sums", call("cumsum(x @ y.T, axis=0)", "forward", x=entries, y=y)
    yield "denormals", call("x * 3", "forward", x=tiny)


def _outputs(runtime: Runtime, call: Call) -> dict[str, Array]:
    outputs = runtime.prepare(call).run(RunContext())
    return {name: np.asarray(tensor, np.float64) for name, tensor in outputs.items()}


def _close(got: Array, want: Array) -> bool:
    return bool(np.abs(got - want).max() <= _TOLERANCE * np.abs(want).max())
