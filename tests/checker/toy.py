"""A small library of NumPy kernels, written from the mathematics, with faults to switch on.

`TOY_FAULT` names the fault. With none, every kernel is right.
"""

import os
import signal
import time

import numpy as np

FAULT = os.environ.get("TOY_FAULT")
__version__ = "toy 1.0"


def run(op, mode, inputs, attrs):
    print("a kernel's chatter")
    if op in ("subtract", "maximum", "less_") and attrs["axis"] != -1:
        raise NotImplementedError("broadcasting at an axis")
    with np.errstate(all="ignore"):
        if op == "less_":
            return _less_in_place(inputs["x"], inputs["y"])
        if op == "sigmoid":
            return _sigmoid(mode, inputs)
        if op == "sum":
            return _sum(mode, inputs, attrs["axis"], attrs["keepdims"])
        if op in ("where", "subtract", "maximum"):
            return _piecewise_linear(op, mode, inputs, attrs.get("ties"))
    raise NotImplementedError


def _less_in_place(x, y):
    return {"out": (x < y).astype(x.dtype if FAULT == "keeps dtype" else bool)}


def _sigmoid(mode, inputs):
    x = inputs["x"]
    value, mirrored = 1 / (1 + np.exp(-x)), 1 / (1 + np.exp(x))
    if mode == "forward":
        return {"out": value}
    if mode != "grad":
        raise NotImplementedError(mode)
    if FAULT == "hangs" and not x.shape and "grad_out" in inputs:
        time.sleep(3600)
    slope = value * (1 - value if FAULT == "tail collapses" else mirrored)
    return {"grad_x": inputs.get("grad_out", np.float32(1)) * slope}


def _piecewise_linear(op, mode, inputs, ties):
    """The derivative for each side is a weight, and a weight of 0 selects nothing."""
    x, y = inputs["x"], inputs["y"]
    if op == "where":
        condition = inputs["condition"]
        out, weights = np.where(condition, x, y), {"x": condition, "y": ~condition}
    elif op == "subtract":
        out, weights = x - y, {"x": 1, "y": -1}
        only_y = "grad_y_grad" in inputs and "grad_x_grad" not in inputs
        if FAULT == "loses minus" and only_y and y.shape != out.shape:
            weights["y"] = 1
    else:
        if FAULT == "ties to x" or (FAULT == "tie rule changes" and mode == "double-grad"):
            ties = "x"
        shares = {"split": (0.5, 0.5), "x": (1, 0), "y": (0, 1), "none": (0, 0)}[ties]
        weights = {"x": (x > y) + shares[0] * (x == y), "y": (y > x) + shares[1] * (x == y)}
        out = np.maximum(x, y)

    def through(name, incoming):
        weight = np.broadcast_to(weights[name], out.shape).astype(out.dtype)
        if FAULT == "multiplies by mask" and mode == "double-grad":
            return weight * incoming
        return np.where(weight != 0, weight * incoming, 0)

    def pushed(spelling):
        sent = [name for name in "xy" if spelling.format(name) in inputs]
        return sum((through(n, inputs[spelling.format(n)]) for n in sent), np.zeros_like(out))

    if mode == "forward":
        return {"out": out}
    if mode == "jvp":
        return {"out": out, "tangent_out": pushed("tangent_{}")}
    if mode == "double-grad":
        zeros = {f"grad_{name}": np.zeros_like(inputs[name]) for name in "xy"}
        return {**zeros, "grad_out_grad": pushed("grad_{}_grad")}
    seed = inputs.get("grad_out", np.ones_like(out))
    return {f"grad_{n}": _unbroadcast(through(n, seed), inputs[n].shape) for n in "xy"}


def _unbroadcast(gradient, shape):
    gradient = gradient.sum(tuple(range(gradient.ndim - len(shape))))
    return gradient.sum(tuple(at for at, n in enumerate(shape) if n == 1), keepdims=True)


def _sum(mode, inputs, axis, keepdims):
    x = inputs["x"]
    if not isinstance(x, dict) or mode not in ("forward", "grad"):
        raise NotImplementedError("all but the sparse sum and its gradient")
    axes = axis or tuple(range(len(x["shape"])))
    if mode == "forward":
        return {"out": _dense(x).sum(axes, keepdims=keepdims)}

    kept = [1 if at in axes else extent for at, extent in enumerate(x["shape"])]
    seed = inputs.get("grad_out", np.ones(kept, x["values"].dtype))
    if isinstance(seed, dict):
        seed = _sparse_seed(seed)
    spread = np.broadcast_to(seed.reshape(kept), x["shape"])
    coordinates = _coordinates(x)
    if FAULT == "first axis only" and len(axes) > 1:
        # As if the other axes had not been summed, so only their first position is found.
        spread = spread * np.prod([np.indices(x["shape"])[at] == 0 for at in axes[1:]], axis=0)
    if FAULT == "last row" and x["layout"] == "csr":
        coordinates[-2] = x["shape"][-2] - 1
    if FAULT == "int32 as int64" and x["layout"] == "coo" and x["indices"].dtype == np.int32:
        raw = np.concatenate([x["indices"].ravel(), np.zeros(x["indices"].size, np.int32)])
        extents = np.array(x["shape"][: len(coordinates)])[:, None]
        coordinates = raw.view(np.int64).reshape(coordinates.shape) % extents
    return {"grad_x": {**x, "values": spread[tuple(coordinates)].astype(x["values"].dtype)}}


def _sparse_seed(seed):
    values = seed["values"]
    if FAULT == "crashes on empty" and not len(values) and seed["shape"] == (3,):
        os.kill(os.getpid(), signal.SIGKILL)
    dense = _dense(seed)
    if FAULT == "reads another entry" and values.size:
        return np.where(dense == 0, values.flat[0], dense)
    return dense


def _coordinates(x):
    if x["layout"] == "coo":
        return x["indices"].astype(np.int64)
    counts = np.diff(x["crow_indices"].reshape(-1, x["shape"][-2] + 1)).ravel()
    rows = np.unravel_index(np.repeat(np.arange(counts.size), counts), x["shape"][:-1])
    return np.array([*rows, x["col_indices"]], np.int64)


def _dense(x):
    dense = np.zeros(x["shape"], x["values"].dtype)
    np.add.at(dense, tuple(_coordinates(x)), x["values"])
    return dense
