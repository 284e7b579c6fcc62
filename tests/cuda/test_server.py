"""The server and `gradwire doctor`, with two emulated GPUs."""

import sys

import pytest

from tests.cuda.suites.service import Service

pytestmark = pytest.mark.cuda


class TestService(Service):
    command = (sys.executable, "-m", "tests.cuda.emulator.machine")

    def test_health_fails_after_a_fatal_error(self, start_server, tmp_path):
        trigger = tmp_path / "broken"
        server = start_server(command=self.command, env={"BREAK_GPU": str(trigger)})
        request = {"inputs": {"x": [1]}, "device": "gpu:1"}
        with server.client() as http:
            assert (
                http.post("/v1/ops/exp/forward", json=request).json()["meta"]["device"] == "gpu:1"
            )
            assert http.get("/healthz").status_code == 200
            trigger.touch()
            failed = http.post("/v1/ops/exp/forward", json=request)
            assert (failed.status_code, failed.json()["code"]) == (503, "overloaded")
            health = http.get("/healthz")
            assert health.status_code == 503
            assert "gpu:1: an illegal memory access" in health.json()["detail"]
