"""Random inputs for each problem, in the protocol's form, of any size."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np


class Sample(NamedTuple):
    """`function` is the module's derivative. `size` describes the input that is `given`."""

    module: str
    function: str
    size: str
    given: dict[str, Any]


def _listed(**arrays: Any) -> dict[str, Any]:
    return {name: np.asarray(array).tolist() for name, array in arrays.items()}


def gmm(rng: np.random.Generator, d: int = 20, k: int = 25, n: int = 1000) -> Sample:
    shapes = {"x": (n, d), "alpha": k, "q": (k, d), "l": (k, d * (d - 1) // 2)}
    normal = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    given = _listed(d=d, k=k, n=n, m=1, gamma=1.5, mu=rng.random((k, d)), **normal)
    return Sample("gmm", "jacobian", f"d = {d}, k = {k}, n = {n:,}", given)


def ba(rng: np.random.Generator, n: int = 257, m: int = 65_132, p: int = 225_911) -> Sample:
    camera = rng.uniform(0.1, 0.5, 11) + np.array([0, 0, 0, 0, 0, -10, 500, 0, 0, 0, 0])
    given = _listed(n=n, m=m, p=p, cam=camera, x=rng.normal(size=3), w=0.4, feat=rng.random(2))
    return Sample("ba", "jacobian", f"{p:,} observations", given)


def ht(rng: np.random.Generator, vertices: int = 10_000, points: int = 6400) -> Sample:
    fingers = [bone - 1 if (bone - 1) % 4 else 0 for bone in range(1, 21)]
    parents = [-1, *fingers, 0]
    relatives, inverses = np.eye(4) + rng.normal(0, 0.1, (2, len(parents), 4, 4))
    triangles = rng.integers(0, vertices, (1084, 3))
    model = _listed(
        bone_count=len(parents),
        bone_names=[f"bone {at}" for at in range(len(parents))],
        parents=parents,
        base_relatives=relatives,
        inverse_base_absolutes=inverses,
        base_positions=np.hstack([rng.normal(size=(vertices, 3)), np.ones((vertices, 1))]),
        weights=rng.dirichlet(np.ones(len(parents)), vertices),
        triangles=triangles,
        is_mirrored=False,
    )
    seen = _listed(
        correspondences=rng.integers(0, len(triangles), points), points=rng.normal(size=(points, 3))
    )
    given = _listed(theta=rng.normal(0, 0.5, 26), us=rng.random((points, 2)) / 2)
    size = f"{vertices:,} vertices, {points:,} points"
    return Sample("ht", "jacobian", size, given | {"data": {"model": model, **seen}})


def lstm(rng: np.random.Generator, layers: int = 4, steps: int = 4096, bits: int = 14) -> Sample:
    given = _listed(
        main_params=rng.random((2 * layers, 4 * bits)),
        extra_params=rng.random((3, bits)),
        state=rng.random((2 * layers, bits)),
        sequence=rng.integers(0, 2, (steps, bits)).astype(float),
    )
    return Sample("lstm", "jacobian", f"{layers} layers, {steps:,} steps", given)


def kmeans(rng: np.random.Generator, k: int = 100, n: int = 10_000, d: int = 16) -> Sample:
    points = rng.random((n, d))
    given = _listed(points=points, centroids=points[:k])  # So no cluster is empty.
    return Sample("kmeans", "dir", f"k = {k}, n = {n:,}, d = {d}", given)


def llsq(rng: np.random.Generator, n: int = 2048, m: int = 128) -> Sample:
    return Sample("llsq", "gradient", f"n = {n:,}, m = {m}", _listed(x=rng.random(m), n=n))


def lse(rng: np.random.Generator, n: int = 160_000) -> Sample:
    return Sample("lse", "gradient", f"n = {n:,}", _listed(x=rng.random(n)))


def det(rng: np.random.Generator, order: int = 8) -> Sample:
    given = _listed(A=rng.random(order**2), ell=order)
    return Sample("det", "gradient", f"{order} × {order}", given)


def ode(rng: np.random.Generator, n: int = 10_000, steps: int = 100) -> Sample:
    given = _listed(x=rng.random(n), s=steps)
    return Sample("ode", "gradient", f"n = {n:,}, {steps} steps", given)


def samples() -> Iterator[Sample]:
    """At the sizes that are timed. `hello` computes nothing worth timing."""
    rng = np.random.default_rng(0)
    for make in (gmm, ba, ht, lstm, kmeans, llsq, lse, det, ode):
        yield make(rng)
    for module, given in ("particle", {"w": 0.0}), ("saddle", {"start": [1.0, 1.0]}):
        for modes in ("rr", "rf", "fr", "ff"):
            yield Sample(module, modes, modes, given)
