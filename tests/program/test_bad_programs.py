"""A bad program gets a 422 that says where and why, and nothing in it reaches Python."""

import random
import re

import numpy as np
import pytest

from gradwire_ops.catalog.registry import OPS
from gradwire_ops.errors import RefusalError
from gradwire_ops.program.parse import parse_program
from tests.ops.running import prepare, run


def repeated(first, line, times, last="a"):
    return "\n".join([first, *[line] * times, last])


# The program, where it goes wrong, and words from the reason.
INVALID = [
    ("x +", "1, 4", "invalid syntax"),
    ("a = x\nb = (a", "2, 5", "never closed"),
    ("  a = x\n  b = a $ 2", "2, 9", "invalid syntax"),
    ("é = x; é + é.real", "1, 12", "'real'"),
    ("", "1, 1", "empty"),
    ("x\0", "1, 2", "character"),
    ("x.__class__", "1, 1", "'__class__'"),
    ("2 * x.sum()", "1, 5", r"sum\(x\)"),
    ("a = x\nimport os", "2, 1", "'import os'"),
    ("__import__('os')", "1, 1", "unknown function"),
    ("1 + sigmiod(x)", "1, 5", "did you mean 'sigmoid'"),
    ("(lambda: x)()", "1, 1", "lambda"),
    ("def f(): pass", "1, 1", "only plain assignments"),
    ("for i in x:\n  a = i", "1, 1", "'for i in x:'"),
    ("[i for i in x]", "1, 1", "not an expression"),
    ("x + f'{x}'", "1, 5", "not an expression"),
    ("(y := x)", "1, 2", "'y := x'"),
    ("x if x else 0", "1, 1", "use where"),
    ("x > 0 and x < 1", "1, 1", "use &"),
    ("0 < x < 1", "1, 1", "chained"),
    ("x << 1", "1, 1", "operator in 'x << 1'"),
    ("x // 2", "1, 1", "floor"),
    ("x[0] = 1", "1, 1", "only a name"),
    ("x; x", "1, 1", "not used"),
    ("x, x", "1, 1", "return a, b"),
    ("return x\na = x", "1, 1", "must come last"),
    ("return x + 1, x", "1, 1", "names"),
    ("a, b = x", "1, 1", "2 names"),
    ("sum(*x)", "1, 5", "unpack"),
    ("x + sum()", "1, 5", "needs the argument 'x'"),
    ("sum(x, axes=0)", "1, 1", "did you mean 'axis'"),
    ("sum(x, 0, axis=0)", "1, 1", "twice"),
    ("sum(x, axis=x)", "1, 1", "cannot be a tensor"),
    ("sin(x, x)", "1, 1", "at most 1"),
    ("x + 'a'", "1, 1", "not 'a'"),
    ("astype(x, 'object')", "1, 1", "unknown dtype"),
    ("x[::0]", "1, 3", "step"),
    ("zeros(-1) + x", "1, 1", "negative"),
    ("grad(x, 2 * x)", "1, 1", "name of an input"),
    ("9**9**9 * x", "1, 1", "too large"),
    ("x + 0x" + "f" * 5000, "1, 5", "too large"),
    ("x + " + "9" * 5000, r"1, \d+", "too large"),
    (repeated("a = 2", "a = a * a", 50, "a * x"), "11, 5", "too large"),
    ("(" * 101 + "x" + ")" * 101, "1, 101", "nested more than 100"),
    ("['\\'', " + "(" * 100 + "x" + ")" * 100 + ", '']", "1, 107", "nested more than 100"),
    ("a = x\n" + "-" * 30_000 + "a", "2, 1", "nested too deeply"),
    ("x" + " ** x" * 10_000, "1, 1", "nested too deeply"),
    (repeated("a = sin(x) * exp(x)", "a = grad(a * a, x)", 100), r"\d+, 5", "50,000 nodes"),
    (repeated("a = [0, 0]", "a = [a, a]", 2000, "sum(x, axis=a)"), "2002, 1", "axis must be"),
]
MISMATCHED = [
    ("a = x\nb = 1 + a @ eye(2)", "2, 9", r"\[3\] and \[2, 2\]"),
    ("x + ones([2, 2])", "1, 1", r"\[3\] and \[2, 2\]"),
    ("2 * x[3]", "1, 5", "index 3"),
    ("2 * x[[0, -4]]", "1, 5", "index -4"),
    ("x[0, 0]", "1, 1", "too many"),
    ("x.shape[1]", "1, 1", "index 1"),
    ("x[" + "None, " * 16 + "]", "1, 1", "rank 17"),
    (repeated("a = [x, x]", "a = [a, a]", 2000, "b = a + x"), "2002, 5", "rank"),
    (repeated("a = [x]", "a = [a]", 15), "17, 1", "rank"),
]
MISTYPED = [
    ("x ^ 2", "1, 1", r"\*\*"),
    ("x[x > 0]", "1, 1", "use where"),
    ("where(x, x, 0)", "1, 1", "bool"),
    ("x + arange(3, dtype='uint8') * 256", "1, 5", "256 does not fit uint8"),
]
TOO_LARGE = [
    ("1 + broadcast_to(x, [10**11, 3])", r"1, 5", "100000000000, 3"),
    ("a = x\nbroadcast_to(a, [2 * 10**10, 3])", "2, 1", "GiB of memory"),
    ("a = x\nsum(sin(broadcast_to(a, [10**15, 3])))", "2, 9", "elements"),
    ("eye(10**9) * x[0]", "1, 1", "never fit"),
    ("x[0] * arange(2**63 - 1)", "1, 8", "never fit"),
    ("tile(x, [2**62, 2**62])", "1, 1", "never fit"),
    (repeated("a = x", "a = concat([a, a])", 100), r"\d+, 5", "never fit"),
]
BAD = [
    pytest.param(code, *row, id=ascii(row[0][:40]))
    for code, rows in [
        ("invalid_program", INVALID),
        ("shape_mismatch", MISMATCHED),
        ("unsupported_dtype", MISTYPED),
        ("over_budget", TOO_LARGE),
    ]
    for row in rows
]


