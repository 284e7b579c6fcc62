"""Functions, loops, branches, lists and vmap mean what they do in Python, in every mode."""

import numpy as np
import pytest

from tests.ops.running import assert_equal, forward, on_both_engines, run
from tests.program.comparing import assert_as_in_python

_RANDOM = np.random.default_rng(5)
INPUTS = {
    "x": _RANDOM.uniform(-1, 1, 12),
    "m": _RANDOM.uniform(-1, 1, (12, 3)),
    "w": _RANDOM.uniform(-1, 1, (3, 3)),
    "k": np.array([3, 0, 11, 3, -1]),
}

FUNCTIONS = [
    "def f(a, b=2, *, c=3):\n  return a * b + c\nf(x) * f(x, c=x) + f(b=x, a=1)",
    "def f(a):\n  return sin(a), a * a\np, q = f(x)\np * q",
    "def f(a):\n  if a > 0:\n    return sqrt(a)\n  return a * a\nstack([f(a) for a in x])",
    "def scale(c):\n  return lambda a: a * c\nscale(x)(sin(x))",
    "def twice(f, a):\n  return f(f(a))\ntwice(lambda b: twice(sin, b * x), x)",
    "c = x\nf = lambda: c\nc = x * x\nf()",
    "c = x\nf = lambda a=c: a\nc = x * x\nf() * c",
    "def sin(a):\n  return a * a\nsin(x)",
    "def f(a):\n  a[0] = 5\n  a += 1\n  return a\nf(x) * x",
    """
    def f(a):
        for i in range(12):
            if a[i] > 0.5:
                return a[i] * i
        return 0
    f(x) + f(x / 9)
    """,
    "fs = [sin, cos, lambda a: a * x]\nfor f in fs:\n  x = f(x)\nreturn x",
]
LOOPS = [
    "s = 0\nfor i in range(12):\n  s += x[i] ** 2\ns",
    "s = 0\nfor row in m:\n  s = s / 2 + sin(row)\ns",
    "s = 1\nfor i in range(10, 1, -3):\n  s *= x[i] + i // 2\ns",
    "s = x\nfor i in range(0):\n  s = s * s\ns * x",
    "s = 0\nfor i, (a, r) in enumerate(zip(x, reversed(m)), 2):\n  s = sin(s) + a * r / i\ns",
    "s = 0\nfor i in range(1, 11):\n  s += prod(x[i - 1:i + 2])\ns",
    "s = 0\nfor i in range(12):\n  for j in range(i):\n    s += x[i] * x[j] ** 2\ns",
    """
    s = 0
    for i in range(12):
        if x[i] < 0:
            continue
        s += sqrt(x[i])
        if s > 1.5:
            break
    s * i
    """,
    "a, b = x[0], x[1]\nfor i in range(20):\n  a, b = b, sin(a * b + 1)\na * b",
    "s = x[:1]\nfor i in range(5):\n  s = concat([s, s[-1:] * x[i]])\ns",
    "s = 0\nfor i in range(12):\n  s += sum(x[:i]) ** 2\ns",
    "s = x\nfor i in range(12):\n  if x.ndim > 1:\n    s = s * 2\ns * x",
    "s = x\nif x[0] > 0:\n  for i in range(12):\n    break\n    s = s * 2\ns * x",
    "s = 0\nfor j in k:\n  s = s * x[j] + x[j]\ns",
    "s = 0\nfor j in k:\n  s = sin(s) + take(m, j, axis=0) * take(m, [j, 1, j])\ns",
    "s = 0\nfor j in k:\n  s = sin(s) + take(m, j % 3, -1)\ns",
    "for i in range(12):\n  last = sin(x[i]) * x[-i]\nlast",
    "s = 0\nfor i in range(12):\n  s += x[i] * 2 ** -i + (-1) ** i\ns",
    "h = m[0]\nfor i in range(12):\n  h = tanh(w @ h + m[i])\nh",
    "h = m[0]\nfor i in range(12):\n  h = solve(w + eye(3) * (4 + h[0]), h + m[i])\nh",
]
BRANCHES = [
    "sin(x) if x[0] > 0 else x * x",
    "if x[0] > 2:\n  a = x\nelif x[1] > 0 and not x[2] > 2:\n  a = x * x\nelse:\n  a = sin(x)\na",
    "a = 0\nif x[0] > -2 or x[k[0] + 40] > 0:\n  a = x[0] * x[1]\na",
    "x * x if -2 < x[0] < 2 else x",
    "a = x\nif sum(x) > 100:\n  a = log(-x * x)\na * a",
    "if x[0] > 0:\n  return x * x\nsin(x)",
    "x * x if x.ndim == 1 and len(x) > 3 else x @ w",
]
LISTS = [
    "a = []\nfor i in range(12):\n  a.append(x[i] * m[i])\nstack(a)",
    "a = [x[0]]\nfor i in range(30):\n  a.append(sin(a[-1]) * x[i % 12])\nstack(a)",
    "a = [x[0], x[1]]\nfor i in range(30):\n  a.append(sin(a[-1] * a[-2] + 1))\nstack(a[::3])",
    "a = []\nfor i in range(12):\n  for j in range(3):\n    a.append(m[i, j] * x[i])\nstack(a)",
    "a = [sin(r) for r in m]\ns = 0\nfor i in reversed(range(12)):\n  s = s * x[i] + a[i]\ns",
    "stack([x[i] * x[j] for i in range(3) for j in range(4) if i != j])",
    "a = [(r, r * r) for r in m]\nstack([p * q for p, q in a])",
    "a = [x]\nb = a\nb.append(x * x)\nstack(a) * len(a)",
    "a = [x, x * x]\nfor i in range(12):\n  a[0] = a[0] * a[1] + x[i]\nstack(a)",
    "a = [x]\nfor i in range(12):\n  b = a\nb.append(x * x)\nstack(a)",
    "a, b, s = [x], [-x], 0\nfor i in range(12):\n  a[0] = sin(a[0])\n  s += b[0]\n  b = a\ns",
    """
    a = [x]
    for i in range(12):
        for j in range(12):
            a.append(sin(x * i / 12 + j))
        x = a[-1] * a[-2]
    x * 1
    """,
    "a = [x]\nif x[0] > -2:\n  a.append(x * x)\nelse:\n  a = [x, x]\nstack(a)",
    "a, b = [x], []\nfor i in range(12):\n  a[0] = sin(a[0])\n  b.append(a)\nstack(b[3])",
    "reshape(x * x, (2,) + m.shape[1:] + (2,))",
    "concat([r * r for r in m] + [x])",
]
MAPPED = [
    "vmap(lambda r: tanh(w @ r))(m)",
    "vmap(lambda a, r: a * sum(r * r))(x, m)",
    "vmap(lambda c, v: c * v[0], in_axes=(1, None), out_axes=1)(m, x)",
    "vmap(lambda a: vmap(lambda b: sin(a * b))(x))(x)",
    "p, q = vmap(lambda r: (r * r, w[0]))(m)\np * q",
    "vmap(lambda j: m[j] * x[j])(k)",
    "vmap(lambda r: log(r[0]) * (w @ r) if r[0] > 0 else r * r)(m)",
    """
    def f(a):
        for i in range(40):
            if a * a > 0.9:
                break
            a = a * 1.3
        return a * a + i
    vmap(f)(x)
    """,
    "def f(j):\n  s = 0\n  for i in range(j % 12):\n    s += x[i] ** 2\n  return s\nvmap(f)(k)",
    "def f(r, j):\n  r[j % 3] = r[0] * r[1]\n  return r\nvmap(f)(m[:5], k)",
    "s = m\nfor i in range(9):\n  s = vmap(lambda r: sin(w @ r))(s)\ns",
]
PROGRAMS = FUNCTIONS + LOOPS + BRANCHES + LISTS + MAPPED
each_program = pytest.mark.parametrize("source", PROGRAMS, ids=lambda source: ascii(source[:50]))


