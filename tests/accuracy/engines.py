"""Runs programs in this process on each way that the CPU computes."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cpu.codegen.jit import host_target
from gradwire_ops.backends.cpu.engine import CpuEngine
from gradwire_ops.program.parse import parse_program
from gradwire_ops.run.call import Call
from gradwire_ops.run.runtime import Runtime

ENGINES = ("reference", "fused")
# Kernels as other processors get them: libm lane by lane (Arm, macOS), and AVX2's libmvec.
OTHER_TARGETS = ("scalar", "narrow")
FLOATS = ("float32", "float64")

on_every_route = pytest.mark.parametrize(
    "engine", [*ENGINES, *(pytest.param(name, marks=pytest.mark.slow) for name in OTHER_TARGETS)]
)


@cache
def _runtime(engine):
    runtime = Runtime(threads=2)
    if engine in OTHER_TARGETS:
        host = host_target()
        isa = "d" if engine == "narrow" and host.vector_isa else None
        engines = runtime._devices.engines
        workers = engines["cpu", "fused"].workers
        engines["cpu", "fused"] = CpuEngine(workers, replace(host, lanes=8, vector_isa=isa))
    return runtime


def run(engine, source, mode, inputs, outputs=None):
    named = "reference" if engine == "reference" else "fused"
    call = Call(parse_program(source), mode, inputs, outputs=outputs, device="cpu", engine=named)
    return _runtime(engine).prepare(call).run(RunContext())


def derivatives(engine, source, inputs, every_mode=True):
    """Yields (the inputs differentiated by, the route taken, the result) for an elementwise f.

    `grad_out_grad` is the same graph as a tangent, so two modes cover both directions.
    """
    ones = np.ones_like(inputs["x"])
    first = run(engine, source, "grad", inputs, ["out", *(f"grad_{x}" for x in inputs)])
    yield "", "grad", first["out"]
    if every_mode:
        yield "", "forward", run(engine, source, "forward", inputs)["out"]
    for x in inputs:
        yield x, "grad", first[f"grad_{x}"]
        second = run(engine, source, "double-grad", inputs | {f"grad_{x}_grad": ones})
        yield x, "double-grad", second["grad_out_grad"]
        for y in inputs:
            yield "".join(sorted(x + y)), f"double-grad along {x}", second[f"grad_{y}"]
        if not every_mode:
            continue
        along = inputs | {f"tangent_{x}": ones}
        yield x, "jvp", run(engine, source, "jvp", along)["tangent_out"]
        for y in inputs:
            nested = run(engine, f"grad({source}, {y})", "jvp", along)
            yield "".join(sorted(x + y)), f"jvp along {x} of grad", nested["tangent_out"]


def higher_derivatives(engine, function, inputs):
    """Yields (the inputs differentiated by, the result) for each of `function.derivatives`."""
    lines = {"d": f"d = {function.source}"}
    for by in function.derivatives:
        for order in range(len(by)):
            lines[by[: order + 1]] = f"d{by[: order + 1]} = grad(d{by[:order]}, {by[order]})"
    names = ", ".join(f"d{by}" for by in function.derivatives)
    found = run(engine, "\n".join([*lines.values(), f"return {names}"]), "forward", inputs)
    return zip(function.derivatives, found.values(), strict=True)
