import pytest

from tests.server.process import Server

PROGRAMS = {
    "fit.v2": "loss = sum((take(w, rows) - target) ** 2)",
    "cos": "-x",  # It has an op's name.
}


@pytest.fixture(scope="session")
def guarded_server(tmp_path_factory):
    """A server with named programs, the key `secret` and a small limit on bodies."""
    programs = tmp_path_factory.mktemp("models")
    for name, source in PROGRAMS.items():
        (programs / f"{name}.gw").write_text(source)
    limits = ["--max-body", "1MiB", "--max-memory", "256MiB"]
    with Server("--programs", programs, "--api-key", "secret", *limits) as running:
        yield running
        faults = running.events("fault")
    assert not faults


@pytest.fixture(scope="session")
def guarded(guarded_server):
    with guarded_server.client(headers={"Authorization": "Bearer secret"}) as client:
        yield client
