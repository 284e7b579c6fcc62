import pytest

from tests.server.calls import wait_until_idle
from tests.server.process import Server


@pytest.fixture(scope="session")
def tight_server(tmp_path_factory):
    """Limits that a test can reach. Its timeouts are long, so they end nothing by accident."""
    limits = ["--max-memory", "64MiB", "--max-body", "80MiB", "--max-store", "4MiB"]
    programs = tmp_path_factory.mktemp("programs")
    (programs / "cube.gw").write_text("# A comment.\nloss = sum(k * x ** 3)\n")
    (programs / "notes.txt").write_text("not a program")
    with Server(*limits, "--max-queue", 2, "--threads", 2, "--programs", programs) as running:
        yield running
        faults = running.events("fault")
    assert not faults


@pytest.fixture
def tight(tight_server):
    with tight_server.client() as client:
        yield client
        wait_until_idle(client)
        for entry in client.get("/v1/tensors").json()["tensors"]:
            client.delete(f"/v1/tensors/{entry['name']}")
