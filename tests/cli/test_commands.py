"""The commands that compute, explain and list, through the console script's own entry point."""

import io
import json
import socket
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

from gradwire import __version__
from gradwire.core.request import Reply


def data(ran):
    assert (ran.status, ran.err) == (0, "")
    return {name: output["data"] for name, output in json.loads(ran.out)["outputs"].items()}


def test_run_saves_a_file_and_prints_a_table(gradwire, where):
    ran = gradwire("run maximum grad x=x.npy y=@y.npy -o grads.npz", *where)
    assert (ran.status, ran.err) == (0, "")
    with np.load("grads.npz") as grads:
        assert {name: grads[name].tolist() for name in grads} == {
            "grad_x": [0, 1, 0.5],
            "grad_y": [1, 0, 0.5],
        }
    assert ran.out.splitlines()[1] == "grad_x  float32  [3]    [0.0, 1.0, 0.5]"


def test_a_warning_is_printed_once_beside_the_result(gradwire, where):
    ran = gradwire("run sin jvp x=x.npy --json", *where)
    [warning] = json.loads(ran.out)["meta"]["warnings"]
    assert (ran.status, ran.err) == (0, f"gradwire: warning: {warning['detail']} [no_direction]\n")


def test_attributes_literals_and_options(gradwire, where):
    line = "run maximum grad x=x.npy y=3 ties=y grad_out=[1,2,3] --outputs grad_y,out --json"
    assert data(gradwire(line, *where)) == {"grad_y": [4], "out": [3, 5, 3]}


def test_a_file_by_itself_gives_what_it_holds(gradwire, tmp_path):
    np.savez("both.npz", x=[1.0], y=[2.0])
    (tmp_path / "request.json").write_text('{"inputs": {"x": [[1, 2]]}, "attrs": {"axis": 0}}')
    assert data(gradwire("run add both.npz --json")) == {"out": [3]}
    assert data(gradwire("run sum x.npy --json")) == {"out": [9]}
    assert data(gradwire("run sum forward request.json --json")) == {"out": [1, 2]}


def test_eval_takes_text_or_a_file(gradwire, where, tmp_path):
    for name in ("square.gw", "SHOUT.GW"):
        (tmp_path / name).write_text("x * x\r\n", "utf-8-sig")
    for program in ("x*x", "square.gw", "SHOUT.GW"):
        ran = gradwire(f"eval {program} grad x=x.npy --json", *where)
        assert data(ran) == {"grad_x": [2, 10, 6]}


def test_each_kind_of_file_is_written(gradwire, tmp_path):
    for suffix in ("npy", "safetensors", "json"):
        ran = gradwire(f"run negative x.npy --json -o out.{suffix}")
        assert json.loads(ran.out)["outputs"] == {"out": {"dtype": "float32", "shape": [3]}}
    assert np.load("out.npy").tolist() == [-1, -5, -3]
    assert safetensors.numpy.load_file("out.safetensors")["out"].tolist() == [-1, -5, -3]
    assert json.loads((tmp_path / "out.json").read_text())["outputs"]["out"]["data"] == [-1, -5, -3]


def test_sparse_and_bfloat16_files(gradwire):
    scipy.sparse.save_npz("m.npz", scipy.sparse.csr_array([[0, 2.0], [3, 0]]))
    assert "csr, 2 entries" in gradwire("run sum grad x=m.npz grad_out=7 -o g.npz").out
    assert scipy.sparse.load_npz("g.npz").toarray().tolist() == [[0, 7], [7, 0]]
    np.save("h.npy", np.array([0.1], ml_dtypes.bfloat16))
    assert "--void bfloat16" in gradwire("run negative x=h.npy").err
    assert "[-0.1]" in gradwire("run negative x=h.npy --void bfloat16").out


def test_stored_tensors_by_way_of_the_environment(gradwire, server, monkeypatch):
    monkeypatch.setenv("GRADWIRE_URL", server.url)
    assert "stored as cli.w" in gradwire("run negative x.npy --store out:cli.w").out
    assert data(gradwire("run sum x=ref:cli.w --json")) == {"out": [-9]}


def test_standard_input(gradwire, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"[1, 2]")))
    assert data(gradwire("run sum x=- --json")) == {"out": [3]}


@pytest.mark.parametrize(("ok", "status", "verdict"), [(True, 0, "ok"), (False, 1, "WRONG")])
def test_a_report_decides_the_status(gradwire, monkeypatch, ok, status, verdict):
    def compute(self, ticket, snapshot, target, mode, request, delivery):
        yield from ()
        assert (request.expect, request.rtol) == ({"out": 2}, 0.5)
        meta = {"op": "abs", "mode": mode, "compute_ms": 1, "device": "cpu", "engine": "fused"}
        return Reply({}, meta, {"ok": ok, "outputs": {"out": {"ok": ok, "hint": "[b]text"}}}), None

    monkeypatch.setattr("gradwire.core.pipeline.Pipeline.compute", compute)
    ran = gradwire("run abs x=1 expect.out=2 --rtol 0.5")
    assert (ran.status, ran.out.splitlines()[1].split()) == (status, ["out", verdict, "[b]text"])


