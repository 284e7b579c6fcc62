import shutil
from contextlib import ExitStack, closing

import pytest

from tests.cuda.emulator.driver import EmulatedGpu
from tests.cuda.emulator.machine import runtime_with


@pytest.fixture(scope="session", autouse=True)
def _needs_a_compiler():
    if shutil.which("g++") is None:
        pytest.skip("the emulator needs g++ 12 or later")


@pytest.fixture(scope="session")
def runtime():
    with closing(runtime_with(EmulatedGpu())) as shared:
        yield shared


@pytest.fixture
def start_runtime():
    """`start_runtime(*gpus, **options)`, with one emulated GPU unless some are given."""
    with ExitStack() as stack:
        yield lambda *gpus, **options: stack.enter_context(
            closing(runtime_with(*gpus or [EmulatedGpu()], **options))
        )