@each_program
@pytest.mark.grid(fast_one_in=3)
def test_as_in_python(source):
    assert_as_in_python(source, INPUTS, engine="reference")


@pytest.mark.slow
@each_program
def test_as_in_python_when_compiled(source):
    assert_as_in_python(source, INPUTS, engine="fused")


@on_both_engines
def test_a_carry_that_an_inner_loop_updates_and_the_outer_one_writes_into(engine):
    source = """
        u, s = m[0], x[0]
        for i in range(9):
            if i % 2 == 0:
                s += u[i % 3]
            else:
                for j in range(4):
                    u = sin(u) * m[1]
        u + s
    """
    assert_as_in_python(source, INPUTS, ("grad",), engine=engine)


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("s = 0\nfor a in x:\n  s += a\ns", np.float32(7)),
        ("s = 0.5\nfor i in range(3):\n  s = s * x + i\ns", np.float32([3.5, 8, 38])),
        ("s = 0\nfor i in range(1000):\n  s += i\ns", np.int64(499_500)),
        ("s = 1\nfor i in range(1, 26):\n  s *= i\ns / 10**25", np.float64(1.5511210043330986)),
        ("x if x[0] > 0 else astype(x, 'float64')", np.float64([1, 2, 4])),
        ("s = x[0]\nfor i in range(20):\n  t, s = s, i\nt + s", np.float32(37)),
        ("x[argmax(x) + 7] if x[0] < 0 else astype(x[0], 'float64')", np.float64(1)),
        ("x if x[0] < 0 else 0", np.float32([0, 0, 0])),
        ("zeros(x.size, x.dtype) + x.ndim", np.float32([1, 1, 1])),
        ("x[None, None].mT", np.float32([[[1], [2], [4]]])),
        ("full((2, 3), x[1])", np.full((2, 3), 2, "float32")),
        ("linspace(0.1, 0.7, 7)", np.linspace(0.1, 0.7, 7)),
        ("linspace(0, x[2], 4, endpoint=False)", np.float32([0, 1, 2, 3])),
        ("a = x\na[0] = 9\nstack([a, x])", np.float32([[9, 2, 4], [1, 2, 4]])),
        ("stack([i // 2 for i in range(-3, 9)])", np.arange(-3, 9) // 2),
    ],
)
def test_dtypes_and_shapes(source, want):
    x = {"x": np.float32([1, 2, 4])} if "x" in source else {}
    assert_equal(forward(source, x), want)