def test_ops_and_info(gradwire, where):
    assert "clip(x, min?, max?)" in gradwire("ops", *where).out
    assert "ties" in gradwire("ops elementwise_max", *where).out
    assert json.loads(gradwire("ops sum --json", *where).out)["name"] == "sum"
    assert "max_memory" in gradwire("info", *where).out
    assert json.loads(gradwire("info --json", *where).out)["version"] == __version__


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("run", 2, "OP"),
        ("run abs x=1 --jsno", 2, "--jsno"),
        ("run abs x=missing.npy", 2, "x=missing.npy: cannot read"),
        ("run abs x=[1,", 2, "not valid JSON"),
        ("run abs x=1 -o out.txt", 2, ".npz"),
        ("run abs x=1 -o nowhere/out.npz", 2, "no folder"),
        ("run abs x=1 --dry-run -o out.npz", 2, "no data"),
        ("run add grad x=1 y=1 -o out.npy", 2, "one dense tensor"),
        ("run abs x=1 --store out:w", 2, "needs --url"),
        ("eval missing.gw", 2, "missing.gw: cannot read"),
        ("info --url ftp://x", 2, "URL"),
        ("run abs x=1 x=2", 3, "twice"),
        ("run maximun x=1", 3, "did you mean 'maximum'"),
        ("run abs gard x=1", 3, "[unknown_mode]"),
        ("ops maximun", 3, "did you mean 'maximum'"),
        ("run add x=x.npy y=[1,2]", 3, "[shape_mismatch]"),
        ("eval x+\x1b[31m x=1", 3, "[invalid_program]"),
    ],
)
def test_failures_take_one_line(gradwire, line, status, words):
    ran = gradwire(line)
    assert (ran.status, ran.out) == (status, "")
    assert ran.err.startswith("gradwire: ")
    assert ran.err.removesuffix("\n").isprintable()
    assert words in ran.err


def test_an_unreachable_server(gradwire):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ran = gradwire(f"info --url 127.0.0.1:{closed.getsockname()[1]}")
    assert ran.status == 4
    assert "cannot reach" in ran.err


def test_a_large_transfer_shows_progress_only_on_a_terminal(gradwire, server, monkeypatch):
    np.save("large.npy", np.ones(1_100_000))
    line = f"run negative large.npy --url {server.url}"
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    assert gradwire(line).err == ""
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = gradwire(line).err
    assert "upload" in shown
    assert "download" in shown


MODEL = "# A comment\r\nz = x @ w\r\nsum(softplus(z) - y * z)  # \x1b[2J\r\n"
SHAPES = ['x={"dtype":"float64","shape":[100000,2]}', 'y={"dtype":"float64","shape":[100000]}']


def test_explain_shows_each_step_with_its_source_lines(gradwire, tmp_path):
    (tmp_path / "model.gw").write_text(MODEL, "utf-8-sig", newline="")
    ran = gradwire("explain model.gw grad w=[0.5,2.5] --outputs grad_w", *SHAPES)
    assert (ran.status, ran.err) == (0, "")
    lines = ran.out.splitlines()
    assert lines[:3] == [
        "library call: matmul",
        "    x, w -> %1 float64[100000, 1]",
        "    line 2: z = x @ w",
    ]
    assert lines[3].startswith("kernel over [100000]: ")
    assert "    line 3: sum(softplus(z) - y * z)  # \\x1b[2J" in lines
    # Two vectors of 100,000 float64.
    assert lines[-1].startswith("cpu, fused engine: 1 kernel, 2 library calls, peak memory 1.53")


def test_explain_gives_json_and_follows_the_engine(gradwire):
    plan = json.loads(gradwire("explain sin(x)*x x=x.npy --json").out)
    assert plan["engine"] == "reference"
    assert [step["computes"] for step in plan["steps"]] == [["sin"], ["multiply"]]
    (step,) = json.loads(gradwire("explain sin(x)*x x=x.npy --json --engine fused").out)["steps"]
    assert (step["kind"], step["reads"], step["writes"]) == ("kernel", ["x"], {"out": "float32[3]"})


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("explain sin(x) x=ref:w", 2, "takes no ref:"),
        ("explain sni(x) x=1", 3, "did you mean 'sin'"),
        ("explain sin(x) gard x=1", 3, "did you mean 'grad'"),
        ("explain x+y x=1", 3, "'y'"),
        ("explain missing.gw x=1", 2, "missing.gw: cannot read"),
    ],
)
def test_explain_names_what_is_wrong(gradwire, line, status, cause):
    ran = gradwire(line)
    assert (ran.status, ran.out) == (status, "")
    assert cause in ran.err


LOOP = "for _ in range(steps):\n  x = astype(x, kind) * 2\n+x"


def test_set_gives_a_program_its_constants(gradwire, where):
    ran = gradwire("eval --set steps=3 --set kind=int8 --json", LOOP, "x=x.npy", *where)
    assert data(ran) == {"out": [8, 40, 24]}
    assert "write NAME=VALUE" in gradwire("eval --set steps", LOOP, "x=x.npy", *where).err


@pytest.mark.parametrize(
    ("engine", "words"),
    [("fused", "loop kernel of up to 1,000 steps"), ("reference", "loop of up to 1,000 steps:")],
)
def test_explain_shows_a_loop(gradwire, engine, words):
    line = f"explain --set steps=1000 --set kind=float32 --engine {engine}"
    assert words in gradwire(line, LOOP, "x=x.npy").out
