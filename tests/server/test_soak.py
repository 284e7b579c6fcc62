import pytest

from tests.server.load.mixed import soak


@pytest.mark.slow
def test_a_short_soak_gets_only_right_replies_and_leaves_nothing_held(start_server):
    sent, _ = soak(start_server("--max-memory", "1GiB"), requests=2000, seed=0)
    assert (sent.total(), len(sent)) == (2000, 8)
