"""A bad program gets a 422 that says where and why, and nothing in it reaches Python."""

import re

import pytest

from gradwire_ops.errors import RefusalError
from gradwire_ops.program.parse import parse_program
from tests.ops.running import run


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
    ("def f(): pass", "1, 1", "no result"),
    ("for i in x:\n  a = i", "1, 1", "end it with return"),
    ("stack(i for i in x)", "1, 6", "brackets"),
    ("x + f'{x}'", "1, 5", "not an expression"),
    ("(y := x)", "1, 2", "'y := x'"),
    ("x if x > 0 else 0", "1, 1", r"one element, not the shape \[3\].*use where"),
    ("x > 0 and x < 1", "1, 1", "use &"),
    ("0 < x < 1", "1, 1", "chained"),
    ("x << 1", "1, 1", "operator in 'x << 1'"),
    ("x.T = 1", "1, 1", "only a name"),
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
_LOOP = "for i in range(1000):\n  "
_GROWING = "(600,000 steps|50,000 nodes)"
INVALID_CONTROL = [
    ("def f(a):\n  return f(a)\nf(x)", "2, 10", r"calls itself.*called from line 3"),
    ("f = lambda a: g(a)\ng = lambda a: f(a)\nf(x)", "2, 15", "recursion"),
    ("f = lambda g, a: g(g, a)\nf(f, x)", "1, 18", "recursion"),
    ("f = lambda g: f(lambda a: g(a))\nf(sin)(x)", "1, 15", "more than 64 deep"),
    ("def f(a):\n  return f(a - 1) if a > 0 else a\nf(x[0])", "2, 10", "recursion"),
    ("while x[0] > 0:\n  x = x - 1\nx", "1, 1", r"for _ in range\(limit\), and break"),
    ("if x[0]:\n  x = -x\nx", "1, 4", "must be bool, not float64"),
    (_LOOP + "if x > 0:\n    break\nx", "2, 6", "one element"),
    ("for i in range(10**10 + 1):\n  x = sin(x)\nx", "1, 1", "limit is 10,000,000,000"),
    (_LOOP + "for j in range(10**8):\n    x = sin(x)\nx", "2, 3", "100,000,001,000 steps"),
    ("for i in range(10**30):\n  x = sin(x)\nx", "1, 1", "limit is 10,000,000,000"),
    ("for i in range(argmax(x) * 2**40):\n  x = sin(x)\nx", "1, 10", "limits are known"),
    ("for i in range(x[0]):\n  x = sin(x)\nx", "1, 10", "send the count in attrs"),
    ("for i in range(0, 3, 0):\n  x = sin(x)\nx", "1, 10", "cannot be 0"),
    ("for i in 3:\n  x = sin(x)\nx", "1, 1", "use range"),
    ("for i in x:\n  pass\nelse:\n  pass\nx", "1, 1", "no else"),
    ("break\nx", "1, 1", "outside any loop"),
    ("a = [x]\n" + _LOOP + "a = a + a\nstack(a)", "2, 1", f"must be unrolled.*{_GROWING}"),
    ("a = [x]\nfor b in a:\n  a.append(b)\nstack(a)", "2, 1", "cannot grow"),
    ("for i in range(10**9):\n  x = concat([x, x[:1]])\nx", "1, 1", "unrolled, since 'x' has"),
    ("a = ()\nfor i in range(10**9):\n  a = (a, a)\nx", "2, 1", "must be unrolled"),
    ("a = [0] * 10**12\nx", "1, 5", _GROWING),
    ("x + len(list(range(10**12)))", "1, 9", _GROWING),
    ("f = sin\n" + _LOOP + "f = lambda a, f=f: f(a)\nf(x)", "3, 22", "more than 64 deep"),
    ("if x[0] > 0:\n  a = x\n2 * a", "3, 5", "'a' is assigned on only some paths"),
    ("a = x if x[0] > 0 else x[1:]\n2 * a", "1, 5", r"shape \[3\] or \[2\]"),
    ("a = [x]\nif x[0] > 0:\n  a.append(x)\nstack(a)", "4, 1", "length that depends on values"),
    ("a = [x]\nb = a if x[0] > 0 else [-x]\nb[0] = 0\nstack(a)", "4, 1", "may be the same"),
    ("def f():\n  x[0] = 1\n  return x\nf()", "2, 3", "cannot change the outer 'x'"),
    ("def f():\n  global x\nf()", "2, 3", "return the value instead"),
    ("def f():\n  x = x + 1\n  return x\nf() + x", "2, 7", "hides the outer one"),
    ("f = lambda a, b: a\nf(x)", "2, 1", "needs the argument 'b'"),
    ("f = lambda a: a\nf(x, x)", "2, 1", "at most 1"),
    ("f = lambda *a: a\nf(x)", "1, 5", "name each"),
    ("@vmap\ndef f(a):\n  return a\nf(x)", "2, 1", "no decorators"),
    ("f = lambda a: x\nf", "2, 1", "function"),
    ("f = lambda a: a\nf.__globals__", "2, 1", "'__globals__'"),
    ("class A: pass\nx", "1, 1", "not a statement"),
    ("vmap(sin(x))", "1, 1", r"vmap\(f\)\(x\)"),
    ("vmap(sin, None)(x)", "1, 1", "at least one argument"),
    ("a = []\ndef f(v):\n  a.append(v)\nb = vmap(f)(x)\nstack(a)", "5, 1", "changed under vmap"),
]
# Each runs into a limit on the work of tracing.
_DOUBLED = "t = (x, x)\n" + "t = (t, t)\n" * 50
ENDLESS = [
    ("for i in range(10**5):\n  x = roll(x, i)\nx", "1, 1", "must be unrolled"),
    ("a = [x]\n" + _LOOP + "for j in range(20):\n    a.append(a)\nx", "4, 5", "nested too deeply"),
    (_DOUBLED + "a = []\n" + _LOOP + "a.append(t)\nx", "53, 1", _GROWING),
    (_DOUBLED + "a = 0\n" + _LOOP + "a = (a, t)\nx", "53, 1", _GROWING),
    (
        "twice = lambda f: lambda a: f(f(a))\n" + "twice(" * 40 + "lambda a: a" + ")" * 40 + "(x)",
        r"\d, \d+",
        "600,000 steps",
    ),
]
MISMATCHED = [
    ("def f(a):\n  return a @ eye(2)\n\nf(x)", "2, 10", r"\[2, 2\].*called from line 4"),
    ("x[1:] = x", "1, 1", r"shape \[3\] does not fit a part of shape \[2\]"),
    ("s = 0\n" + _LOOP + "s += x[i]\ns", "3, 8", "index 3 is out of range"),
    ("vmap(lambda a, b: a * b)(x, x[1:])", "1, 1", "one length, not 3 and 2"),
    ("vmap(sin, 1)(x)", "1, 1", "axis 1 is out of range"),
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
    ("k = arange(3)\nk[0] += x[0]", "2, 1", "int64 cannot hold"),
    ("x ^ 2", "1, 1", r"\*\*"),
    ("x[x > 0]", "1, 1", "use where"),
    ("where(x, x, 0)", "1, 1", "bool"),
    ("x + arange(3, dtype='uint8') * 256", "1, 5", "256 does not fit uint8"),
]
TOO_LARGE = [
    ("a = []\nfor i in range(10**10):\n  a.append(x * i)\nstack(a)", r"\d, \d+", "of memory"),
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
        ("invalid_program", INVALID + INVALID_CONTROL),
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
@pytest.mark.grid(fast_one_in=3)
def test_refusal_says_where_and_why(http, code, source, place, reason):
    assert_refused(http, code, source, place, reason)


@pytest.mark.slow
@pytest.mark.parametrize(("source", "place", "reason"), ENDLESS)
def test_growth_without_bound_is_refused(http, source, place, reason):
    assert_refused(http, "invalid_program", source, place, reason)


@pytest.mark.slow
def test_graph_that_explodes_only_once_its_formulas_are_written_out(http):
    source = repeated("a = x", "a = gelu(a)", 5000, "grad(a, x)")
    assert_refused(http, "invalid_program", source, r"\d+, \d+", "nodes")


def test_text_has_a_limit():
    parse_program("x" + " " * (2**19 - 1))
    with pytest.raises(RefusalError, match="524,289 bytes; the limit is 524,288"):
        parse_program("x" + " " * 2**19)


def test_nothing_reaches_python(tmp_path):
    path = tmp_path / "touched"
    for source in [f"open({str(path)!r}, 'w')", f"x + f\"{{open({str(path)!r}, 'w')}}\""]:
        with pytest.raises(RefusalError):
            run(source, "forward", {"x": [1.0]})
    assert not path.exists()
