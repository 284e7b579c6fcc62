"""Layers and scatters against PyTorch's, with attributes drawn at random."""

import random

import numpy as np
import pytest

from gradwire_ops.errors import RefusalError
from tests.ops.running import ENGINES, run

pytestmark = [pytest.mark.bridges, pytest.mark.grid]
torch = pytest.importorskip("torch")
nn = torch.nn.functional


def convolution(rng, name):
    rank, groups = rng.randint(1, 3), rng.randint(1, 2)

    def each(low, high):
        return [rng.randint(low, high) for _ in range(rank)]

    attrs = {"stride": each(1, 3), "padding": each(0, 2), "dilation": each(1, 2), "groups": groups}
    taps, per_group = each(1, 4), rng.randint(1, 2)
    weight = (2 * groups, per_group) if name == "conv" else (per_group * groups, 2)
    if name == "conv_transpose":
        attrs["output_padding"] = [rng.randrange(step) for step in attrs["stride"]]
    elif rng.random() < 0.3:
        attrs |= {"stride": 1, "padding": "same"}
    shapes = {
        "x": (2, per_group * groups, *each(3, 9)),
        "weight": (*weight, *taps),
        "bias": (2 * groups,),
    }
    return shapes, attrs, lambda *tensors: getattr(nn, f"{name}{rank}d")(*tensors, **attrs)


def pooling(rng, name):
    rank = rng.randint(1, 3)
    taps = [rng.randint(1, 4) for _ in range(rank)]
    attrs = {"kernel_size": taps, "stride": [rng.randint(1, 3) for _ in taps]}
    attrs |= {"padding": [rng.randint(0, n // 2) for n in taps], "ceil_mode": rng.random() < 0.5}
    attrs |= (
        {"count_include_pad": rng.random() < 0.5}
        if name == "avg_pool"
        else {"dilation": rng.randint(1, 2)}
    )
    shapes = {"x": (2, 2, *(rng.randint(4, 9) for _ in taps))}
    return shapes, attrs, lambda x: getattr(nn, f"{name}{rank}d")(x, **attrs)


def normalisation(rng, name):
    shape = (3, 4, *(rng.randint(1, 4) for _ in range(rng.randint(0, 2))))
    if name == "rms_norm":
        return {"x": shape, "weight": shape[-1:]}, {}, lambda x, w: nn.rms_norm(x, w.shape, w, 1e-5)
    shapes = {"x": shape, "weight": (4,), "bias": (4,)}
    if name == "group_norm":
        return shapes, {"groups": 2, "eps": 0.1}, lambda x, w, b: nn.group_norm(x, 2, w, b, 0.1)
    return shapes, {"eps": 0.1}, lambda x, w, b: nn.batch_norm(x, None, None, w, b, True, eps=0.1)


def attention(rng, name):
    n, m, causal = rng.randint(1, 5), rng.randint(1, 5), rng.random() < 0.5
    shapes = {"query": (2, n, 3), "key": (2, m, 3), "value": (2, m, 2)}
    shapes |= {} if causal else {"mask": np.random.default_rng(n * m).random((n, m)) < 0.4}
    return (
        shapes,
        {"causal": causal},
        lambda *tensors: nn.scaled_dot_product_attention(*tensors, is_causal=causal),
    )


def scatter(rng, name):
    axis, how = rng.randint(0, 1), rng.choice(["add", "max", "min"])
    indices = np.random.default_rng(rng.randrange(99)).integers(
        3, size=(5, 3) if axis == 0 else (3, 5)
    )
    shapes, theirs = (
        {"x": (3, 3), "indices": indices, "values": indices.shape},
        "sum" if how == "add" else f"a{how}",
    )
    return (
        shapes,
        {"axis": axis, "reduce": how},
        lambda x, i, v: x.scatter_reduce(axis, i, v, theirs),
    )


MAKERS = {
    **dict.fromkeys(["conv", "conv_transpose"], convolution),
    **dict.fromkeys(["max_pool", "avg_pool"], pooling),
    **dict.fromkeys(["batch_norm", "group_norm", "rms_norm"], normalisation),
    "attention": attention,
    "put_along_axis": scatter,
}


def compare(name, seed):
    """Whether PyTorch took the attributes. Values are whole numbers, so that there are ties."""
    shapes, attrs, theirs = MAKERS[name](random.Random(seed), name)
    rng = np.random.default_rng(seed)
    inputs = {
        k: rng.integers(-2, 3, x) * 1.0 if isinstance(x, tuple) else x for k, x in shapes.items()
    }
    tensors = [torch.tensor(x, requires_grad=x.dtype == float) for x in inputs.values()]
    try:
        out = theirs(*tensors)
    except RuntimeError:
        return False
    if not out.numel():
        with pytest.raises(RefusalError):
            run(name, "forward", inputs, attrs=attrs)
        return True
    seed_values = rng.normal(size=out.shape)
    wanted = [
        out,
        *torch.autograd.grad(
            out, [x for x in tensors if x.requires_grad], torch.tensor(seed_values)
        ),
    ]
    outputs = ["out", *(f"grad_{k}" for k, x in inputs.items() if x.dtype == float)]
    got = run(
        name,
        "grad",
        inputs | {"grad_out": seed_values},
        attrs=attrs,
        outputs=outputs,
        engine=ENGINES[seed % 2],
    )
    for found, want in zip(got.values(), wanted, strict=True):
        np.testing.assert_allclose(
            found, want.numpy(force=True), 1e-11, 1e-11, err_msg=f"{seed} {attrs}", strict=True
        )
    return True


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", MAKERS)
def test_values_and_gradients(name, sampled):
    compared = [compare(name, seed) for seed in sampled(range(160), name)]
    assert sum(compared) > len(compared) / 2
