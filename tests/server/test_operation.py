"""The log, metrics, flags, TLS, starting and stopping."""

import json
import logging
import os
import shutil
import signal
import ssl
import subprocess

import httpx
import numpy as np
import pytest
from typer.testing import CliRunner

from gradwire.cli.main import app
from gradwire.server.log import LineWriter
from gradwire.server.settings import Settings
from tests.server.calls import NEGATE, data, head, load, metric, npy, problem, read_response
from tests.server.process import GRADWIRE, clean_environment, eventually


def logged(server, response):
    wanted = response.headers["x-request-id"]
    (line,) = eventually(lambda: [e for e in server.events("request") if e["request_id"] == wanted])
    return line


def test_the_start_line_names_devices_and_limits_and_says_once_why_there_is_no_gpu(
    tight, tight_server
):
    (start,) = tight_server.events("start")
    info = tight.get("/v1/info").json()
    assert info.items() <= start.items()
    assert tight_server.log.count('"no_gpu"') == (len(info["devices"]) == 1)


def test_each_request_has_one_line_without_its_data(tight, tight_server):
    good = tight.post(NEGATE, json={"inputs": {"x": [31415926535]}})
    bad = tight.post(NEGATE, json={"inputs": {"x": {"dtype": "int8", "data": [27182818284]}}})
    assert "27182818284" in problem(bad, 422, "invalid_tensor")["detail"]
    line = logged(tight_server, good)
    expected = {"op": "negative", "mode": "forward", "device": "cpu", "status": 200}
    assert expected.items() <= line.items()
    assert (line["bytes_in"], line["bytes_out"]) == (len(good.request.content), len(good.content))
    assert set(line["ms"]) == {"queue", "decode", "compute", "encode", "send", "total"}
    assert logged(tight_server, bad)["code"] == "invalid_tensor"
    assert "31415926535" not in tight_server.log
    assert "27182818284" not in tight_server.log


def test_users_text_stays_text(tight, tight_server):
    response = tight.get("/x%0A%7B%22event%22%3A%22start%22%7D%1B%5B31m%E2%80%A8%C2%9B%7F")
    assert logged(tight_server, response)["path"] == '/x\n{"event":"start"}\x1b[31m\u2028\x9b\x7f'
    assert tight_server.log.replace("\n", "").isprintable()
    assert len(tight_server.events("start")) == 1


def test_a_callers_request_id_is_kept_only_if_harmless(http):
    def answered(offered):
        response = http.post(NEGATE, json={"inputs": {"x": 1}}, headers={"x-request-id": offered})
        assert response.json()["meta"]["request_id"] == response.headers["x-request-id"]
        return response.headers["x-request-id"]

    assert answered("trace-1.a_b") == "trace-1.a_b"
    for offered in ('a"b', "a b", "a" * 129):
        assert answered(offered) != offered


def test_a_log_that_nobody_reads_drops_lines_and_blocks_nothing():
    reading, writing = os.pipe()
    writer = LineWriter(writing)
    for number in range(30_000):
        writer.put("request", {"number": number}, logging.INFO)
    assert writer.dropped
    with os.fdopen(reading) as pipe:
        assert json.loads(pipe.readline())["number"] == 0
    eventually(writer.queue.empty)
    writer.flush()
    os.close(writing)


def test_metrics_count_requests_phases_and_cache_hits(tight):
    watched = [
        (
            "gradwire_requests_total",
            {"op": "fmin", "mode": "jvp", "device": "cpu", "status": "200"},
        ),
        *(
            ("gradwire_phase_seconds_count", {"phase": phase})
            for phase in ("queue", "decode", "compute", "send")
        ),
    ]
    before = [metric(tight, name, **labels) for name, labels in watched]
    hits = metric(tight, "gradwire_cache_hits_total")
    for _ in range(3):
        data(tight.post("/v1/ops/fmin/jvp", json={"inputs": {"x": 1, "y": 2, "tangent_x": 1}}))
    assert [metric(tight, name, **labels) for name, labels in watched] == [n + 3 for n in before]
    assert metric(tight, "gradwire_cache_hits_total") >= hits + 2


