"""Models that cannot be converted, and the command."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from typer.testing import CliRunner

import gradwire
from gradwire.cli.main import app
from tests.onnx.models import model_of

pytestmark = pytest.mark.onnx

SCALED = "m (float[2] x) => (float[2] y) <float[2] w = {2, 3}> { y = Mul (x, w) }"


def refusal(model):
    with pytest.raises(gradwire.RequestError) as caught:
        gradwire.from_onnx(model)
    return caught.value.detail


def test_every_operator_that_stands_in_the_way_is_listed():
    graph = """m (float[2] x, bool c) => (float[2] y, float[2] z) {
        a = NonZero (x)
        b = own.Mystery (a)
        y = If (c) <then_branch = t () => (float[2] p) { p = RandomUniformLike (b) },
                    else_branch = e () => (float[2] q) { q = Identity (x) }>
        shape = Cast <to = 7> (y)
        unused = Unique (x)
        sizes = Cast <to = 7> (x)
        z = Cast <to = 8> (x)
    }"""
    assert refusal(model_of(graph)).split("; ")[1:] == [
        "it has no equivalent of NonZero, RandomUniformLike, own.Mystery",
        "Cast: Gradwire has no dtype STRING",
    ]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("a = Add (x, y)\ny = Neg (a)", "cycle: 'a' -> 'y' -> 'a'"),
        ("y = Neg (ghost)", "'ghost' is used, and nothing gives it"),
        ("y = Neg (x)\ny = Abs (x)", "two nodes give the value 'y'"),
        ("y = Add (x)", "'Add' node that gives 'y' is not valid"),
        ("y = Concat (x, x)", "'Concat' node"),
        ('y = Einsum <equation = "i\\",x)+(\\"i"> (x)', "'Einsum' node"),
        ('y = Gelu <approximate = "fast"> (x)', "Gelu: its approximate is 'fast'"),
        (
            "i = Constant <value_int = 0> ()\ny = Gather <axis = 99999999999> (x, i)",
            "'Gather' node",
        ),
        ("s = ArgMax (x)\ny = Expand (x, s)", "Expand: its shape would depend on the values"),
    ],
)
def test_a_graph_that_makes_no_sense(body, words):
    assert words in refusal(model_of(f"m (float[2] x) => (float[2] y) {{ {body} }}", 20))


def test_nodes_out_of_order_are_sorted(gw):
    source, _ = gradwire.from_onnx(
        model_of("m (float x) => (float y) { y = Neg (a)\na = Abs (x) }")
    )
    assert gw.program(source).forward(x=-2)["y"] == -2


def test_an_old_opset_and_a_function_that_calls_itself():
    assert "opset 13 or later" in refusal(model_of("m (float x) => (float y) { y = Relu (x) }", 11))
    function = '<domain: "own", opset_import: ["own" : 1]> F (v) => (w) { w = own.F (v) }'
    calling = "m (float x) => (float y) { y = own.F (x) }"
    assert "call themselves" in refusal(model_of(calling, more=function))


@pytest.fixture
def external(tmp_path):
    """Saves a model whose weights are said to be at a location, and returns its path."""

    def save(location, **more):
        model = model_of(SCALED)
        weight = model.graph.initializer[0]
        weight.ClearField("float_data")
        weight.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, **more}.items():
            weight.external_data.add(key=key, value=str(value))
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        return folder / "m.onnx"

    (folder := tmp_path / "model").mkdir()
    for file in folder / "w.bin", tmp_path / "outside.bin":
        np.float32([0, 5, 7]).tofile(file)
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    return save


def test_external_data_is_read_only_from_the_models_folder(external, tmp_path):
    assert gradwire.from_onnx(external("w.bin", offset=4, length=8))[1]["w"].tolist() == [5, 7]
    for location in "../outside.bin", tmp_path / "outside.bin", "link.bin":
        assert "outside the model's folder" in refusal(external(location))
    assert "no such file" in refusal(external("gone.bin"))
    assert "does not hold its 8 bytes" in refusal(external("w.bin", offset=8))
    assert "pass the model's path" in refusal(
        onnx.load(external("w.bin"), load_external_data=False)
    )


def test_a_damaged_file_is_converted_or_refused(tmp_path):
    graph = """m (float[N, 1, 4, 4] x) => (float[N, M] y)
    <float[1, 1, 2, 2] w = {1, 2, 3, 4}, int64[2] s = {0, -1}> {
        a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w)
        b = MaxPool <kernel_shape = [2, 2], strides = [1, 1]> (a)
        c = HardSigmoid <alpha = 0.3> (b)
        y = Reshape (c, s)
    }"""
    whole, file, rng = model_of(graph).SerializeToString(), tmp_path / "m.onnx", random.Random(0)
    for cut in range(0, len(whole) - 20, 7):
        file.write_bytes(whole[:cut])
        assert "not a valid ONNX model" in refusal(file)
    outcomes = set()
    for _ in range(1500):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.choice([0, 1, 255, rng.randrange(256)])
        file.write_bytes(damaged)
        try:
            outcomes.add(type(gradwire.from_onnx(file)))
        except gradwire.RequestError as error:
            outcomes.add(type(error))
    assert outcomes == {tuple, gradwire.RequestError}


def test_the_command_writes_what_a_server_loads_and_keeps_edits(tmp_path, monkeypatch):
    def convert(*more):
        return CliRunner().invoke(app, ["convert", "my net.ONNX", "-o", "a/b", *more])

    monkeypatch.chdir(tmp_path)
    assert "No such file" in convert().stderr
    onnx.save(model_of(SCALED), "my net.ONNX", format="protobuf")
    assert convert().exit_code == convert().exit_code == 0
    assert safetensors.numpy.load_file("a/b/my_net.safetensors")["w"].tolist() == [2, 3]
    program = Path("a/b/my_net.gw")
    program.write_text(f"{program.read_text()}loss = sum(y * y)\n")
    assert "--force" in convert().stderr
    with gradwire.Local(programs="a/b") as gw:
        assert gw.program(name="my_net").grad(x=[1, 1])["grad_x"].tolist() == [8, 18]
    assert convert("--force").exit_code == 0
    assert "loss" not in program.read_text()
