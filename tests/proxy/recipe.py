"""docker/nginx.conf on real nginx, before a real server.

This file is not named `test_*`, so only scripts/test-nginx, which names it, has it collected.
"""

import asyncio
import re
import socket
import time
from urllib.parse import urljoin

import httpx
import numpy as np
import pytest

import gradwire
from tests.proxy.nginx import RECIPE, nginx, replaced
from tests.server.calls import NEGATE, data, head, load, npy, problem, read_response
from tests.server.process import Server

KEY = "secret"
SITE = "tensors.example:8443"  # Only ever a header's value.
REQUEST = {"inputs": {"x": [1]}}
LARGE = np.arange(2**24, dtype=np.int32)


def url_of(port):
    return f"http://127.0.0.1:{port}/gradwire/"


def client_of(port, **headers):
    headers = {"authorization": f"Bearer {KEY}", **headers}
    return httpx.Client(base_url=url_of(port), headers=headers, timeout=60, trust_env=False)


@pytest.fixture(scope="module")
def keyed_server():
    with Server("--api-key", KEY) as running:
        yield running
        assert not running.events("fault")


@pytest.fixture
def port(keyed_server, tmp_path):
    with nginx(tmp_path, keyed_server.port) as port:
        yield port


@pytest.fixture
def proxied(port):
    with client_of(port) as client:
        yield client


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_sites_own_page_may_post(proxied, scheme):
    headers = {"host": SITE, "origin": f"{scheme}://{SITE}"}
    assert data(proxied.post(NEGATE, json=REQUEST, headers=headers)) == {"out": [-1]}


def test_the_forwarded_host_is_enough_where_host_is_replaced(keyed_server, tmp_path):
    recipe = replaced(RECIPE, "proxy_set_header Host $http_host;", "")
    with nginx(tmp_path, keyed_server.port, recipe) as port, client_of(port, host=SITE) as http:
        own = http.post(NEGATE, json=REQUEST, headers={"origin": f"https://{SITE}"})
        foreign = http.post(NEGATE, json=REQUEST, headers={"origin": "https://other.example"})
    assert data(own) == {"out": [-1]}
    problem(foreign, 403, "forbidden_origin")


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "https://other.example", "x-forwarded-host": "other.example"},
        {"origin": "https://tensors.example"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site", "sec-fetch-mode": "no-cors"},
    ],
    ids=["site", "claimed-host", "port", "null", "embedded"],
)
def test_a_foreign_page_is_refused(proxied, headers):
    asking = {"access-control-request-method": "POST"}
    headers = {"host": SITE, **headers}
    problem(proxied.options(NEGATE, headers=headers | asking), 403, "forbidden_origin")
    # Last, since nginx may close a connection whose body it has not yet read.
    problem(proxied.post(NEGATE, json=REQUEST, headers=headers), 403, "forbidden_origin")


def test_with_no_key_only_loopback_names_are_served(server, tmp_path):
    with nginx(tmp_path, server.port) as port, client_of(port) as http:
        own = http.post(NEGATE, json=REQUEST, headers={"origin": f"http://127.0.0.1:{port}"})
        rebound = http.get("/v1/tensors", headers={"host": SITE})
    assert data(own) == {"out": [-1]}
    problem(rebound, 403, "forbidden_origin")


def test_the_docs_and_all_that_they_load_are_under_the_prefix(proxied, port):
    del proxied.headers["authorization"]
    page = proxied.get(url_of(port).removesuffix("/"), follow_redirects=True)
    assert (page.status_code, page.url) == (200, url_of(port) + "docs")
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page.text)
    loaded = [proxied.get(page.url.join(link)).raise_for_status() for link in links]
    kinds = {each.headers["content-type"].partition(";")[0] for each in loaded}
    assert kinds == {"text/css", "text/javascript", "image/png", "application/json"}


def test_the_documents_server_is_the_prefix(proxied, port):
    document = proxied.get("/openapi.json")
    (server,) = document.json()["servers"]
    assert urljoin(str(document.url), server["url"]).rstrip("/") + "/" == url_of(port)


@pytest.mark.parametrize("chunked", [False, True], ids=["sized", "chunked"])
def test_a_large_tensor_streams_both_ways(proxied, chunked):
    body = npy(LARGE)
    with proxied.stream("POST", NEGATE, content=iter([body]) if chunked else body) as response:
        time.sleep(0.5)  # A buffering nginx would spool the reply meanwhile.
        response.read()
    np.testing.assert_array_equal(load(response), -LARGE)


def test_a_refusal_does_not_wait_for_the_body(port):
    with socket.create_connection(("127.0.0.1", port), timeout=10) as connection:
        connection.sendall(head(f"/gradwire{NEGATE}", 2**30))
        problem(read_response(connection), 401, "unauthorized")


def test_a_program_in_a_long_url_passes(proxied):
    names = [f"{'y' * 200}{number}" for number in range(50)]
    program = "; ".join(f"{name} = sum(x + x.T)" for name in names)
    response = proxied.post("/v1/eval/forward", params={"program": program}, content=npy(LARGE[:2]))
    assert len(str(response.url)) > 8192  # nginx's usual limit.
    assert load(response) == 2


def test_the_client_works_through_the_prefix(port):
    with gradwire.Client(url_of(port).removesuffix("/"), api_key=KEY) as gw:
        assert gw.op("square").grad(x=[3.0], grad_out=[1.0])["grad_x"].tolist() == [6]
        stored = gw.put("large", LARGE)
        np.testing.assert_array_equal(gw.op("negative").forward(x=stored)["out"], -LARGE)


def test_the_async_client_works_through_the_prefix(port):
    async def negate():
        async with gradwire.AsyncClient(url_of(port), api_key=KEY) as gw:
            return await gw.op("negative").forward(x=LARGE)

    np.testing.assert_array_equal(asyncio.run(negate())["out"], -LARGE)


def test_the_client_hears_why_a_large_upload_is_refused(port):
    with gradwire.Client(url_of(port), api_key="wrong") as gw, pytest.raises(gradwire.AccessError):
        gw.op("negative").forward(x=LARGE)
