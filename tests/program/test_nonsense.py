"""Well-formed programs that mean nothing are answered or refused, and raise nothing else."""

import random

import numpy as np
import pytest

from gradwire_ops.catalog.registry import OPS
from gradwire_ops.errors import RefusalError
from gradwire_ops.program.parse import parse_program
from tests.ops.running import prepare, run

_ATOMS = [
    *("0", "1", "-1", "2", "0.5", "-0.0", "1j", "2**62", "10**30", "inf", "nan", "True", "None"),
    *("...", "()", "[]", "[0]", "[1, 0]", "[[0, 1]]", "[x, x]", "(2, 3)", "[-1]", "[m, k]"),
    *("x.shape", "m.T", "'float16'", "'int8'", "'complex64'", "'ij,j'", "eye(3)", "zeros(0)"),
]
_SYMBOLS = ["+", "-", "*", "/", "//", "%", "**", "@", "<", "==", "&"]
_FORMS = [
    *("{a} if {c} else {b}", "{a} if x[0] > 0 else {b}", "{a} and {b}", "{a} or {b}", "not {a}"),
    *("[{b} for v in {a}]", "[v for v in {a} if {b}]", "(lambda v, w={b}: v * w)({a})", "{a}({b})"),
    *("vmap(lambda v: v + {b}, {c})({a})", "vmap(lambda v: {b}[v], 0, {c})({a})", "vmap({a})({b})"),
    *("range({a}, {b})", "zip({a}, {b})", "enumerate({a}, {b})", "reversed({a})", "len({a})"),
    *("jvp({a}, x, {b})", "jacobian({a}, m)", "hessian({a}, x)", "grad({a}, [x, m])", "sin"),
    *("linspace({a}, {b}, {c})", "full({a}, {b})", "list({a})", "int({a})", "{a} in {b}"),
    *("({a}).mT", "({a}).dtype", "({a})[{b}:{c}]"),
]
_STATEMENTS = [
    *("v = {a}", "v += {a}", "v[{a}] = {b}", "v[{a}] += {b}", "v, w = {a}", "v, w = w, v"),
    *("v = [v]", "w = []", "w.append({a})", "v = v[i]", "v = v * {a}[i:i + 1]", "v[i] = {a}"),
    *("i = {a}", "v = lambda: v", "w = v", "break", "continue", "return v", "v = grad(v * w, v)"),
]
_HEADS = [
    *("for i in range(3):", "for i in range(20):", "for i in {a}:", "for i, w in enumerate({a}):"),
    *("for j in range(i):", "if {a}:", "if b[i % 3]:", "if x[1] < 0:", "if i == 1:"),
]
_TENSORS = {
    "x": np.array([1.0, -2.0, 0.0]),
    "m": np.arange(9, dtype="float32").reshape(3, 3),
    "k": np.array([2, 0, 1], "uint8"),
    "b": np.array([True, False, True]),
    "z": np.array(1 + 2j),
    "e": np.zeros((0, 3), "float16"),
}


def _nonsense(rng, depth):
    """Well-formed text, with any kind of value in any place."""
    if not depth or rng.random() < 0.2:
        return rng.choice(_ATOMS if rng.random() < 0.5 else list(_TENSORS))
    a, b = _nonsense(rng, depth - 1), _nonsense(rng, depth - 1)
    if rng.random() < 0.25:
        return f"({rng.choice(_FORMS).format(a=a, b=b, c=rng.choice(_ATOMS))})"
    if rng.random() < 0.35:
        return rng.choice([f"({a} {rng.choice(_SYMBOLS)} {b})", f"({a})[{b}]", f"grad({a}, x)"])
    op = rng.choice(list(OPS.values()))
    arguments = [a, b, rng.choice(_ATOMS)][: len(op.inputs)]
    arguments += [f"{attr.name}={rng.choice(_ATOMS)}" for attr in op.attrs if rng.random() < 0.5]
    return f"{op.name}({', '.join(arguments)})"


def _block(rng, depth):
    lines = []
    for _ in range(rng.choice([1, 1, 2])):
        a, b = (rng.choice([_nonsense(rng, rng.choice([0, 0, 1])), "v", "w", "i"]) for _ in "ab")
        if depth and rng.random() < 0.7:
            lines += [rng.choice(_HEADS).format(a=a), *(f"  {x}" for x in _block(rng, depth - 1))]
        else:
            lines.append(rng.choice(_STATEMENTS).format(a=a, b=b))
    return lines


def _expression(rng):
    return _nonsense(rng, rng.choice([1, 1, 2]))


def _statements(rng):
    start = f"v, w, i = {rng.choice('xxmm0')}, {rng.choice(['x', '[]', '[x]', '1'])}, 0"
    lines = [start, *_block(rng, 2), f"return {rng.choice('vvw')}"]
    if rng.random() < 0.7:
        return "\n".join(lines)
    call = rng.choice(["f(x)", "vmap(f)(m)"])
    return "\n".join(["def f(x):", *(f"  {line}" for line in lines), call])


@pytest.mark.parametrize(
    ("write", "count"),
    [
        (_expression, 500),
        (_statements, 300),
        pytest.param(_expression, 20_000, marks=pytest.mark.slow),
        pytest.param(_statements, 4000, marks=pytest.mark.slow),
    ],
)
def test_nonsense_is_answered_or_refused(write, count):
    rng, answered = random.Random(count), 0
    for _ in range(count):
        source, mode = write(rng), rng.choice(["forward", "grad"])
        try:
            inputs = {k: _TENSORS[k] for k in parse_program(source).inputs if k in _TENSORS}
            if prepare(source, mode, inputs, engine="reference").peak_bytes < 2**24:
                run(source, mode, inputs, engine="reference")
                answered += 1
        except RefusalError:
            continue
        except Exception as error:
            raise AssertionError(f"{mode} of {source}") from error
    assert answered > count / 10
