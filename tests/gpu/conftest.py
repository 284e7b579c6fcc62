from contextlib import ExitStack, closing

import pytest

from gradwire_ops.run.runtime import Runtime


@pytest.fixture(scope="session", autouse=True)
def runtime():
    with closing(Runtime(threads=4)) as shared:
        if shared.gpu_absence is not None:
            pytest.skip(f"no GPU: {shared.gpu_absence}")
        yield shared
        assert shared.fault is None


@pytest.fixture
def start_runtime():
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(Runtime(**options)))
