"""What ONNX itself says of a node: its operator's schema, and the types of its outputs."""

from collections.abc import Mapping
from functools import cache, partial

import numpy as np
import onnx

from gradwire.onnx.errors import UnconvertibleError
from gradwire.onnx.loading import Proto
from gradwire.onnx.site import Site
from gradwire.onnx.values import Type

OWN_DOMAINS = ("", "ai.onnx")
# The rules were written for these. A later opset serves, where it leaves an operator as it was.
OLDEST_OPSET, NEWEST_OPSET = 13, 29
_MEANT_THE_SAME_SINCE = {"If": 1, "Scan": 9}
FAULTS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError)


def opset_among(imports: Proto, default: int = 0) -> int:
    return next((int(entry.version) for entry in imports if entry.domain in OWN_DOMAINS), default)


@cache
def schema_of(operator: str, opset: int) -> Proto:
    if not (isinstance(operator, str) and onnx.defs.has(operator, max(opset, OLDEST_OPSET))):
        raise UnconvertibleError
    schema = onnx.defs.get_schema(operator, max(opset, OLDEST_OPSET))
    if _MEANT_THE_SAME_SINCE.get(operator, schema.since_version) > opset:
        raise UnconvertibleError(
            f"it changed between opset {opset} and {OLDEST_OPSET}; export the model for opset "
            f"{OLDEST_OPSET} or later, or upgrade it with onnx.version_converter"
        )
    return schema


def with_attributes(node: Proto, given: Mapping[str, Proto]) -> Proto:
    """In a function, an attribute may stand for one of the call's."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = onnx.NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for attribute in node.attribute:
        if (
            value := given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        ) is not None:
            bound.attribute.append(value)
            bound.attribute[-1].name = attribute.name
    return bound


def inferred_types(site: Site, schema: Proto) -> list[Type | None]:
    """It also checks the node against its schema, and raises one of `FAULTS`."""
    given = {name: x for name, x in zip(site.node.input, site.inputs, strict=True) if x is not None}
    data = {}
    for name, value in given.items():
        if value.known is not None and (elements := value.known.declared()) is not None:
            with np.errstate(all="ignore"):
                array = np.array(elements).astype(value.dtype).reshape(value.known.elements.shape)
            data[name] = onnx.numpy_helper.from_array(array)
    types = {name: value.type.proto() for name, value in given.items()}
    opsets = [onnx.helper.make_opsetid("", site.scope.opset)]
    infer = partial(onnx.shape_inference.infer_node_outputs, schema, site.node, types)
    try:
        found = infer(data, None, opsets)
    except onnx.shape_inference.InferenceError:  # It is stricter with constants than ONNX is.
        found = infer({}, None, opsets)
    has_type = {name for name, proto in found.items() if proto.WhichOneof("value")}
    return [Type.of(found[name]) if name in has_type else None for name in site.node.output]
