"""Operators that are defined as functions of others: ONNX's own, and those in a model's file."""

import re
from collections import ChainMap
from dataclasses import replace

import numpy as np
import onnx

from gradwire.onnx.errors import UnconvertibleError
from gradwire.onnx.library import helpers
from gradwire.onnx.listing import Names, indented, words_in
from gradwire.onnx.loading import Proto
from gradwire.onnx.numbers import Formula, written
from gradwire.onnx.schemas import OLDEST_OPSET, opset_among
from gradwire.onnx.scope import Scope
from gradwire.onnx.site import Site, Unpacked
from gradwire.onnx.values import Known, Value, objects

# Their later versions have a definition, and mean what the earlier did.
_DEFINED_LATER = ("DepthToSpace", "PRelu", "SpaceToDepth")


def is_defined(schema: Proto) -> bool:
    return bool(
        schema.has_function
        or schema.has_context_dependent_function
        or schema.name in _DEFINED_LATER
    )


def inline(site: Site, function: Proto) -> list[Value]:
    """A model's own function is written out in place, so that shapes can pass through it."""
    outer = site.scope
    attributes = {x.name: x for x in (*function.attribute_proto, *site.node.attribute)}
    opset = opset_among(function.opset_import, outer.opset)
    inner = replace(
        outer,
        opset=opset,
        values=ChainMap(),
        declared={},
        attributes=attributes,
        depth=outer.depth + 1,
    )
    return _outputs(inner, function, dict(zip(function.input, site.inputs, strict=False)))


def call(site: Site, schema: Proto) -> Unpacked | list[Value]:
    """A call of ONNX's definition, which becomes a function of the program."""
    outer = site.scope
    schema = onnx.defs.get_schema(schema.name) if schema.name in _DEFINED_LATER else schema
    function = _definition(site, schema)
    attributes = {
        name: x.default_value for name, x in schema.attributes.items() if x.default_value.type
    }
    attributes |= {attribute.name: attribute for attribute in site.node.attribute}
    opset = max(opset_among(function.opset_import, outer.opset), OLDEST_OPSET)
    inner = Scope(
        outer.conversion, opset, Names(helpers()), attributes=attributes, depth=outer.depth + 1
    )
    arguments: dict[str, str] = {}
    given = zip(function.input, site.inputs, strict=False)
    parameters = {
        name: value and _parameter(inner, name, value, arguments) for name, value in given
    }
    outputs = _outputs(inner, function, parameters, site.node.output)
    if any(output.problems for output in outputs):
        problems = (f"{schema.name}, which is defined by {x}" for y in outputs for x in y.problems)
        return [Value.failed(problems)] * len(outputs)
    for at, output in enumerate(outputs):
        site.types[at] = (
            output.type if (found := site.types[at]) is None or found.shape is None else found
        )
    body = inner.listing.leading_to([f"return {', '.join(x.name or 'None' for x in outputs)}"])
    used = [name for name in arguments if name in words_in(body)]
    key, definitions = (", ".join(used), *indented(body)), outer.conversion.definitions
    if key not in definitions:
        snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", schema.name)
        definitions[key] = outer.conversion.names.fresh(f"onnx_{snake_case.lower()}")
    return Unpacked(
        f"{definitions[key]}({', '.join(map(arguments.__getitem__, used))})", len(outputs)
    )


def _definition(site: Site, schema: Proto) -> Proto:
    contextual = schema.has_context_dependent_function
    versions = (
        schema.context_dependent_function_opset_versions
        if contextual
        else schema.function_opset_versions
    )
    version = max((x for x in versions if x <= site.scope.opset), default=min(versions))
    if contextual:
        types = [
            (x.type.proto() if x else onnx.TypeProto()).SerializeToString() for x in site.inputs
        ]
        node = site.node.SerializeToString()
        data = schema.get_context_dependent_function_with_opset_version(version, node, types)
    else:
        data = schema.get_function_with_opset_version(version)
    if not data:
        raise UnconvertibleError("ONNX has no definition of it for such inputs")
    return onnx.FunctionProto.FromString(data)


def _parameter(inner: Scope, wish: str, value: Value, arguments: dict[str, str]) -> Value:
    """Formulas name the caller's variables, so their values are one more argument."""
    name, known = inner.names.fresh(wish), value.known
    arguments[name] = value.name
    if known is not None and not known.is_literal:
        holder = inner.names.fresh(f"{wish}_elements")
        arguments[holder] = written(known.elements.ravel())
        elements = [
            replace(x, text=f"{holder}[{at}]", is_atom=True) if isinstance(x, Formula) else x
            for at, x in enumerate(known.elements.flat)
        ]
        known = Known.derived(np.reshape(objects(elements), known.elements.shape), [known])
    return Value(name, value.type, known)


def _outputs(
    inner: Scope, function: Proto, given: dict[str, Value | None], wanted: Proto = None
) -> list[Value]:
    inner.values.update({name: value for name, value in given.items() if value is not None})
    inner.absent = frozenset(name for name in function.input if name not in inner.values)
    inner.conversion.walk(inner, function.node)
    pairs = zip(function.output, wanted or function.output, strict=False)
    return [inner.look_up(name) if is_wanted else Value.failed([]) for name, is_wanted in pairs]
