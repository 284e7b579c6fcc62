"""Runs ops and programs in process."""

import tracemalloc

import numpy as np
import pytest

from gradwire_ops.backends.context import RunContext, allocate_fresh
from gradwire_ops.backends.cpu.runtime import regions
from gradwire_ops.catalog.registry import OPS, OPS_AND_ALIASES
from gradwire_ops.program.parse import parse_program
from gradwire_ops.run.call import Call
from gradwire_ops.run.runtime import Runtime

RUNTIME = Runtime()
ENGINES = ("reference", "fused")
DENSE_OPS = [op for op in OPS.values() if not op.needs_sparse]
DIFFERENTIABLE = [op for op in DENSE_OPS if op.differentiable]
# What was never written then reads as NaN, true or -1.
_POISON = 0xFF

on_both_engines = pytest.mark.parametrize("engine", ENGINES)


def _poisoned(nbytes):
    block = allocate_fresh(nbytes)
    block[:] = _POISON
    return block


def op_name(op):
    return op.name


def call_text(op, sample):
    """One expression. Several results are joined into one vector."""
    variadic = op.inputs[0].variadic
    tensors = [f"[{', '.join(sample.shapes)}]"] if variadic else [f"{k}={k}" for k in sample.shapes]
    text = f"{op.name}({', '.join(tensors + [f'{k}={v!r}' for k, v in sample.attrs.items()])})"
    joined = "lambda all: concat([reshape(astype(one, all[0].dtype), one.size) for one in all])"
    return f"({joined})({text})" if op.results[1:] else text


def with_one_result(op, sample):
    """A target whose result is `out`, and its attributes."""
    return (call_text(op, sample), {}) if op.results[1:] else (op.name, sample.attrs)


def run_sample(op, sample, mode, inputs, **fields):
    target, attrs = with_one_result(op, sample)
    return run(target, mode, inputs, attrs=attrs, **fields)


def prepare(target, mode, inputs, runtime=RUNTIME, **fields):
    """`target` is an op's name, or else a program. Lists become arrays."""
    found = OPS_AND_ALIASES.get(target) or parse_program(target)
    tensors = {k: np.array(v) if isinstance(v, list) else v for k, v in inputs.items()}
    return runtime.prepare(Call(found, mode, tensors, **{"device": "cpu", **fields}))


def explain(program, mode, inputs, runtime=RUNTIME, **fields):
    fields = {"device": "cpu", "engine": "fused", **fields}
    return runtime.explain(Call(parse_program(program), mode, inputs, **fields))


def run(target, mode, inputs, **fields):
    job = prepare(target, mode, inputs, **fields)
    regions._THIS_THREAD.arena[:] = _POISON
    outputs = job.run(RunContext(_poisoned))
    for name, spec in job.outputs.items():
        assert (outputs[name].dtype, outputs[name].shape) == (spec.dtype, spec.shape)
    return outputs


def traced_peak(job):
    """The most that a second run allocates."""
    job.run(RunContext())
    tracemalloc.start()
    try:
        job.run(RunContext())
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def forward(target, inputs, **fields):
    return run(target, "forward", inputs, **fields)["out"]


def assert_equal(got, want):
    np.testing.assert_array_equal(got, np.asarray(want), strict=True)
