from importlib.util import find_spec

import pytest

import gradwire

collect_ignore_glob = [] if find_spec("onnx") else ["test_*.py"]


@pytest.fixture(scope="session")
def gw():
    with gradwire.Local() as local:
        yield local
