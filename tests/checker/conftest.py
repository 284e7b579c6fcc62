import sys
from types import SimpleNamespace

import pytest

import gradwire
from gradwire.cli.main import main


@pytest.fixture(scope="session")
def local():
    with gradwire.Local() as gw:
        yield gw


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs `gradwire` with these words, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def invoke(*words):
        monkeypatch.setattr(sys, "argv", ["gradwire", *map(str, words)])
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capfd.readouterr()
        return SimpleNamespace(status=exit_.value.code or 0, out=out, err=err)

    return invoke
