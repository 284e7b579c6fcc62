import pytest

import gradwire
from tests.server.process import Server


@pytest.fixture(scope="session")
def durable_server(tmp_path_factory):
    with Server("--store-dir", tmp_path_factory.mktemp("store")) as running:
        yield running
        assert not running.events("fault")


@pytest.fixture
def web(durable_server):
    with durable_server.client(headers={"accept": "application/json"}) as client:
        yield client
        for entry in client.get("/v1/tensors").json()["tensors"]:
            client.delete(f"/v1/tensors/{entry['name']}")


@pytest.fixture(params=["remote", "local"])
def gw(request):
    """An empty store, on a server and in process."""
    if request.param == "local":
        client = gradwire.Local()
    else:
        client = gradwire.Client(str(request.getfixturevalue("web").base_url), api_key="")
    with client:
        yield client
