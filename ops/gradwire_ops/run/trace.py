"""From a call's signature to the graph of the outputs that it asks for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from gradwire_ops.advice import Advice, bounded
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.catalog.declaring.operands import (
    Value,
    as_node,
    carrier_of,
    common_dtype,
    reduction_axes,
)
from gradwire_ops.control.pruning import pruned
from gradwire_ops.control.sharing import shared
from gradwire_ops.errors import (
    InvalidOutputError,
    InvalidRequestError,
    NotDifferentiableError,
    RefusalError,
    quoted,
    unknown_name,
)
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.primitives.leaves import full_like
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.program.interpret import MissingInputError, interpret
from gradwire_ops.program.of_op import operand_names, program_of
from gradwire_ops.program.steps import Program
from gradwire_ops.program.values.cells import UNASSIGNED
from gradwire_ops.program.values.problems import Unusable
from gradwire_ops.program.values.tensors import as_tensor
from gradwire_ops.run.binding import Binder
from gradwire_ops.run.checks import InputCheck, ValidPattern
from gradwire_ops.run.constants import check_constants
from gradwire_ops.run.mapping import Mapped
from gradwire_ops.run.matrices.outputs import check_real, matrices_of, problem_of
from gradwire_ops.run.mistakes import missing_input, unknown_input
from gradwire_ops.run.modes import (
    MATRIX_MODES,
    Meaning,
    Role,
    by_name,
    check_mode,
    check_options,
    default_outputs,
    derivatives_taken,
)
from gradwire_ops.run.signature import Signature
from gradwire_ops.sparsity.problem import Problem
from gradwire_ops.tensor.dense import Shape, reduced_shape
from gradwire_ops.tensor.dtypes import INEXACT
from gradwire_ops.tensor.values import TensorSpec
from gradwire_ops.transforms.differentiate import gradients, tangents

_OF_SEEDED = (Role.GRADIENT, Role.HESSIAN)


@dataclass(frozen=True)
class Trace:
    """`roots` follow `specs`: a node for a dense output, a pattern and values for a sparse one.

    `indices` names the inputs that are used as such, and `wrt` those behind a matrix's columns.
    One that `awaits_scheme` only describes its sparse matrices.
    """

    specs: dict[str, TensorSpec]
    roots: tuple[Node, ...]
    checks: tuple[InputCheck, ...]
    warnings: tuple[Advice, ...] = ()
    indices: frozenset[str] = frozenset()
    wrt: tuple[str, ...] = ()
    awaits_scheme: bool = False


def trace(signature: Signature, graph: Graph | None = None) -> Trace:
    tracer = _Tracer(signature, Graph() if graph is None else graph)
    specs: dict[str, TensorSpec] = {}
    roots: list[Node] = []
    for meaning in tracer.wanted:
        value = tracer.output(meaning)
        if isinstance(value, SparseNode):
            specs[meaning.name] = value.pattern.spec(value.dtype)
            roots += [value.pattern.node, value.values]
        else:
            roots.append(as_node(value))
            specs[meaning.name] = TensorSpec(roots[-1].dtype, value.shape)
    patterns = [ValidPattern(sent.name) for sent in signature.inputs if sent.sparse is not None]
    checks = *patterns, *tracer.binder.checks
    return Trace(
        specs,
        tuple(pruned(shared(roots))),
        checks,
        tracer.warnings(),
        tracer.indices,
        tuple(tracer.wrt) if signature.mode in MATRIX_MODES else (),
        signature.layout == "csr" and signature.scheme is None and bool(tracer.wanted_matrices),
    )


def matrix_problem(signature: Signature) -> Problem:
    """In a graph of its own, to which an analysis may add."""
    return _Tracer(signature, Graph()).problem


class _Tracer:
    def __init__(self, signature: Signature, graph: Graph) -> None:
        check_mode(signature.mode)
        check_options(signature.mode, signature.wrt, signature.layout)
        self.mode = signature.mode
        self.sent = {sent.name: sent for sent in signature.inputs}
        target, constants = signature.target, dict(signature.attrs)
        if isinstance(target, Op):
            program, constants = program_of(target, constants, self.sent), {}
            self.label = target.name
            self.through_integers = target.differentiates_integers and self.mode not in MATRIX_MODES
            offered, self.variables = operand_names(target, self.sent), program.results
        else:
            program, self.label, self.through_integers = target, "the program", False
            check_constants(program, constants, self.sent)
            also = (name for name in program.unless_assigned if name in self.sent)
            offered = tuple(name for name in (*program.inputs, *also) if name not in constants)
            self.variables = (*dict.fromkeys(program.results + program.inputs + program.variables),)
        self._check_names(target, program, offered, constants)
        self.signature, self.results = signature, program.results
        graph.counts_to_come = list(signature.entry_counts)
        self.binder = Binder(graph, signature.cast)
        names = [name for name in offered if name in self.sent]
        try:
            self.forward = interpret(program, graph, partial(self._bind, names), constants)
        except MissingInputError as error:
            raise self._missing(target, error.detail) from None
        self.inputs, values = self.mapped.inputs, self.forward.values
        self.values = {name: self.mapped.for_all(name, values[name]) for name in self.results}
        self.xs = [name for name, value in self.inputs.items() if self._differentiable(value)]
        self.rs = [name for name in self.results if self._differentiable(self.values[name])]
        if self.mode != "forward":
            self._check_differentiable(target)
        self.wrt = self._choose_wrt(signature.wrt)
        self.seeds: dict[str, Node] = {}
        self.directions: dict[str, Node] = {}
        self._bind_derivatives()
        self.wanted = self._choose_outputs(signature.outputs)
        self.wanted_matrices = [x for x in self.wanted if x.role in (Role.JACOBIAN, Role.HESSIAN)]
        if self.wanted_matrices:
            self._check_has_wrt()

    def output(self, meaning: Meaning) -> Value:
        role, subject = meaning
        if role is Role.VALUE:
            value = self.forward.values[subject]
            try:
                tensor = as_tensor(self.binder.graph, value)
            except RefusalError:
                problem = value.problem if isinstance(value, Unusable) else "is not a tensor"
                problem = "was never assigned" if value is UNASSIGNED else problem
                raise InvalidOutputError.of(subject, f"{quoted(subject)} {problem}") from None
            return self.mapped.for_all(subject, tensor)
        if meaning in self.wanted_matrices:
            return self._matrices[self.wanted_matrices.index(meaning)]
        if role is Role.GRADIENT:
            of, found = self.inputs[subject], self._gradients[subject]
        else:
            of, found = self.values[subject], self._tangents[subject]
        derivative = full_like(carrier_of(of), 0) if found is None else found
        return of.with_carrier(derivative) if isinstance(of, SparseNode) else derivative

    def warnings(self) -> tuple[Advice, ...]:
        needed = [subject for role, subject in self.wanted if role not in _OF_SEEDED]
        if any(role in _OF_SEEDED for role, _ in self.wanted):
            needed += self._seeds()
        found = self.forward.warnings(needed)
        if self.mode in ("jvp", "double-grad") and not self.directions:
            example = derivatives_taken(self.mode, self.xs[:1], ())[0].name
            problem = f"{self.mode} was sent no direction, so every derivative is 0"
            found.append(Advice("no_direction", f"{problem}: send one, such as {quoted(example)}"))
        return bounded(found)

    @cached_property
    def problem(self) -> Problem:
        seeds = self._seeds() if self.mode == "hessian" else {}
        results = [self.values[name] for name in seeds or (x.subject for x in self.wanted_matrices)]
        return problem_of(self.inputs, self.wrt, results, [*seeds.values()])

    @cached_property
    def _matrices(self) -> Sequence[Value]:
        dtype = common_dtype(self.inputs[name] for name in self.wrt)
        return matrices_of(self.problem, dtype, self.signature)

    @cached_property
    def _gradients(self) -> dict[str, Node | None]:
        names = [subject for role, subject in self.wanted if role is Role.GRADIENT]
        seeds = [(carrier_of(self.values[name]), seed) for name, seed in self._seeds().items()]
        if self.mode == "double-grad":
            first = self._pull(seeds, list(self.directions))
            pairs = zip(first, self.directions.values(), strict=True)
            seeds = [(gradient, along) for gradient, along in pairs if gradient is not None]
        return dict(zip(names, self._pull(seeds, names), strict=True))

    @cached_property
    def _tangents(self) -> dict[str, Node | None]:
        """Also `grad_R_grad`: a gradient is linear in its seed, and this is its transpose."""
        names = [name for role, name in self.wanted if role in (Role.TANGENT, Role.SEED_GRADIENT)]
        seeds = [(carrier_of(self.inputs[name]), along) for name, along in self.directions.items()]
        results = [carrier_of(self.values[name]) for name in names]
        found = tangents(seeds, results, self.through_integers)
        return dict(zip(names, found, strict=True))

    def _pull(self, seeds: Sequence[tuple[Node, Node]], names: Sequence[str]) -> list[Node | None]:
        targets = [carrier_of(self.inputs[name]) for name in names]
        return gradients(seeds, targets, self.through_integers)

    def _seeds(self) -> dict[str, Node]:
        if self.seeds:
            return self.seeds
        if len(self.rs) > 1:
            names = ", ".join(quoted(Meaning(Role.SEED, name).name) for name in self.rs)
            raise InvalidRequestError(
                f"there are several results, so send a gradient for at least one: {names}", "inputs"
            )
        return {self.rs[0]: full_like(carrier_of(self.values[self.rs[0]]), 1)}

    def _differentiable(self, value: Value) -> bool:
        return value.dtype in INEXACT or self.through_integers

    def _bind(self, names: Sequence[str], indices: frozenset[str]) -> dict[str, Value]:
        self.binder.checks.clear()
        self.indices = indices
        inputs = {name: self.binder.input(self.sent[name], name in indices) for name in names}
        self.mapped = Mapped(self.signature.vmap, inputs)
        return self.mapped.rows

    def _missing(self, target: Op | Program, name: str) -> InvalidRequestError:
        return InvalidRequestError(f"{self.label} {missing_input(target, name)}", f"inputs.{name}")

    def _check_names(
        self,
        target: Op | Program,
        program: Program,
        offered: Sequence[str],
        constants: Collection[str],
    ) -> None:
        taken = derivatives_taken(self.mode, offered, program.results)
        valid = dict.fromkeys([*offered, *(meaning.name for meaning in taken)])
        for name in self.sent:
            if name not in valid:
                problem = unknown_input(target, name, valid)
                raise InvalidRequestError(
                    f"{self.label} in {self.mode} mode: {problem}", f"inputs.{name}"
                )
        for name in program.required:
            if name not in self.sent and name not in constants:
                raise self._missing(target, name)

    def _check_differentiable(self, target: object) -> None:
        label = self.label
        if isinstance(target, Op) and not target.differentiable:
            raise NotDifferentiableError(
                f"{label} gives {self.values[self.results[0]].dtype}, which has no derivative: use "
                "forward"
            )
        if not self.xs or not self.rs:
            raise NotDifferentiableError(
                f"no {'result' if self.xs else 'input'} of {label} is floating or complex, so "
                'there is nothing to differentiate; "cast": "float64" converts integer inputs'
            )
        if self.mode in MATRIX_MODES:
            check_real(self.mode, self.inputs, self.values)

    def _choose_wrt(self, names: Sequence[str] | None) -> Sequence[str]:
        for name in names or ():
            if name not in self.inputs:
                raise InvalidRequestError(f"wrt: {unknown_name('input', name, self.xs)}", "wrt")
            if name not in self.xs:
                raise NotDifferentiableError(
                    f"wrt names {quoted(name)}, which is {self.inputs[name].dtype} and so has no "
                    'derivative; "cast": "float64" converts integer inputs other than indices',
                    "wrt",
                )
        return names or [name for name in self.xs if name not in self.signature.supplied]

    def _check_has_wrt(self) -> None:
        if not self.wrt and self.mode not in ("forward", "jvp"):
            raise InvalidRequestError(
                "every floating input came from a bundle or from defaults, and those get a "
                f"derivative only when asked: name some in wrt, such as {quoted(self.xs[0])}",
                "wrt",
            )

    def _bind_derivatives(self) -> None:
        taken = by_name(self.mode, self.variables, derivatives_taken(self.mode, self.xs, self.rs))
        for name, sent in self.sent.items():
            if name in self.inputs:
                continue
            if name not in taken or taken[name].role is Role.VALUE:
                raise InvalidRequestError(
                    f"{quoted(name)} belongs to a tensor that is absent, or is not floating or "
                    "complex, and so has no derivative",
                    f"inputs.{name}",
                )
            role, subject = taken[name]
            if role is Role.SEED:
                also = self._other_seed_shapes()
                self.seeds[subject] = self.binder.seed(sent, subject, self.values[subject], also)
            else:
                self.directions[subject] = self.binder.direction(
                    sent, subject, self.inputs[subject]
                )

    def _other_seed_shapes(self) -> tuple[Shape, ...]:
        """An op that reduces a sparse tensor takes `grad_out` with or without the summed axes."""
        op, x = self.signature.target, self.inputs.get("x")
        if not (isinstance(op, Op) and isinstance(x, SparseNode)):
            return ()
        attrs: dict[str, Any] = dict(self.signature.attrs or op.checked_attrs({}))
        if "keepdims" not in attrs:
            return ()
        axes = reduction_axes(attrs["axis"], x.ndim)
        dropped = tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes)
        return dropped, reduced_shape(x.shape, axes)

    def _choose_outputs(self, names: Sequence[str] | None) -> list[Meaning]:
        modes = ("hessian", "grad") if self.mode == "hessian" else (self.mode,)
        every = (x for mode in modes for x in default_outputs(mode, self.xs, self.results, self.rs))
        offered = by_name(self.mode, self.variables, every)
        if names is None:
            self._check_has_wrt()
            return default_outputs(self.mode, self.wrt, self.results, self.rs)
        if not names or len(set(names)) < len(names):
            raise InvalidRequestError("outputs must name at least one output, each once", "outputs")
        for name in names:
            if name not in offered:
                raise InvalidOutputError.of(name, unknown_name("output", name, offered))
        return [offered[name] for name in names]
