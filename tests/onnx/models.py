"""Models written in ONNX's own text format."""

import onnx.parser

import gradwire


def model_of(graph, opset=18, more=""):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]>'
    return onnx.parser.parse_model(f"{header}\n{graph}\n{more}")


def run(gw, graph, mode="forward", attrs=None, more="", **inputs):
    source, weights = gradwire.from_onnx(model_of(graph, more=more))
    results = gw.program(source, attrs=attrs).mode(mode)(weights | inputs)
    return [result.tolist() for result in results.values()]
