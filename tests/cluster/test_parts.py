"""The parts that need no Ray."""

import pickle

import numpy as np
import pytest

from gradwire.cluster.layout import Layout, RayOptions, fit_to_nodes, share_of_node
from gradwire.core.packing import pack, unpack
from gradwire.server.settings import Settings, SettingsError
from gradwire_ops.caching import BoundedCache
from gradwire_ops.tensor.dtypes import BY_NAME
from gradwire_ops.tensor.sparse import coo, csr
from gradwire_ops.tensor.values import spec_of
from tests.cases.loading import assert_same_tensor

HEAD, CPUS, GPUS = {"memory": 1}, {"CPU": 2}, {"CPU": 16, "GPU": 4}


@pytest.mark.parametrize(
    ("nodes", "bounds", "layout"),
    [
        ([CPUS], (2, 2), Layout(per_node=2, cpus=1, gpus=0)),
        ([CPUS], (1, 3), Layout(per_node=3, cpus=0.666, gpus=0)),
        ([HEAD, CPUS, CPUS], (2, 2), Layout(per_node=1, cpus=1, gpus=0)),
        ([HEAD, CPUS, GPUS], (2, 8), Layout(per_node=4, cpus=1, gpus=1)),
        ([GPUS], (1, 1), Layout(per_node=1, cpus=1, gpus=1)),
    ],
)
def test_replicas_fit_the_nodes(nodes, bounds, layout):
    options = RayOptions(replicas=bounds[0], max_replicas=bounds[1])
    assert fit_to_nodes(nodes, options, require_gpu=False) == layout


@pytest.mark.parametrize(
    ("nodes", "cause"), [([HEAD], "offers a CPU"), ([CPUS], "has no GPU"), ([GPUS], "has 4")]
)
def test_replicas_that_could_never_start_are_refused(nodes, cause):
    with pytest.raises(SettingsError, match=cause):
        fit_to_nodes(nodes, RayOptions(replicas=5, max_replicas=5), require_gpu=True)


def test_neighbours_divide_the_defaults_and_keep_what_was_given():
    layout = Layout(per_node=4, cpus=1, gpus=0)
    shared = share_of_node(Settings(), RayOptions(), layout, cores=9)
    assert (shared.threads, shared.max_memory) == (2, Settings().max_memory // 4)
    given = Settings(threads=7, max_memory=100)
    assert share_of_node(given, RayOptions(memory_is_default=False), layout, cores=9) == given


@pytest.mark.parametrize("dtype", BY_NAME)
def test_packing_loses_nothing_and_pickles_without_a_copy(dtype):
    values = np.arange(6).astype(BY_NAME[dtype])
    pointers = np.array([0, 2, 0, 4], np.int32)
    tensors = [
        values.reshape(2, 3).T,
        values[3:4].reshape(()),
        values[:0].reshape(2, 0),
        coo([4, 2], np.array([[3, 0, 3]]), values.reshape(3, 2)),
        coo([4, 0], np.array([[3, 0, 3]]), values[:0].reshape(3, 0)),
        csr([2, 1, 6], pointers, np.arange(6, dtype=np.int32), values),
    ]
    for tensor in tensors:
        packed, buffers = pack(tensor), []
        text = pickle.dumps(packed, 5, buffer_callback=buffers.append)
        assert len(buffers) == len(packed)
        restored = unpack(pickle.loads(text, buffers=buffers), spec_of(tensor))
        assert_same_tensor(restored, tensor, 0, 0)


def test_the_cache_drops_what_is_stale_or_least_recently_used():
    cache = BoundedCache(3 * 4096)
    for version in "abcc":
        cache.put(version, version.upper(), 4096)
    assert cache.get("a") == "A"
    cache.put("d", "D", 4096)
    cache.discard(["c", "never cached"])
    assert (cache.keys(), cache.stats().nbytes, cache.get("b")) == (["a", "d"], 8192, None)
