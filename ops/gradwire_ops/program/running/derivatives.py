"""`grad`, `jvp`, `jacobian` and `hessian` within a program."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gradwire_ops.catalog.declaring.operands import Value, carrier_of
from gradwire_ops.catalog.ops.conversions import astype
from gradwire_ops.control.jacobians import dense_jacobians
from gradwire_ops.errors import (
    InvalidProgramError,
    NotDifferentiableError,
    ShapeMismatchError,
    quoted,
)
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.program.steps import Callee
from gradwire_ops.program.text.reserved import why_reserved
from gradwire_ops.program.values.lists import Items, is_sequence, items_of, length_of
from gradwire_ops.program.values.problems import NotConstantError
from gradwire_ops.program.values.tensors import (
    as_dense,
    as_tensor,
    describe,
    is_tensor,
    not_a_tensor,
)
from gradwire_ops.tensor.dense import MAX_RANK
from gradwire_ops.tensor.dtypes import FLOATS, INEXACT
from gradwire_ops.transforms.differentiate import gradients, tangents

if TYPE_CHECKING:
    from gradwire_ops.program.running.machine import Machine


def differentiate(
    machine: "Machine", function: str, callee: Callee, arguments: Sequence[Any]
) -> Any:
    form = "jvp(y, x, t)" if function == "jvp" else f"{function}(y, x)"
    if callee.wrt is None or callee.keywords or len(arguments) != 2 + (function == "jvp"):
        raise InvalidProgramError(
            f"write {form}, where x is the name of an input or variable, or a list of such names"
        )
    is_list = isinstance(callee.wrt, tuple)
    names = callee.wrt if isinstance(callee.wrt, tuple) else (callee.wrt,)
    xs = list(items_of(arguments[1])) if is_list else [arguments[1]]
    y = as_tensor(machine.graph, arguments[0])
    for name, x in zip(names, xs, strict=True):
        _check(machine, form, name, y, x)
    result, targets = carrier_of(y), list(map(carrier_of, xs))
    found: Sequence[Node | None]
    if function == "jvp":
        given = arguments[2] if is_list else (arguments[2],)
        if not is_sequence(given) or length_of(given) != len(xs):
            raise InvalidProgramError(f"{form} needs a list of {len(xs)} tangents, one for each x")
        seeds = [(carrier_of(x), _tangent(x, t)) for x, t in zip(xs, items_of(given), strict=True)]
        found, xs, names, is_list = tangents(seeds, [result]), [y], (", ".join(names),), False
    elif function == "grad":
        found = gradients([(result, result.filled(1))], targets)
    elif function == "jacobian":
        found = dense_jacobians(result, targets)
    elif is_list:
        raise InvalidProgramError(
            "hessian takes one name: for a block, write jacobian(grad(y, a), b)"
        )
    else:
        (slope,) = gradients([(result, result.filled(1))], targets)
        y, found = xs[0], [None] if slope is None else dense_jacobians(slope, targets)
    values = [
        _or_zeros(machine, function, name, y, x, derivative)
        for name, x, derivative in zip(names, xs, found, strict=True)
    ]
    return Items(machine.journal, values) if is_list else values[0]


def check_steps_apart(
    machine: "Machine",
    place: str,
    inits: Sequence[Node],
    starts: Sequence[Node],
    lasts: Sequence[Node],
) -> None:
    """Refuses a `grad` of what one step computed from a variable, if the next step takes it."""
    following = dict(zip(starts, lasts, strict=True))
    for init, start, last in zip(inits, starts, lasts, strict=True):
        for y in machine.derived_by.pop(start, ()):
            now = machine.lineage.behind([y], stop_at=[start])
            before = [following[x] for x in now if x in following and x is not start]
            if last is not start and (
                init in now or last in machine.lineage.behind(before, [start])
            ):
                raise _across_paths(frozenset([place]))


def _check(machine: "Machine", form: str, name: str, y: Value, x: Any) -> None:
    owner = machine.frame.scope.owner(name)
    if owner is None:
        raise InvalidProgramError(why_reserved(name))
    if not is_tensor(x):
        raise (
            not_a_tensor(x)
            if describe(x) == "a function"
            else InvalidProgramError(f"{form} needs an input or a variable, not {describe(x)}")
        )
    is_matrix = form.startswith(("jacobian", "hessian"))
    for role, value in [("y", y), ("x", x)]:
        if value.dtype not in (FLOATS if is_matrix else INEXACT):
            raise NotDifferentiableError(
                f"{form} needs {role} to be floating{'' if is_matrix else ' or complex'}, "
                f"not {value.dtype}: use astype, or the request's cast field"
            )
        if is_matrix and isinstance(value, SparseNode):
            raise NotDifferentiableError(f"{form} needs {role} to be dense: use to_dense first")
    if is_matrix and len(x.shape) + len((x if form[0] == "h" else y).shape) > MAX_RANK:
        raise ShapeMismatchError(f"{form} would have a rank above the limit, {MAX_RANK}")
    target, lineage = carrier_of(x), machine.lineage
    if target in lineage.versions:
        behind = lineage.behind([carrier_of(y)], stop_at=[target])
        if not behind.isdisjoint(lineage.versions[target]):
            raise _across_paths(
                frozenset([lineage.loops[target]] if target in lineage.loops else [])
            )
    elif target in lineage.loops:
        machine.derived_by.setdefault(target, []).append(carrier_of(y))


def _across_paths(loops: frozenset[str]) -> NotConstantError:
    error = NotConstantError(
        "y was computed from x within an earlier branch or step: take the derivative there, or "
        "compute y again from x"
    )
    error.loops = loops
    return error


def _tangent(x: Value, given: Any) -> Node:
    target = carrier_of(x)
    if isinstance(x, SparseNode):
        if not isinstance(given, SparseNode) or given.pattern != x.pattern:
            raise ShapeMismatchError(
                "the tangent of a sparse x must have its entries, as 2 * x has"
            )
        return astype(given.carrier, target.dtype)
    tangent = as_dense(target.graph, given)
    if tangent.shape and tangent.shape != x.shape:
        raise ShapeMismatchError(
            f"the tangent has shape {list(tangent.shape)}, but x has shape {list(x.shape)}"
        )
    return astype(tangent, target.dtype).broadcast(target.shape)


def _or_zeros(
    machine: "Machine", function: str, name: str, y: Value, x: Value, found: Node | None
) -> Value:
    target = carrier_of(x)
    if found is None:
        machine.advise(
            "no_dependence",
            f"this {function} is 0 whatever the values: what it differentiates does not depend on "
            f"{quoted(name)} as last assigned, or only through steps with no derivative",
        )
        is_matrix = function in ("jacobian", "hessian")
        found = target.filled(0).broadcast((*y.shape, *x.shape) if is_matrix else target.shape)
    return x.with_carrier(found) if isinstance(x, SparseNode) else found