def test_metric_labels_never_come_from_the_request(tight):
    for path in ("/v1/ops/zzz/grad", "/v1/ops/add/zzz", "/v1/ops/add/grad?device=zzz", "/zzz"):
        assert tight.post(path, json={"inputs": {"x": 1, "y": 1}}).is_client_error
    assert "zzz" not in tight.get("/metrics").text


@pytest.mark.slow
def test_sigterm_drains_finishes_what_is_running_and_exits_0(start_server):
    server, body = start_server("--drain", 1, "--max-store", 0), npy(np.ones(2**18))
    with server.client() as http, server.connect() as running, server.connect() as idle:
        assert (
            "--max-store" in problem(http.put("/v1/tensors/a", json=1), 507, "store_full")["detail"]
        )
        running.sendall(head(NEGATE, len(body)) + body[:1000])
        eventually(lambda: metric(http, "gradwire_memory_reserved_bytes"))
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: http.get("/readyz").status_code == 503)
        assert http.get("/healthz").status_code == 200
        assert idle.recv(1) == b""  # The drain is over.
        running.sendall(body[1000:])
        assert set(load(read_response(running))) == {-1}
    assert server.process.wait(30) == 0


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls(start_server, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    options += " -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    server, x = start_server("--tls-cert", cert, "--tls-key", key), np.arange(2**20)
    assert server.url.startswith("https://")
    with server.client(verify=ssl.create_default_context(cafile=cert)) as https:
        np.testing.assert_array_equal(load(https.post(NEGATE, content=npy(x))), -x)
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{server.port}/healthz", trust_env=False)


@pytest.fixture
def parse_flags(monkeypatch):
    def parse(*flags, **variables):
        seen = []
        monkeypatch.setattr("gradwire.server.http.serving.run", seen.append)
        unset = dict.fromkeys(os.environ.keys() - clean_environment().keys())
        result = CliRunner().invoke(app, ["serve", *flags], env=unset | variables)
        return seen[0] if seen else result

    return parse


def test_flags_override_variables_which_override_defaults(parse_flags):
    assert parse_flags() == Settings()
    variables = {"GRADWIRE_MAX_BODY": "1MiB", "GRADWIRE_DEADLINE": "5", "GRADWIRE_NO_AUTH": "1"}
    expected = Settings(max_body=2**20, deadline=0.5, no_auth=True, max_store=0)
    assert parse_flags("--deadline", "0.5", "--max-store", "0", **variables) == expected


def test_the_port_variable_that_kubernetes_injects_is_ignored(parse_flags):
    assert parse_flags(GRADWIRE_PORT="tcp://10.0.0.1:80").port == 8000


@pytest.mark.parametrize(
    "flags", ["--max-memory lots", "--max-body 0", "--deadline nan", "--drain -1", "--port 70000"]
)
def test_bad_flags_are_usage_errors(parse_flags, flags):
    assert parse_flags(*flags.split()).exit_code == 2


@pytest.mark.slow
def test_it_says_in_one_line_why_it_cannot_start(server, tmp_path):
    (tmp_path / "broken.gw").write_text("x +")
    cases = {
        "--no-auth": ["--host", "0.0.0.0", "--port", "0"],
        "cannot listen": ["--port", str(server.port)],
        "broken.gw": ["--port", "0", "--programs", tmp_path],
        "PEM": ["--port", "0", "--tls-cert", tmp_path / "broken.gw"],
        "GPU": ["--port", "0", "--require-gpu"],
    }
    environment = clean_environment() | {"CUDA_VISIBLE_DEVICES": ""}
    for mention, flags in cases.items():
        command = [*GRADWIRE, "serve", *flags]
        result = subprocess.run(
            command, capture_output=True, text=True, env=environment, timeout=60
        )
        assert result.returncode == 2
        assert mention in result.stderr
        assert result.stderr.count("\n") == 1
