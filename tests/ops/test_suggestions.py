"""A name is suggested only where it is likely to be what was meant."""

import pytest

from gradwire_ops import suggestions
from gradwire_ops.catalog.declaring.declaration import MODES
from gradwire_ops.catalog.registry import OPS, OPS_AND_ALIASES
from gradwire_ops.errors import RefusalError, unknown_name
from gradwire_ops.program.values.makers import MAKERS
from gradwire_ops.suggestions import nearest_name
from gradwire_ops.tensor.dtypes import BY_NAME
from tests.ops.running import prepare

MEANT = (
    "sigmiod:sigmoid smu:sum Softmax:softmax sofmax:softmax matmult:matmul exo:None tnah:tanh "
    "norm:vector_norm cat:concat concatenate:concat clamp:clip arcsin:asin power:pow mul:multiply "
    "unsqueeze:expand_dims permute:transpose reduce_sum:sum np.linalg.solve:solve pmax:maximum "
    "gammaln:lgamma conv2d:conv eig:None lu:None erfi:None fft2:None gamma:None logm:None "
    "median:None kron:None dim:None p:None q:None"
)


def test_ops():
    wanted = dict(pair.split(":") for pair in MEANT.split())
    assert {name: str(nearest_name(name, OPS_AND_ALIASES)) for name in wanted} == wanted


@pytest.mark.parametrize(
    ("program", "meant"),
    [
        ("sum(x, dim=0)", "axis"),
        ("sum(x, keepdim=True)", "keepdims"),
        ("transpose(x, dims=[0])", "axes"),
        ("tile(x, dims=[2])", "reps"),
        ("std(x, ddof=1)", "correction"),
        ("vector_norm(x, p=1)", "ord"),
        ("sum(x, p=1)", None),
        ("sin(x, dim=0)", None),
        ("mean(x, ddof=1)", None),
    ],
)
def test_another_librarys_argument_is_translated_only_where_ours_is_valid(program, meant):
    with pytest.raises(RefusalError) as caught:
        prepare(program, "forward", {"x": [1.0]})
    assert (f"did you mean '{meant}'" if meant else "'. Valid: 'x'") in caught.value.detail


def test_the_words():
    assert unknown_name("mode", "dubble-grad", MODES) == (
        "unknown mode 'dubble-grad'; did you mean 'double-grad'? "
        "Valid: 'forward', 'grad', 'double-grad', 'jvp'"
    )
    assert unknown_name("output", "grad_X", ["grad_x"]).endswith("did you mean 'grad_x'?")
    assert unknown_name("input", "w", ["x"]) == "unknown input 'w'. Valid: 'x'"
    assert unknown_name("op", "eig", OPS) == "unknown op 'eig'"


def test_every_translation_leads_to_a_name_of_ours():
    parts = {part.name for op in OPS.values() for part in (*op.inputs, *op.attrs)}
    ours = {*OPS, *MAKERS, *MODES, *BY_NAME, *parts, "grad_out"}
    assert suggestions._THEIRS.keys() - ours == set()


@pytest.mark.parametrize(
    ("target", "sent", "words"),
    [
        ("pi * x", "x pi", "'pi' is the constant 3.14159 .* rename"),
        ("x + inf", "x inf", "'inf' is the constant inf"),
        ("x", "x grad_nan", "'nan' is the constant nan"),
        ("grad(x * pi, pi)", "x", "column 1: 'pi' is the constant"),
        ("lam * x", "x lambda", "'lambda' is a keyword .* 'lambda_'"),
        ("x + lambda * sum(x)  # if", "x", "column 5: 'lambda' is a keyword"),
        ("lambda * x", "x", "column 1: 'lambda' is a keyword"),
        ("  a = x\n  lambda = 2\n  return a * lambda", "x", "line 2, column 3: 'lambda' is a"),
        ("x @ in + class", "x", "column 5: 'in' is a keyword"),
        ("mean(return)", "x", "column 6: 'return' is a keyword"),
        ("yield - x", "x", "'yield' is a keyword"),
        ("return x +", "x", "invalid syntax"),
        ("x if x else", "x", "invalid syntax|expected"),
        ("lambda a: x", "x", "is needed here, not a function"),
        ("k = 2; k * x", "x k", "assigns it before reading it"),
        ("x * NaN", "x", "needs the input 'NaN'; for the constant, write nan"),
        ("sum(x, keepdims=true)", "x", "write True"),
        ("sum", "x dim", r"did you mean 'axis'\? That is an attribute"),
        ("max", "x y", "use maximum"),
        ("x[i]", "x i", "'i' was sent as floats"),
        ("take", "x indices", "'indices' was sent as floats"),
        ("x[floor(x[0] / 2 > 0) * 1.0]", "x", r"use astype\(i, .int64.\)$"),
    ],
)
def test_a_name_that_cannot_be_used_is_explained(target, sent, words):
    with pytest.raises(RefusalError, match=words):
        prepare(target, "forward", {name: [1.0] for name in sent.split()})
