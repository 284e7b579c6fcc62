"""Each of GradBench's functions as a call: its input as tensors, and results as its output."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gradwire

_PROGRAMS = Path(__file__).with_name("programs")


@dataclass(frozen=True)
class Task:
    """`answer` makes the protocol's output of the arrays that are named in `outputs`."""

    programs: tuple[str, ...]
    inputs: Mapping[str, np.ndarray]
    mode: str
    outputs: tuple[str, ...]
    answer: Callable[..., Any] = lambda array: array.tolist()
    constants: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)

    def call(self, gw: Any, inputs: Mapping[str, Any]) -> Callable[[], gradwire.Result]:
        """`inputs` are its own, or refer to them."""
        text = "".join((_PROGRAMS / f"{name}.gw").read_text("utf-8") for name in self.programs)
        function = gw.program(text, attrs=self.constants).mode(self.mode)
        return partial(function, inputs, outputs=list(self.outputs), device="cpu", **self.options)

    def output(self, results: Mapping[str, Any]) -> Any:
        return self.answer(*(results[name] for name in self.outputs))


def _floats(given: Mapping[str, Any], *names: str) -> dict[str, np.ndarray]:
    return {name: np.array(given[name], float) for name in names}


def _value(name: str, inputs: Mapping[str, np.ndarray], output: str = "out", **more: Any) -> Task:
    return Task((name,), inputs, "forward", (output,), **more)


def _gradient(name: str, inputs: Mapping[str, np.ndarray], *by: str, **more: Any) -> Task:
    return Task((name,), inputs, "grad", tuple(f"grad_{x}" for x in by), **more)


def _in_one_list(*arrays: np.ndarray) -> list[float]:
    return np.concatenate(arrays, axis=None).tolist()


def hello(given: float) -> dict[str, Task]:
    x = {"x": np.array(given, float)}
    return {"square": _value("hello", x), "double": _gradient("hello", x, "x")}


def lse(given: Mapping[str, Any]) -> dict[str, Task]:
    x = _floats(given, "x")
    return {"primal": _value("lse", x), "gradient": _gradient("lse", x, "x")}


def llsq(given: Mapping[str, Any]) -> dict[str, Task]:
    x, constants = _floats(given, "x"), {"n": given["n"]}
    return {
        "primal": _value("llsq", x, constants=constants),
        "gradient": _gradient("llsq", x, "x", constants=constants),
    }


def det(given: Mapping[str, Any]) -> dict[str, Task]:
    a = {"A": np.array(given["A"], float).reshape(given["ell"], -1)}
    return {"primal": _value("det", a), "gradient": _gradient("det", a, "A", answer=_in_one_list)}


def ode(given: Mapping[str, Any]) -> dict[str, Task]:
    x, constants = _floats(given, "x"), {"s": given["s"]}
    return {
        "primal": _value("ode", x, "y", constants=constants),
        "gradient": _gradient("ode", x, "x", constants=constants),
    }


def kmeans(given: Mapping[str, Any]) -> dict[str, Task]:
    inputs = _floats(given, "points", "centroids")
    return {
        "cost": _value("kmeans", inputs, "cost"),
        "dir": _value("kmeans", inputs, "newton_step"),
    }


def gmm(given: Mapping[str, Any]) -> dict[str, Task]:
    fitted = "alpha", "mu", "q", "l"
    inputs = _floats(given, *fitted, "x", "m", "gamma")

    def by_name(*gradients: np.ndarray) -> dict[str, Any]:
        return {name: x.tolist() for name, x in zip(fitted, gradients, strict=True)}

    return {
        "objective": _value("gmm", inputs),
        "jacobian": _gradient("gmm", inputs, *fitted, answer=by_name),
    }


def lstm(given: Mapping[str, Any]) -> dict[str, Task]:
    fitted = "main_params", "extra_params"
    inputs = _floats(given, *fitted, "state", "sequence")
    return {
        "objective": _value("lstm", inputs),
        "jacobian": _gradient("lstm", inputs, *fitted, answer=_in_one_list),
    }


