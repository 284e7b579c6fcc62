"""A whole model as a program and its weights."""

from collections.abc import Sequence, Set
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from gradwire.core.members import by_input_name
from gradwire.onnx.errors import ModelError, UnconvertibleError
from gradwire.onnx.library import helpers, helpers_for
from gradwire.onnx.listing import Names, indented, words_in
from gradwire.onnx.loading import Proto
from gradwire.onnx.numbers import Formula
from gradwire.onnx.rules.control import MAX_STEPS, MAX_STEPS_LINE
from gradwire.onnx.schemas import opset_among
from gradwire.onnx.scope import Conversion, Scope
from gradwire.onnx.values import Known, Type, Value, dtype_text, objects
from gradwire.onnx.walking import walk
from gradwire.wire.files.safetensors import METADATA
from gradwire_ops.errors import InvalidProgramError, quoted
from gradwire_ops.program.parse import parse_program
from gradwire_ops.run.signature import MAX_TENSORS
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import NAMES

_MODEL = "model"
# An input of up to so many elements could be sent as a constant, should it decide a shape.
_LONGEST_CONSTANT = 16


def write_program(
    model: Proto, folder: Path | None, constants: Set[str] = frozenset()
) -> tuple[str, dict[str, Array]]:
    """`constants` are the inputs that decide shapes, which a first attempt finds."""
    graph = model.graph
    if not graph.output:
        raise ModelError("the graph has no outputs")
    if not model.opset_import:
        raise ModelError("not a valid ONNX model: it names no opset, so it may be cut short")
    functions = {(x.domain, x.name, x.overload): x for x in model.functions}
    names = Names([_MODEL, MAX_STEPS, METADATA, *helpers()])
    scope = Scope(
        Conversion(folder, names, functions, walk), opset_among(model.opset_import), names
    )
    inputs = _bind_inputs(scope, graph, constants)
    outputs = scope.run(graph)
    _check_converted(outputs)
    if not scope.conversion.constants <= constants:
        return write_program(model, folder, scope.conversion.constants)

    body = scope.listing.leading_to([f"return {', '.join(x.name for x in outputs)}"])
    signature = f"{_MODEL}({', '.join(x.name for x in inputs)})"
    results = _result_names(scope, graph, inputs)
    ending = [f"{', '.join(results)} = {signature}"]
    ending += [f"return {', '.join(results)}"] * (len(results) > 1)
    blocks = [*_definitions(scope, body), [f"def {signature}:", *indented(body)], ending]
    lines = [line for block in blocks for line in block]
    settings = [[MAX_STEPS_LINE]] if MAX_STEPS in words_in(lines) else []
    blocks = [_heading(inputs, constants), *settings, *helpers_for(lines), *blocks]
    source = "\n\n".join("\n".join(block) for block in blocks) + "\n"
    return source, _used_weights(source, scope.conversion)


def _bind_inputs(scope: Scope, graph: Proto, constants: Set[str]) -> list[Value]:
    """An older exporter lists its initializers among the inputs too."""
    initialized = {tensor.name for tensor in graph.initializer}
    given = [entry for entry in graph.input if entry.name not in initialized]
    by_input_name(str(entry.name) for entry in given)
    inputs = []
    for entry in given:
        name = scope.names.fresh(entry.name)
        try:
            if (found := Type.of(entry.type)).is_list:
                raise UnconvertibleError("it is a sequence, and a request holds only tensors")
            inputs.append(Value(name, found, _as_constant(name, found)))
            if name in constants:  # It comes as numbers, which have no dtype.
                typed = scope.names.fresh(f"{name}_tensor")
                scope.listing.assign([typed], f"astype({name}, {dtype_text(found.dtype)})")
                name = typed
            scope.values[entry.name] = replace(inputs[-1], name=name)
        except UnconvertibleError as error:
            scope.values[entry.name] = Value.failed([f"the input {quoted(entry.name)}: {error}"])
    return inputs


def _as_constant(name: str, given: Type) -> Known | None:
    shape = [extent for extent in given.shape or () if extent is not None]
    if given.shape != tuple(shape) or len(shape) > 1 or prod(shape) > _LONGEST_CONSTANT:
        return None
    elements = [Formula(f"{name}[{at}]") for at in range(shape[0])] if shape else Formula(name)
    return Known(objects(elements), is_firm=False, inputs=frozenset([name]))


def _check_converted(outputs: Sequence[Value]) -> None:
    problems = {problem for output in outputs for problem in output.problems}
    if any(output.type.is_list for output in outputs):
        problems.add("an output: it is a sequence, and a reply holds only tensors")
    if problems:
        unknown = sorted(problem for problem in problems if ": " not in problem)
        parts = [f"it has no equivalent of {', '.join(unknown)}"] if unknown else []
        raise ModelError(
            "; ".join(
                [
                    "Gradwire cannot convert this model",
                    *parts,
                    *sorted(problems.difference(unknown)),
                ]
            )
        )


def _result_names(scope: Scope, graph: Proto, inputs: Sequence[Value]) -> list[str]:
    """Each is the output's own, unless an input, a weight or another output has that."""
    taken = [
        *(x.name for x in inputs),
        *scope.conversion.weights,
        *scope.conversion.definitions.values(),
    ]
    names = Names([_MODEL, MAX_STEPS, *helpers(), *taken])
    return [names.fresh(output.name) for output in graph.output]


def _definitions(scope: Scope, body: list[str]) -> list[list[str]]:
    """Those that are called. Each comes after any that it calls."""
    needed, blocks = words_in(body), []
    for (parameters, *lines), name in reversed(scope.conversion.definitions.items()):
        if name in needed:
            needed |= words_in(lines)
            blocks.append([f"def {name}({parameters}):", *lines])
    return blocks[::-1]


def _heading(inputs: Sequence[Value], constants: Set[str]) -> list[str]:
    lines = ["# Converted from ONNX. A name that nothing here assigns is a weight."]
    for x in inputs:
        extents = ("?" if extent is None else str(extent) for extent in x.type.shape or ())
        shape = "of any shape" if x.type.shape is None else f"[{', '.join(extents)}]"
        remark = ", which decides a shape: send it in attrs" if x.name in constants else ""
        lines.append(f"# {x.name}: {NAMES[x.dtype]} {shape}{remark}")
    return lines


def _used_weights(source: str, conversion: Conversion) -> dict[str, Array]:
    try:
        inputs = parse_program(source).inputs
    except InvalidProgramError as error:
        raise ModelError(f"the model is too large for a program: {error.detail}") from None
    if len(inputs) > MAX_TENSORS:
        raise ModelError(f"it has {len(inputs)} inputs and weights; a request holds {MAX_TENSORS}")
    weights = conversion.weights
    return {
        name: np.require(weights[name], requirements=["C", "W"])
        for name in inputs
        if name in weights
    }
