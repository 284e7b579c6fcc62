"""ONNX's own cases for single nodes. `python -m tests.onnx.node_cases` counts those that pass."""

import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import gradwire
from gradwire.core.members import input_name
from gradwire.onnx.ordering import subgraphs
from gradwire.onnx.rules import RULES
from gradwire_ops.tensor.dtypes import NAMES

OUR_DTYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in NAMES}


def operators(nodes):
    for node in nodes:
        yield node.op_type if node.domain == "" else f"{node.domain}.{node.op_type}"
        for graph in subgraphs(node):
            yield from operators(graph.node)


@cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


@cache
def converted_operators():
    """Those with a rule, and those whose definitions, as the cases expand them, need no others."""
    needs = defaultdict(set)
    by_name = {case.name: case for case in all_cases()}
    for case in all_cases():
        stem, expanded, _ = case.name.partition("_expanded")
        if expanded and stem in by_name:
            defined = next(operators(by_name[stem].model.graph.node))
            needs[defined].update(operators(case.model.graph.node))
    converted = set(RULES)
    needs = {name: needed for name, needed in needs.items() if "." not in name}  # ONNX's domain.
    while more := {name for name in needs.keys() - converted if needs[name] - {name} <= converted}:
        converted |= more
    return converted


def eligible_cases():
    """Those of converted operators, whose inputs and outputs are tensors of our dtypes."""

    def is_eligible(graph):
        codes = {x.type.tensor_type.elem_type for x in (*graph.input, *graph.output)}
        return codes <= OUR_DTYPES and converted_operators().issuperset(operators(graph.node))

    return [case for case in all_cases() if is_eligible(case.model.graph)]


def as_array(value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def run_case(gw, case, shapes_in_attrs=False):
    """Integer inputs become constants of the model. Raises unless every output is ONNX's."""
    for given, wanted in case.data_sets:
        model, inputs, attrs = onnx.ModelProto(), {}, {}
        model.CopyFrom(case.model)
        for entry, array in zip(model.graph.input, map(as_array, given), strict=True):
            if array.dtype.kind in "iu":
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, entry.name))
            else:
                inputs[entry.name] = array
        source, weights = gradwire.from_onnx(model)
        for name in list(inputs) if shapes_in_attrs else ():
            if any(x.startswith(f"# {name}:") and x.endswith("attrs") for x in source.splitlines()):
                attrs[name] = inputs.pop(name).astype(float).tolist()
        results = gw.program(source, attrs=attrs).forward(
            {input_name(k): x for k, x in inputs.items()} | weights
        )
        for got, want in zip(results.values(), map(as_array, wanted), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), (got.dtype, got.shape)
            if want.dtype.kind in "biu":
                np.testing.assert_array_equal(got, want)
            else:
                # As in ONNX's own runner, which allows bfloat16 two units in the last place.
                rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
                wide = np.result_type(np.float64, 1j if want.dtype.kind == "c" else 1.0)
                np.testing.assert_allclose(got.astype(wide), want.astype(wide), rtol, case.atol)


def failure_of(gw, case, **options):
    try:
        run_case(gw, case, **options)
    except (gradwire.Error, AssertionError) as error:
        return " ".join(str(error).split())
    return None


def main():
    cases, passed, with_attrs = eligible_cases(), 0, 0
    with gradwire.Local() as gw:
        for case in cases:
            if (failure := failure_of(gw, case)) is None:
                passed += 1
            elif failure_of(gw, case, shapes_in_attrs=True) is None:
                with_attrs += 1
                print(f"{case.name}: passes with a float input in attrs")
            else:
                print(f"{case.name}: {failure[:200]}")
    print(
        f"onnx {onnx.__version__}: {len(converted_operators())} operators, {len(RULES)} by a rule"
    )
    print(
        f"{passed} of {len(cases)} pass ({passed / len(cases):.1%}), and {with_attrs} more with "
        "attrs"
    )


if __name__ == "__main__":
    main()
