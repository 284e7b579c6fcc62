"""RNN, GRU and LSTM, whose loop is in `helpers/recurrent.gw`."""

from collections.abc import Iterator
from functools import partial

from gradwire.onnx.errors import UnconvertibleError
from gradwire.onnx.numbers import short_float, written
from gradwire.onnx.site import Outcome, Rule, Site, Unpacked
from gradwire_ops.errors import quoted

# Each is a function of v, with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[str, float | None, float | None]] = {
    "sigmoid": ("sigmoid({v})", None, None),
    "tanh": ("tanh({v})", None, None),
    "relu": ("relu({v})", None, None),
    "softplus": ("softplus({v})", None, None),
    "softsign": ("{v} / (1 + abs({v}))", None, None),
    "affine": ("{a} * {v} + {b}", 1.0, 0.0),
    "leakyrelu": ("leaky_relu({v}, {a})", 0.01, None),
    "thresholdedrelu": ("where({v} > {a}, {v}, 0)", 1.0, None),
    "scaledtanh": ("{a} * tanh({b} * {v})", 1.0, 1.0),
    "hardsigmoid": ("clip({a} * {v} + {b}, 0, 1)", 0.2, 0.5),
    "elu": ("elu({v}, {a})", 1.0, None),
}
_USUAL = {"RNN": [b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"]}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _recurrent(cell: str, site: Site) -> Outcome:
    backwards, usual = site.choice("direction", "forward", _DIRECTIONS), _USUAL[site.operator]
    functions = list(_activations(site, site.attribute("activations", usual * len(backwards))))
    is_lstm = site.operator == "LSTM"
    own = {"GRU": "linear_before_reset", "LSTM": "input_forget"}.get(site.operator)
    cells = []
    for side in range(len(backwards)):
        arguments = [functions[side * len(usual) + at] for at in range(len(usual))]
        arguments += [str(site.flag(own))] if own else []
        arguments += [f"{site[7]}[{side}]" if site.has(7) else "None"] if is_lstm else []
        cells.append(f"{cell}({', '.join(arguments)})")
    states = ", ".join(map(site.optional, (5, 6) if is_lstm else (5,)))
    tensors = ", ".join(map(site.optional, range(5)))
    settings = f"{written(backwards)}, {site.flag('layout')}"
    call = f"onnx_recurrent([{', '.join(cells)}], {tensors}, [{states}], {settings})"
    return Unpacked(call, 3 if is_lstm else 2)


def _activations(site: Site, names: list[bytes]) -> Iterator[str]:
    alphas, betas = (iter(site.attribute(f"activation_{x}", [])) for x in ("alpha", "beta"))
    limit = site.attribute("clip", None)
    argument = "v" if limit is None else f"clip(v, {written(-limit)}, {written(limit)})"
    for at, name in enumerate(names):
        if (key := name.decode(errors="replace").lower()) not in _ACTIVATIONS:
            raise UnconvertibleError(f"its activation is {quoted(key)}")
        formula, alpha, beta = _ACTIVATIONS[key]
        a, b = (
            x if x is None else short_float(next(given, x))
            for x, given in ((alpha, alphas), (beta, betas))
        )
        is_of_state = site.operator == "LSTM" and at % 3 == 2  # Only the gates' sums are clipped.
        body = formula.format(v="v" if is_of_state else argument, a=written(a), b=written(b))
        yield f"lambda v: {body}"


RULES: dict[str, Rule] = {
    "RNN": partial(_recurrent, "onnx_rnn_cell"),
    "GRU": partial(_recurrent, "onnx_gru_cell"),
    "LSTM": partial(_recurrent, "onnx_lstm_cell"),
}
