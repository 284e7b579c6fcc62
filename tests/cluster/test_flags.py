"""What is refused before Ray is so much as imported."""

import socket

import pytest
from typer.testing import CliRunner

from gradwire.cli.main import app
from gradwire.cli.ray_builder import parse
from gradwire.cluster import launch
from gradwire.server.settings import SettingsError


@pytest.fixture
def refusal(monkeypatch):
    """As if Ray were not installed, so that a flag let through by mistake starts nothing."""
    monkeypatch.setattr(launch, "find_spec", lambda name: None)

    def run(*flags):
        result = CliRunner().invoke(app, ["serve", "--port", "0", *map(str, flags)])
        assert result.exit_code == 2, result.output
        return result.stderr

    return run


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--replicas 2", "need --ray"),
        ("--max-replicas 2", "need --ray"),
        ("--ray-address auto", "need --ray"),
        ("--ray --replicas 3 --max-replicas 2", "--max-replicas 2 is below --replicas 3"),
        ("--ray --host 0.0.0.0", "with no key"),
        ("--ray --ray-address auto", "--port 0 cannot go with --ray-address"),
        ("--ray --port 8000 --ray-address local", "HOST:PORT"),
        ("--ray --port 8000 --ray-address ray://127.0.0.1:10001", "HOST:PORT"),
        ("--ray --port 8000 --ray-address 127.0.0.1:99999", "HOST:PORT"),
        ("--ray --store-dir kept", "--store-dir cannot go with --ray: one process owns a folder"),
        ("--ray", 'pip install ".[ray]"'),
    ],
)
def test_the_cause_is_named(refusal, flags, cause):
    assert cause in refusal(*flags.split())


def test_a_port_in_use_and_a_cluster_that_is_not_there(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as deaf:
        assert "cannot listen" in refusal("--ray", "--port", taken.getsockname()[1])
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert "cannot reach" in refusal("--ray", "--port", 8000, "--ray-address", address)


def test_a_bad_program(refusal, tmp_path):
    (tmp_path / "broken.gw").write_text("sum(")
    assert "broken.gw" in refusal("--ray", "--programs", tmp_path)


def test_the_builder_takes_the_same_flags_and_assumes_a_public_address():
    settings, options = parse({"flags": ["--no-auth", "--max-memory", "1GiB", "--replicas", 3]})
    assert (settings.host, settings.max_memory) == ("0.0.0.0", 2**30)
    assert (options.replicas, options.max_replicas, options.memory_is_default) == (3, 3, False)


@pytest.mark.parametrize("arguments", [{"replicas": 2}, {"flags": "--no-auth"}])
def test_the_builder_refuses_other_arguments(arguments):
    with pytest.raises(SettingsError, match="the only argument is flags"):
        parse(arguments)
