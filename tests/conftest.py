"""Fixtures for every test. Only pytest is required here: the GPU tests run with little else."""

import random
import zlib
from contextlib import ExitStack
from importlib.util import find_spec

import pytest

from tests.server.process import Server

if find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "repeatable",
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--whole-grids", action="store_true", help="take no samples of large grids")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Of a test's parameters, `grid(one_in=3)` keeps a third, and `grid(fast_one_in=3)` makes
    all but a third slow. Names choose which, so a new op changes no other's lot."""

    def is_chosen(item, option):
        grid = item.get_closest_marker("grid")
        return not grid or zlib.crc32(item.name.encode()) % grid.kwargs.get(option, 1) == 0

    if not config.getoption("whole_grids"):
        items[:] = [item for item in items if is_chosen(item, "one_in")]
    for item in items:
        if not is_chosen(item, "fast_one_in"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def sampled(pytestconfig):
    """`sampled(items, seed, one_in=8)` is part of a large grid, or with `--whole-grids` all."""
    if pytestconfig.getoption("whole_grids"):
        return lambda items, seed, one_in=8: items
    return lambda items, seed, one_in=8: random.Random(seed).sample(items, -(-len(items) // one_in))


@pytest.fixture(scope="session")
def server():
    """One server with default settings, shared by the session. Its address is `.url`."""
    with Server() as running:
        yield running
        faults = running.events("fault")
    assert not faults, "the server logged an internal error"


@pytest.fixture(scope="session")
def http(server):
    """An `httpx.Client` on the shared server."""
    with server.client() as client:
        yield client


@pytest.fixture
def start_server():
    """`start_server(*flags, env=...)` starts a server that lasts until the test ends."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(Server(*flags, **options))
