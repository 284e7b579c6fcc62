"""What someone who wrote an unknown name may have meant: a near spelling, or another library's."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

_LONGEST_COMPARED = 80
_CLOSE = 0.75
# One letter in four is too little to go on, unless the names also start alike.
_VERY_CLOSE = 0.8
_NAMESPACE = re.compile(r"^(?:(?:np|numpy|jnp|torch|tf|paddle|linalg|nn)\.|reduce_|elementwise_)+")

# Our name: what NumPy, PyTorch, JAX, TensorFlow, Paddle, R and MATLAB call it, in lower case.
_THEIRS = {
    # Ops
    "abs": "absolute fabs",
    "acos": "arccos",
    "acosh": "arccosh",
    "add": "plus",
    "argmax": "which.max",
    "argmin": "which.min",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "astype": "cast to type convert_element_type",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "attention": "scaled_dot_product_attention dot_product_attention sdpa",
    "avg_pool": "avg_pool1d avg_pool2d avg_pool3d",
    "batch_norm": "batchnorm",
    "broadcast_to": "expand expand_as broadcast",
    "ceil": "ceiling",
    "cholesky": "chol",
    "clip": "clamp clip_by_value clamp_min clamp_max",
    "concat": "cat concatenate hstack vstack horzcat vertcat cbind rbind",
    "conj": "conjugate",
    "conv": "conv1d conv2d conv3d",
    "conv_transpose": "conv_transpose1d conv_transpose2d conv_transpose3d conv2d_transpose",
    "digamma": "psi",
    "divide": "div true_divide truediv rdivide",
    "equal": "eq",
    "equal_all": "array_equal isequal",
    "expand_dims": "unsqueeze",
    "expm": "matrix_exp",
    "eye": "identity",
    "flip": "reverse rev fliplr flipud",
    "grad": "gradient backward vjp",
    "greater": "gt",
    "greater_equal": "ge",
    "index_add": "scatter_add segment_sum",
    "inv": "inverse",
    "isfinite": "is_finite",
    "isinf": "is_inf",
    "isnan": "is_nan",
    "layer_norm": "layernorm",
    "less": "lt",
    "less_equal": "le",
    "lgamma": "gammaln loggamma",
    "log": "ln",
    "log_sigmoid": "logsigmoid log_expit",
    "matmul": "mm bmm mv mtimes",
    "max": "amax a_max clip_value_max",
    "max_pool": "max_pool1d max_pool2d max_pool3d",
    "maximum": "pmax",
    "mean": "average avg",
    "min": "amin a_min clip_value_min",
    "minimum": "pmin",
    "moveaxis": "movedim",
    "multiply": "mul times",
    "ndtr": "pnorm",
    "ndtri": "qnorm",
    "negative": "neg uminus",
    "not_equal": "ne",
    "one_hot": "onehot",
    "pow": "power float_power",
    "prod": "product",
    "put_along_axis": "scatter scatter_reduce",
    "remainder": "mod floormod floor_mod",
    "repeat": "repeat_interleave",
    "reshape": "view flatten ravel",
    "roll": "circshift",
    "round": "rint around",
    "sigmoid": "expit logistic plogis",
    "sign": "sgn",
    "silu": "swish",
    "slogdet": "logdet",
    "solve": "linsolve mldivide",
    "std": "sd stddev",
    "stop_gradient": "detach",
    "subtract": "sub minus",
    "take": "index_select",
    "take_along_axis": "gather take_along_dim",
    "tile": "repmat",
    "to_dense": "todense toarray",
    "topk": "top_k",
    "transpose": "permute permute_dims swapaxes aperm t",
    "var": "variance",
    "vector_norm": "norm vecnorm p_norm",
    "where": "select ifelse",
    # Attributes and inputs
    "axes": "dims perm axis",
    "axis": "dim dims dimension axes",
    "bias": "beta offset",
    "condition": "cond mask pred",
    "correction": "ddof unbiased",
    "dtype": "datatype",
    "eps": "epsilon",
    "equation": "subscripts",
    "indices": "index idx",
    "keepdims": "keepdim keep_dim keep_dims",
    "negative_slope": "alpha slope",
    "ord": "p order",
    "pad_width": "pad paddings padding",
    "reps": "dims multiples repeats repeat_times",
    "shape": "size newshape dims",
    "shift": "shifts",
    "value": "constant_values",
    "values": "source src updates",
    "weight": "gamma scale",
    "x": "input a x1 tensor",
    "y": "other b x2 exponent",
    # Modes, dtypes and the query
    "double-grad": "hvp",
    "grad_out": "grad_output grad_outputs cotangent",
    "jvp": "tangent",
    "bfloat16": "bf16",
    "float16": "fp16 f16",
    "float32": "fp32 f32",
    "float64": "fp64 f64",
}
# Functions in their own right, which only look like ours.
_NOT_TYPOS = """
    acot addmm addmv addr celu cond cosd cosdg cosm1 cot coth csc cummax cummin eig eigvals erfi
    exp1 exp10 expi expn fft2 fmod gamma glu hardtanh hfft i0 i1 ifft2 iinfo inf irfftn isin
    isneginf isposinf isreal logaddexp2 logm long lu median nanargmax nanargmin nancumprod nancumsum
    powm1 prelu relu6 rfft2 rfftn rrelu selu sind sindg softmin sqrtm stdtr tand tandg unstack
"""


def nearest_name(name: str, valid: Iterable[str]) -> str | None:
    """The one of `valid` that `name` stands for, if any is likely."""
    known = {ours[:_LONGEST_COMPARED].lower(): ours for ours in valid}
    written = name[:_LONGEST_COMPARED].lower()
    bare = _NAMESPACE.sub("", written)
    translations = (ours for ours, theirs in _THEIRS.items() if bare in theirs.split())
    for candidate in (written, bare, *translations):
        if candidate in known:
            return known[candidate]
    if bare in _NOT_TYPOS.split():
        return None
    best = max(known, key=lambda ours: _likeness(written, ours), default="")
    return known[best] if best and _likeness(written, best) else None


def _likeness(written: str, ours: str) -> float:
    """From `_CLOSE` to 1, or else 0."""
    matcher = SequenceMatcher(None, ours, written)
    if matcher.quick_ratio() < _CLOSE:
        return 0
    swaps = (ours[:at] + ours[at + 1] + ours[at] + ours[at + 2 :] for at in range(len(ours) - 1))
    if written in swaps:
        return 1
    ratio = matcher.ratio()
    return ratio if ratio >= (_CLOSE if written[:1] == ours[:1] else _VERY_CLOSE) else 0
