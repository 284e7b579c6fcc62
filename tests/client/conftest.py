import pytest

import gradwire


@pytest.fixture(scope="session")
def remote(server):
    with gradwire.Client(server.url, api_key="") as client:
        yield client


@pytest.fixture(scope="session")
def local():
    with gradwire.Local() as client:
        yield client


@pytest.fixture(params=["remote", "local"])
def gw(request):
    """Whatever holds for a client holds in process too."""
    return request.getfixturevalue(request.param)
