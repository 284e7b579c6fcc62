"""Operators that work along axes."""

from functools import partial

from gradwire.onnx.numbers import written
from gradwire.onnx.site import Outcome, Rule, Site, Unpacked, keywords
from gradwire_ops.tensor.dtypes import BOOL, INEXACT, INT64, UINT64, extremes


def _reduce(function: str, site: Site) -> Outcome:
    x = site.value(0)
    axes = site.settled(1, "axes") if site.has(1) else site.attribute("axes", [])
    if not axes and site.flag("noop_with_empty_axes"):
        return f"abs({x})" if function == "vector_norm" else x.name
    options = f", {written(axes)}" if axes else ""
    options += keywords(keepdims=(site.flag("keepdims", 1), False))
    if function in ("max", "min"):
        if x.dtype == BOOL:
            return f"{'any' if function == 'max' else 'all'}({x}{options})"
        shape = x.type.shape or ()
        if any(shape[axis] == 0 for axis in (axes or range(len(shape))) if shape):
            limits = ("-inf", "inf") if x.dtype in INEXACT else extremes(x.dtype)
            return f"full(sum({x}{options}).shape, {limits[function == 'min']}, {x}.dtype)"
    result = f"{function}({x}{options})"
    keeps_dtype = function in ("max", "min") or (
        function in ("sum", "prod") and x.dtype in (INT64, UINT64)
    )
    return result if x.dtype in INEXACT or keeps_dtype else f"astype({result}, {x}.dtype)"


def _before_its_definition(term: str, outer: str, site: Site) -> Outcome:
    """Until opset 18 these had their axes as an attribute, and no definition."""
    if site.scope.opset >= 18:
        return None
    x, options = site[0], f"{site.text('axes', None)}, {site.flag('keepdims', 1)}"
    return f"astype({outer}(sum({term}({x}), {options})), {x}.dtype)"


def _position(function: str, site: Site) -> str:
    x, axis = site[0], site.text("axis", 0)
    options = axis + keywords(keepdims=(site.flag("keepdims", 1), False))
    if site.flag("select_last_index"):
        return f"{x}.shape[{axis}] - 1 - {function}(flip({x}, {axis}), {options})"
    return f"{function}({x}, {options})"


def _running(function: str, neutral: int, site: Site) -> str:
    x, (axis,) = site.value(0), site.sizes(1, "axis")
    axis_text = written(axis)

    def turned(tensor: str) -> str:
        return f"flip({tensor}, {axis_text})" if site.flag("reverse") else tensor

    terms = turned(x.name)
    terms = f"onnx_delayed({terms}, {axis_text}, {neutral})" if site.flag("exclusive") else terms
    dtype = "" if x.dtype in INEXACT else f", {x}.dtype"
    return turned(f"{function}({terms}, {axis_text}{dtype})")


def _top(site: Site) -> Outcome:
    (count,) = site.sizes(1, "k")
    function = "topk" if site.flag("largest", 1) else "onnx_bottom_k"
    return Unpacked(f"{function}({site[0]}, {written(count)}, {site.text('axis', -1)})", 2)


def _along(function: str, site: Site) -> str:
    return f"{function}({site[0]}, {site.text('axis', -1)})"


def _normalised(site: Site) -> str:
    return f"onnx_normalised({site[0]}, {site.text('axis', -1)}, {site.text('p', 2)})"


RULES: dict[str, Rule] = {
    "ReduceSum": partial(_reduce, "sum"),
    "ReduceMean": partial(_reduce, "mean"),
    "ReduceProd": partial(_reduce, "prod"),
    "ReduceMax": partial(_reduce, "max"),
    "ReduceMin": partial(_reduce, "min"),
    "ReduceL2": partial(_reduce, "vector_norm"),
    "ReduceLogSumExp": partial(_reduce, "logsumexp"),
    "ReduceL1": partial(_before_its_definition, "abs", ""),
    "ReduceSumSquare": partial(_before_its_definition, "square", ""),
    "ReduceLogSum": partial(_before_its_definition, "", "log"),
    "ArgMax": partial(_position, "argmax"),
    "ArgMin": partial(_position, "argmin"),
    "CumSum": partial(_running, "cumsum", 0),
    "CumProd": partial(_running, "cumprod", 1),
    "LogCumSumExp": partial(_along, "logcumsumexp"),
    "TopK": _top,
    "Softmax": partial(_along, "softmax"),
    "LogSoftmax": partial(_along, "log_softmax"),
    "Hardmax": partial(_along, "onnx_hardmax"),
    "LpNormalization": _normalised,
}
