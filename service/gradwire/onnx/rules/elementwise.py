"""Operators that work element by element."""

from functools import partial, reduce

from gradwire.onnx.errors import UnconvertibleError
from gradwire.onnx.loading import dtype_of
from gradwire.onnx.numbers import SYMBOLS
from gradwire.onnx.site import Outcome, Rule, Site
from gradwire.onnx.values import dtype_text
from gradwire_ops.tensor.dtypes import INEXACT

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log Log1p "
    "Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh"
)
_SYMBOLS = SYMBOLS | {"And": "&", "Or": "|", "Xor": "^"}
_INFINITIES = {
    (True, True): "isinf({0})",
    (True, False): "{0} == -inf",
    (False, True): "{0} == inf",
    (False, False): 'zeros({0}.shape, "bool")',
}


def _infix(symbol: str, site: Site) -> str:
    return f" {symbol} ".join(site.operands(*range(len(site.inputs))))


def _divide(site: Site) -> str:
    if site.value(0).dtype in INEXACT:
        return _infix("/", site)
    return f"({site[0]} - onnx_integer_fmod({site[0]}, {site[1]})) // {site[1]}"


def _modulo(site: Site) -> str:
    if not site.flag("fmod"):
        return _infix("%", site)
    if site.value(0).dtype in INEXACT:
        return f"onnx_fmod({site[0]}, {site[1]})"
    return f"onnx_integer_fmod({site[0]}, {site[1]})"


def _power(site: Site) -> str:
    base, exponent = site.value(0), site.value(1)
    if base.dtype == exponent.dtype or (base.dtype in INEXACT and site.number(1)):
        return f"{base} ** {site.number(1) or exponent}"
    if base.dtype in INEXACT or exponent.dtype not in INEXACT:
        return f"{base} ** astype({exponent}, {base}.dtype)"
    return f'astype(astype({base}, "float64") ** {exponent}, {base}.dtype)'


def _extreme(function: str, site: Site) -> str:
    return reduce(lambda a, b: f"{function}({a}, {b})", site.operands(*range(len(site.inputs))))


def _clip(site: Site) -> str:
    bounds = [(site.number(at) or site[at]) if site.has(at) else "None" for at in (1, 2)]
    return site[0] if bounds == ["None", "None"] else f"clip({site[0]}, {', '.join(bounds)})"


def _cast(site: Site) -> str:
    dtype = dtype_of(site.attribute("to"))
    return site[0] if dtype == site.value(0).dtype else f"astype({site[0]}, {dtype_text(dtype)})"


def _is_infinite(site: Site) -> str:
    return _INFINITIES[site.flag("detect_negative", 1), site.flag("detect_positive", 1)].format(
        site[0]
    )


def _gelu(site: Site) -> str:
    options = site.choice("approximate", "none", {"none": "", "tanh": ', approximate="tanh"'})
    return f"gelu({site[0]}{options})"


def _dropout(site: Site) -> Outcome:
    x, kept = site[0], f'ones({site[0]}.shape, "bool")'
    if not site.has(2):
        return x, kept
    training, ratio = site.value(2).firm, site.value(1).known if site.has(1) else None
    if (training and training.declared() == [False]) or (ratio and ratio.declared() == [0]):
        return x, kept
    if (
        training
        and training.declared()
        and (ratio or not site.has(1))
        and not (ratio and ratio.inputs)
    ):
        raise UnconvertibleError(
            "it is in training mode, and so random; export the model after eval()"
        )
    is_plain = f"~{site[2]} | ({site[1]} == 0)" if site.has(1) else f"~{site[2]}"
    return f'require({x}, {is_plain}, "Dropout is random in training mode")', kept


RULES: dict[str, Rule] = {
    **{name: lambda site: f"{site.operator.lower()}({site[0]})" for name in _SAME_NAME.split()},
    **{name: partial(_infix, symbol) for name, symbol in _SYMBOLS.items()},
    "Neg": lambda site: f"-{site[0]}",
    "Not": lambda site: f"~{site[0]}",
    "Div": _divide,
    "Mod": _modulo,
    "Pow": _power,
    "Max": partial(_extreme, "maximum"),
    "Min": partial(_extreme, "minimum"),
    "Sum": partial(_infix, "+"),
    "Mean": lambda site: f"({_infix('+', site)}) / {len(site.inputs)}",
    "Where": lambda site: f"where({site[0]}, {', '.join(site.operands(1, 2))})",
    "Clip": _clip,
    "Cast": _cast,
    "CastLike": lambda site: f"astype({site[0]}, {site[1]}.dtype)",
    "IsInf": _is_infinite,
    "LeakyRelu": lambda site: f"leaky_relu({site[0]}, {site.text('alpha', 0.01)})",
    "Elu": lambda site: f"elu({site[0]}, {site.text('alpha', 1.0)})",
    "Gelu": _gelu,
    "Dropout": _dropout,
}
