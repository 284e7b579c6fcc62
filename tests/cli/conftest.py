import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gradwire.cli.main import main


@pytest.fixture
def gradwire(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GRADWIRE_URL", raising=False)
    np.save("x.npy", np.float32([1, 5, 3]))
    np.save("y.npy", np.float32([2, 4, 3]))

    def invoke(line, *more):
        monkeypatch.setattr(sys, "argv", ["gradwire", *line.split(), *more])
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit_.value.code or 0, out=out, err=err)

    return invoke


@pytest.fixture(params=["in process", "remote"])
def where(request):
    return ("--url", request.getfixturevalue("server").url) if request.param == "remote" else ()