def ba(given: Mapping[str, Any]) -> dict[str, Task]:
    """The input is one camera, point and observation, which are copied and then count as many."""
    cameras, points, seen = given["n"], given["m"], given["p"]
    inputs = {
        "cameras": np.tile(np.array(given["cam"], float), (cameras, 1)),
        "points": np.tile(np.array(given["x"], float), (points, 1)),
        "weights": np.full(seen, given["w"], float),
        "features": np.tile(np.array(given["feat"], float), (seen, 1)),
        "camera": np.arange(seen) % cameras,
        "point": np.arange(seen) % points,
    }

    def first_errors(misses: np.ndarray, doubts: np.ndarray) -> dict[str, Any]:
        return {
            "reproj_error": {"elements": misses[0].tolist(), "repeated": len(misses)},
            "w_err": {"element": doubts[0].item(), "repeated": len(doubts)},
        }

    matrices = "jacobian_misses", "jacobian_doubts"
    options = {"wrt": ["cameras", "points", "weights"], "layout": "csr"}
    return {
        "objective": Task(("ba",), inputs, "forward", ("misses", "doubts"), first_errors),
        "jacobian": Task(("ba",), inputs, "jacobian", matrices, _in_blocks, options=options),
    }


def _in_blocks(misses: Any, doubts: Any) -> dict[str, Any]:
    """The first 30 numbers and the last of each array of both matrices as one CSR.

    That has 15 entries in each row of the first, where the pattern has 14: a miss depends on only
    one coordinate of the principal point.
    """
    first, lengths = misses.to_scipy()[:2], np.repeat([15, 1], [misses.shape[0], doubts.shape[0]])
    starts, columns = np.append(0, lengths.cumsum()), np.unique(first.indices)
    return {
        "rows": [*starts[:30].tolist(), starts[-1].item()],
        "cols": [*np.tile(columns, 2).tolist(), doubts.col_indices[-1].item()],
        "vals": [*_in_one_list(first[:, columns].toarray()), doubts.values[-1].item()],
    }


def ht(given: Mapping[str, Any]) -> dict[str, Task]:
    data, on_triangles = given["data"], bool(given["us"])
    model = data["model"]
    inputs = {
        **_floats(given, "theta"),
        **_floats(data, "points"),
        **_floats(model, "base_relatives", "inverse_base_absolutes", "base_positions", "weights"),
        "correspondences": np.array(data["correspondences"]),
    }
    if on_triangles:
        inputs |= _floats(given, "us")
        inputs |= {"shift": np.zeros(2), "triangles": np.array(model["triangles"])}
    constants = {name: model[name] for name in ("parents", "is_mirrored")}
    constants["on_triangles"] = on_triangles
    by = {"wrt": ["shift", "theta"] if on_triangles else ["theta"]}
    return {
        "objective": _value("ht", inputs, "misses", answer=_in_one_list, constants=constants),
        "jacobian": Task(
            ("ht",), inputs, "jacobian", ("jacobian_misses",), constants=constants, options=by
        ),
    }


def _in_every_mode(name: str, start: Any) -> dict[str, Task]:
    return {
        outer + inner: Task(
            ("descent", name),
            {"start": np.array(start, float)},
            "forward",
            ("out",),
            constants={"outer_mode": outer, "inner_mode": inner},
        )
        for outer in "rf"
        for inner in "rf"
    }


def particle(given: Mapping[str, Any]) -> dict[str, Task]:
    return _in_every_mode("particle", given["w"])


def saddle(given: Mapping[str, Any]) -> dict[str, Task]:
    return _in_every_mode("saddle", given["start"])


# A module -> (its input -> the task of each function)
MODULES: dict[str, Callable[[Any], dict[str, Task]]] = {
    tasks.__name__: tasks
    for tasks in (hello, gmm, ba, ht, lstm, kmeans, llsq, lse, det, ode, particle, saddle)
}
