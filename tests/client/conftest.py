import shutil
import subprocess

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


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the certificate")
    pem = tmp_path_factory.mktemp("tls") / "both.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj"
    names = ["/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    return pem


@pytest.fixture
def use_proxy(monkeypatch):
    """`use_proxy(url)` names a proxy in the environment, for all hosts but those in `bypass`."""

    def use(url, bypass=""):
        monkeypatch.setenv("http_proxy", url)
        monkeypatch.setenv("no_proxy", bypass)

    return use


class Counting(gradwire.Local):
    """`modes` has that of each request so far."""

    def __init__(self):
        super().__init__()
        self.modes = []

    def _run(self, subject, mode, asked):
        self.modes.append(mode)
        return super()._run(subject, mode, asked)


@pytest.fixture
def counting():
    with Counting() as client:
        yield client