X = np.array([0.5, -1.0, 2.0])
_CUBES = "y = x\nfor i in range(2):\n  y = y * x\n"


@on_both_engines
@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("a, b = x, 2 * x\np, q = grad(a * a * b, [a, b])\np - q", 3 * X**2),
        (_CUBES + "jvp(y, x, [1, 2, 3])", 3 * X**2 * [1, 2, 3]),
        (_CUBES + "jacobian(y[:2], x)", np.diag(3 * X**2)[:2]),
        (_CUBES + "hessian(y, x)", np.diag(6 * X)),
        (_CUBES + "grad(grad(grad(y, x), x), x)", np.full(3, 6.0)),
        (
            "jacobian(x[:, None] * x, x)",
            np.eye(3)[:, None] * X[:, None] + X[:, None, None] * np.eye(3),
        ),
        ("jacobian(sqrt(x * (x > 1)), x)[2]", [0, 0, 0.5 / 2**0.5]),
        ("vmap(lambda a: grad(a ** 3, a))(x)", 3 * X**2),
        ("vmap(lambda a: grad(sum(x * x) * a, x))(x)", np.outer(X, 2 * X)),
        ("grad(vmap(lambda a: hessian(a ** 4, a))(x), x)", 24 * X),
        ("for i in range(20):\n  x = x - 0.25 * grad(x * x, x)\nreturn x * 1", X / 2**20),
        ("u = x\nfor i in range(20):\n  u = u - 0.25 * grad(u * u, u)\ngrad(u * x, x)", X / 2**19),
        ("def d(f):\n  return lambda a: grad(f(a), a)\nd(d(sin))(x)", -np.sin(X)),
    ],
)
def test_derivatives_within_a_program(source, want, engine):
    np.testing.assert_allclose(forward(source, {"x": X}, engine=engine), want, 1e-14, strict=True)


def test_any_variable_of_a_loop_can_be_an_output():
    source = "s = 0\nfor i in range(3):\n  term = x[i] ** 2\n  s += term\nreturn s"
    got = run(source, "forward", {"x": X}, outputs=["term", "i", "s"])
    assert {name: value.item() for name, value in got.items()} == {"term": 4, "i": 2, "s": 5.25}
