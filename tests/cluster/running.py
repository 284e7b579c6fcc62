"""What the tests that start Ray have in common. Ray itself runs only in other processes."""

import subprocess
from contextlib import suppress
from importlib.util import find_spec

import psutil
import pytest

from tests.server.process import Server, eventually

NEEDS_RAY = [pytest.mark.ray, pytest.mark.skipif(not find_spec("ray"), reason="needs Ray")]
PATIENCE = 120


class RayServer(Server):
    def __init__(self, *flags, **options):
        super().__init__("--ray", *flags, **options)

    def _started(self):
        """Ray starts a dozen processes one after another, which on a busy machine takes minutes."""
        return eventually(super()._started, 3 * PATIENCE)

    def processes(self):
        driver = psutil.Process(self.process.pid)
        return [driver, *driver.children(recursive=True)]

    def pid_of(self, instance):
        def pids():
            return [line["pid"] for line in self.events("replica") if line["instance"] == instance]

        return eventually(pids)[0]

    def stop(self):
        """Ray takes longer to stop than the plain server is given."""
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE)
        super().stop()


def evaluate(http, program, store=None, **inputs):
    """A string among `inputs` names a stored tensor."""
    inputs = {name: {"ref": x} if isinstance(x, str) else x for name, x in inputs.items()}
    request = {"program": program, "inputs": inputs, "store": store or {}}
    return http.post("/v1/eval/forward", json=request)


def instance_of(response):
    assert response.status_code == 200, response.text
    return response.json()["meta"]["instance"]


def from_each_replica(ask, count=2):
    """Asks until `count` replicas have answered. Every response is returned."""
    responses = []

    def all_answered():
        responses.append(ask())
        return len(set(map(instance_of, responses))) >= count

    eventually(all_answered, PATIENCE)
    return responses
