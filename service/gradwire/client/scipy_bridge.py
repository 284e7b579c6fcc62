"""An op or a program as the callbacks that SciPy's solvers take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gradwire.client.errors import RequestError
from gradwire.client.function import Function, blocking, is_words
from gradwire.client.packing import Packing, flattened
from gradwire.client.sparse import SparseArray
from gradwire.client.values import Result
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import FLOAT64, FLOATS


def to_scipy(
    function: Function[Result],
    inputs: Mapping[str, Any] | None = None,
    /,
    *,
    wrt: str | Sequence[str] | Mapping[str, Any] = (),
    layout: str = "dense",
    time: str = "t",
    together: bool = True,
    device: str = "auto",
    engine: str = "auto",
    **fixed: Any,
) -> "Callbacks":
    """`function` over one flat vector, which holds the inputs named in `wrt`. Others are fixed.

    A starting value tells each one's shape: give it to `pack`, as an input, or in a mapping as
    `wrt`. With `layout="csr"` the matrices are SciPy's sparse arrays. The input named by `time`
    gets the time from `solve_ivp`. Unless they go `together`, a value brings no derivative with it.
    """
    given = {**(inputs or {}), **fixed}
    for name, option in ("layout", layout), ("time", time):
        if not is_words(option):
            raise TypeError(f"{name} is text; give an input of that name in a mapping, after f")
    packing = Packing([wrt] if isinstance(wrt, str) else wrt)
    packing.show({name: given.pop(name) for name in packing.names if name in given})
    packing.show(wrt if isinstance(wrt, Mapping) else {})
    options = {"device": device, "engine": engine}
    return Callbacks(blocking(function), packing, given, options, layout, time, together)


@dataclass
class _Point:
    vector: Array
    time: float | None
    value: Any = None
    slope: Any = None
    curvature: Any = None


class Callbacks:
    """With one 0-d result `fun` is a number and `jac` its gradient. Otherwise they are a vector of
    all the floating results, and its Jacobian.

    One request at a new point brings the value, the first derivative, and the Hessian too if that
    has ever been asked for. They are kept until the next point. Use it from one thread.
    """

    def __init__(
        self,
        function: Function[Result],
        packing: Packing,
        fixed: Mapping[str, Any],
        options: Mapping[str, Any],
        layout: str,
        time: str,
        together: bool,
    ) -> None:
        self._function, self._packing, self._fixed = function, packing, fixed
        self._options, self._layout, self._together = options, layout, together
        self._time, self._takes_time = time, time in fixed
        self._results: dict[str, tuple[int, ...]] = {}
        self._wants_hessian = False
        self._last: _Point | None = None

    def pack(self, tensors: Mapping[str, Any] | None = None, /, **named: Any) -> Array:
        """The vector that holds these inputs. One that is left out is as it was last given."""
        self._last, self._results = None, {}
        return self._packing.pack({**(tensors or {}), **named})

    def unpack(self, x: Any) -> dict[str, Any]:
        """The inputs that a vector holds, by name."""
        return self._packing.unpack(x)

    def fun(self, x: Any, y: Any = None) -> Any:
        """`fun(x)`, or `fun(t, y)` for `solve_ivp`."""
        point = self._at(x, y)
        if point.value is None:
            self._fetch(point, with_slope=self._together)
        return float(point.value[0]) if self._is_scalar and y is None else point.value.copy()

    def jac(self, x: Any, y: Any = None) -> Any:
        """`jac(x)`, or `jac(t, y)` for `solve_ivp`."""
        point = self._at(x, y)
        if point.slope is None:
            self._fetch(point, with_slope=True)
        return (point.slope[0] if self._is_scalar and y is None else point.slope).copy()

    def hess(self, x: Any, multipliers: Any = None) -> Any:
        """Of `fun`, or of `multipliers @ fun` as `NonlinearConstraint` asks for it."""
        point = self._at(x)
        if not self._results:
            self._fetch(point, with_slope=True)
        if multipliers is not None or not self._is_scalar:
            seeds = self._seeds(multipliers)
            return _matrix([self._send("hessian", point, seeds, layout=self._layout)["hessian"]])
        if point.curvature is None:
            self._wants_hessian = self._together
            self._fetch_hessian(point)
        return point.curvature.copy()

    def hessp(self, x: Any, p: Any) -> Array:
        """The Hessian times `p`, without the matrix. Each product is a request."""
        point, directions = self._at(x), self.unpack(p)
        along = {f"grad_{name}_grad": direction for name, direction in directions.items()}
        outputs = [f"grad_{name}" for name in directions]
        if not self._results:
            self._fetch(point, with_slope=self._together)
        sent = along | self._seeds(None)
        return flattened(self._send("double-grad", point, sent, outputs=outputs).values())

    @property
    def _is_scalar(self) -> bool:
        return list(self._results.values()) == [()]

    def _at(self, x: Any, y: Any = None) -> _Point:
        vector, time = (x, None) if y is None else (y, float(x))
        last = self._last
        is_then = last is not None and (last.time == time or not self._takes_time)
        if last is None or not (is_then and np.array_equal(last.vector, vector)):
            last = self._last = _Point(np.array(vector), time)
        return last

    def _fetch(self, point: _Point, with_slope: bool) -> None:
        if self._wants_hessian and self._is_scalar:
            self._fetch_hessian(point)
            return
        if with_slope:
            found = self._send(
                "jacobian", point, layout="dense" if self._is_scalar else self._layout
            )
            names = [name for name in found if f"jacobian_{name}" in found]
        else:
            found = self._send("forward", point)
            names = [name for name in found if found[name].dtype in FLOATS]
        self._results = {name: found[name].shape for name in names}
        point.value = flattened(_dense(found[name]) for name in names)
        if with_slope:
            matrices = [found[f"jacobian_{name}"] for name in names]
            point.slope = _matrix(list(map(_dense, matrices)) if self._is_scalar else matrices)

    def _fetch_hessian(self, point: _Point) -> None:
        slopes = [f"grad_{name}" for name in self._packing.names]
        outputs = ["hessian", *self._results, *slopes]
        hessian, value, *gradient = self._send(
            "hessian", point, outputs=outputs, layout=self._layout
        ).values()
        point.value, point.slope = flattened([value]), flattened(gradient)[None]
        point.curvature = _matrix([hessian])

    def _seeds(self, multipliers: Any) -> dict[str, Any]:
        if multipliers is None and not self._is_scalar:
            raise ValueError(
                f"a Hessian is of one number, but the results have the shapes {self._results}: "
                "sum them in the program, or call hess(x, multipliers)"
            )
        if multipliers is None:
            return {}
        weights = Packing(f"grad_{name}" for name in self._results)
        weights.show({f"grad_{name}": np.empty(shape) for name, shape in self._results.items()})
        return weights.unpack(multipliers)

    def _send(
        self, mode: str, point: _Point, more: Mapping[str, Any] | None = None, **options: Any
    ) -> Result:
        inputs = {**self._fixed, **self.unpack(point.vector), **(more or {})}
        if point.time is not None and self._takes_time:
            if np.ndim(inputs.get(self._time, 0)):
                raise ValueError(f"{self._time} is a fixed tensor: name another input as time=")
            inputs[self._time] = point.time
        wrt = None if mode == "forward" else self._packing.names
        try:
            return self._function.mode(mode)(inputs, wrt=wrt, **self._options, **options)
        except RequestError as error:
            is_missing = error.field == f"inputs.{self._time}" and self._time not in inputs
            if point.time is None or not is_missing:
                raise
        # Only the service can say whether the program reads the time.
        self._takes_time = True
        return self._send(mode, point, more, **options)


def _dense(tensor: Array | SparseArray) -> Array:
    return tensor.to_dense() if isinstance(tensor, SparseArray) else tensor


def _matrix(blocks: Sequence[Any]) -> Any:
    """They stand one below another."""
    if not isinstance(blocks[0], SparseArray):
        return np.asarray(blocks[0] if len(blocks) == 1 else np.vstack(blocks), FLOAT64)
    parts = [block.to_scipy().astype(FLOAT64, copy=False) for block in blocks]
    return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")
