"""Converting a graph's nodes in turn, each by its rule or its definition."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gradwire.onnx import definitions
from gradwire.onnx.errors import ModelError, UnconvertibleError
from gradwire.onnx.folding import fold
from gradwire.onnx.loading import Proto
from gradwire.onnx.numbers import Formula
from gradwire.onnx.ordering import ordered, reads, subgraphs
from gradwire.onnx.rules import RULES
from gradwire.onnx.schemas import (
    FAULTS,
    NEWEST_OPSET,
    OWN_DOMAINS,
    inferred_types,
    schema_of,
    with_attributes,
)
from gradwire.onnx.scope import Scope
from gradwire.onnx.site import Outcome, Site, Unpacked
from gradwire.onnx.values import Known, Type, Value
from gradwire_ops.errors import quoted

# A program can hold no more than these.
_MOST_NODES, _DEEPEST = 200_000, 32
# A longer formula gets a line of its own, or reusing it could double its length again and again.
_LONGEST_FORMULA = 48
_MALFORMED = (
    *FAULTS,
    ArithmeticError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


def walk(scope: Scope, nodes: Sequence[Proto]) -> None:
    scope.conversion.nodes += len(nodes)
    if scope.depth > _DEEPEST:
        raise ModelError(
            f"functions and subgraphs nest more than {_DEEPEST} deep, or call themselves"
        )
    if scope.conversion.nodes > _MOST_NODES:
        raise ModelError(f"with its functions written out, it has more than {_MOST_NODES:,} nodes")
    for node in ordered(nodes):
        try:
            outputs = _convert(scope, with_attributes(node, scope.attributes))
        except UnconvertibleError as error:
            outputs = [_failure(node, error)] * len(node.output)
        except _MALFORMED as error:
            cause = " ".join(str(error).split())[:200]
            label = f"{quoted(node.op_type)} node that gives {quoted(next(iter(node.output), ''))}"
            raise ModelError(f"the {label} is not valid: {cause}") from error
        scope.values.update(
            (name, x) for name, x in zip(node.output, outputs, strict=False) if name
        )


def _convert(scope: Scope, node: Proto) -> list[Value]:
    taken = (scope.look_up(name) for name in reads(node) if name not in scope.absent)
    if problems := {problem for value in taken for problem in value.problems}:
        return [Value.failed([*problems, *_unknown_within(scope, node)])] * len(node.output)
    inputs = [scope.look_up(x) if x and x not in scope.absent else None for x in node.input]
    site = Site(scope, node, inputs)
    if (function := _own_function(scope, node)) is not None:
        return definitions.inline(site, function)
    schema, rule = _schema(scope, node), RULES.get(node.op_type)
    site.node = _without_absent(site)
    if not subgraphs(node):  # Their rules infer for themselves.
        site.types = inferred_types(site, schema)
    outcome = rule(site) if rule is not None and schema.since_version <= NEWEST_OPSET else None
    if outcome is None and not definitions.is_defined(schema):
        raise UnconvertibleError(
            f"it changed in opset {schema.since_version}, which is newer than this release"
        )
    return _assigned(site, definitions.call(site, schema) if outcome is None else outcome)


def _schema(scope: Scope, node: Proto) -> Proto:
    if node.domain not in OWN_DOMAINS:
        raise UnconvertibleError
    schema = schema_of(node.op_type, scope.opset)
    if node.op_type not in RULES and not definitions.is_defined(schema):
        raise UnconvertibleError
    return schema


def _own_function(scope: Scope, node: Proto) -> Proto:
    return scope.conversion.functions.get((node.domain, node.op_type, node.overload))


def _without_absent(site: Site) -> Proto:
    if site.scope.absent.isdisjoint(site.node.input):
        return site.node
    node = type(site.node)()
    node.CopyFrom(site.node)
    node.input[:] = ["" if name in site.scope.absent else name for name in node.input]
    return node


def _unknown_within(scope: Scope, node: Proto) -> Iterator[str]:
    """What can be said against a node that the walk cannot reach, for want of its inputs."""
    pending, seen = [node], set[int]()
    while pending:
        node = pending.pop()
        pending += [inner for graph in subgraphs(node) for inner in graph.node]
        if (function := _own_function(scope, node)) is not None:
            pending += function.node if id(function) not in seen else ()
            seen.add(id(function))
            continue
        try:
            _schema(scope, node)
        except UnconvertibleError as error:
            yield from _failure(node, error).problems


def _failure(node: Proto, error: UnconvertibleError) -> Value:
    name = str(node.op_type) if node.domain in OWN_DOMAINS else f"{node.domain}.{node.op_type}"
    label = name if name.replace(".", "").isidentifier() and len(name) < 80 else quoted(name)
    return Value.failed([f"{label}: {error}" if error.args else label])


def _assigned(site: Site, outcome: Outcome) -> list[Value]:
    scope, outputs = site.scope, site.node.output
    first = next(filter(None, site.types), None)
    folded = dict(enumerate(fold(site, first.dtype) if first else []))

    def value(at: int, name: str) -> Value:
        known = _shortened(site, folded[at]) if at in folded else None
        if (found := site.types[at]) is None:
            return Value.failed([f"{site.operator}: its type cannot be inferred"])
        if known is not None:
            return Value(name, Type(found.dtype, known.elements.shape), known)
        if found.shape is None and at < len(outputs) and outputs[at] in scope.declared:
            found = replace(
                found, shape=Type.of(scope.declared[outputs[at]]).with_rank_only().shape
            )
        is_shape = site.operator == "Shape" and not (
            site.attribute("start", 0) or site.attribute("end", None) is not None
        )
        return Value(name, found, shape_of=site[0] if is_shape else None)

    if isinstance(outcome, Unpacked):
        wishes = (outputs[at] if site.wants(at) else "_" for at in range(outcome.size))
        names = list(map(scope.names.fresh, wishes))
        scope.listing.assign(names, outcome.expression)
        return [value(at, name) for at, name in enumerate(names[: len(outputs)])]
    values = []
    parts = [outcome] if isinstance(outcome, str) else list(outcome or ())
    for at, part in enumerate(parts[: len(outputs)]):
        if isinstance(part, str):
            name = scope.names.fresh(outputs[at] or "_")
            scope.listing.assign([name], part)
            part = value(at, name)
        values.append(part)
    return values


def _shortened(site: Site, known: Known) -> Known:
    def shortened(element: object) -> object:
        if (
            isinstance(element, Formula)
            and len(element.text) > _LONGEST_FORMULA
            and not element.text.isidentifier()
        ):
            return replace(element, text=site.let("value", element.text), is_atom=True)
        return element

    elements = np.array(np.frompyfunc(shortened, 1, 1)(known.elements), object)
    return replace(known, elements=elements)