def assert_refused(http, code, source, place, reason):
    reply = http.post("/v1/eval/forward", json={"program": source, "inputs": {"x": [1, 2, 3]}})
    problem = reply.json()
    assert (reply.status_code, problem["code"], problem["field"]) == (422, code, "program")
    assert re.match(f"line {place.replace(', ', ', column ')}: .*{reason}", problem["detail"])
    assert len(problem["detail"]) < 400


@pytest.mark.parametrize(("code", "source", "place", "reason"), BAD)
def test_refusal_says_where_and_why(http, code, source, place, reason):
    assert_refused(http, code, source, place, reason)


@pytest.mark.slow
def test_graph_that_explodes_only_once_its_formulas_are_written_out(http):
    source = repeated("a = x", "a = gelu(a)", 5000, "grad(a, x)")
    assert_refused(http, "invalid_program", source, r"\d+, \d+", "nodes")


def test_text_has_a_limit():
    parse_program("x" + " " * (2**16 - 1))
    with pytest.raises(RefusalError, match="65,537 bytes; the limit is 65,536"):
        parse_program("x" + " " * 2**16)


def test_nothing_reaches_python(tmp_path):
    path = tmp_path / "touched"
    for source in [f"open({str(path)!r}, 'w')", f"x + f\"{{open({str(path)!r}, 'w')}}\""]:
        with pytest.raises(RefusalError):
            run(source, "forward", {"x": [1.0]})
    assert not path.exists()


_ATOMS = [
    *("0", "1", "-1", "2", "0.5", "-0.0", "1j", "2**62", "10**30", "inf", "nan", "True", "None"),
    *("...", "()", "[]", "[0]", "[1, 0]", "[[0, 1]]", "[x, x]", "(2, 3)", "[-1]", "[m, k]"),
    *("x.shape", "m.T", "'float16'", "'int8'", "'complex64'", "'ij,j'", "eye(3)", "zeros(0)"),
]
_SYMBOLS = ["+", "-", "*", "/", "//", "%", "**", "@", "<", "==", "&"]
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
    if rng.random() < 0.35:
        return rng.choice([f"({a} {rng.choice(_SYMBOLS)} {b})", f"({a})[{b}]", f"grad({a}, x)"])
    op = rng.choice(list(OPS.values()))
    arguments = [a, b, rng.choice(_ATOMS)][: len(op.inputs)]
    arguments += [f"{attr.name}={rng.choice(_ATOMS)}" for attr in op.attrs if rng.random() < 0.5]
    return f"{op.name}({', '.join(arguments)})"


@pytest.mark.parametrize("count", [500, pytest.param(20_000, marks=pytest.mark.slow)])
def test_nonsense_is_answered_or_refused(count):
    rng, answered = random.Random(count), 0
    for _ in range(count):
        source, mode = _nonsense(rng, rng.choice([1, 1, 2])), rng.choice(["forward", "grad"])
        try:
            inputs = {name: _TENSORS[name] for name in parse_program(source).inputs}
            if prepare(source, mode, inputs).peak_bytes < 2**24:
                run(source, mode, inputs)
                answered += 1
        except RefusalError:
            continue
        except Exception as error:
            raise AssertionError(f"{mode} of {source}") from error
    assert answered > count / 10
