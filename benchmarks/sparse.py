"""Sparse sums and their gradients, against PyTorch's COO and SciPy's CSR.

`sent` rows carry the matrix in the request, so its indices are checked and analysed every time.
`stored` rows use a stored matrix, for which that was done once, as it was for the peers' own.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
import torch

import gradwire
from benchmarks.compute import check_agreement, peak_mib
from benchmarks.measuring import Row, medians
from benchmarks.serving import compute_ms, stored

SECTION = "sparse"


def sparse_rows(gw: gradwire.Client, scale: float) -> Iterator[Row]:
    side, entries = int(100_000 * scale), int(2_000_000 * scale)
    rng = np.random.default_rng(0)
    coordinates = rng.integers(side, size=(2, entries), dtype=np.int32)
    csr = scipy.sparse.csr_array((rng.random(entries, np.float32), coordinates), (side, side))
    indices = np.array(csr.tocoo().coords, np.int64)
    matrices = {"COO": gradwire.SparseArray.coo(csr.shape, indices, csr.data), "CSR": csr}
    on_torch = torch.sparse_coo_tensor(indices, csr.data, csr.shape, check_invariants=True)
    on_torch = on_torch.coalesce().requires_grad_()
    with stored(gw, matrices) as refs:
        places = {(layout, "sent"): x for layout, x in matrices.items()}
        places |= {(layout, "stored"): ref for layout, ref in refs.items()}
        for axis in (0, 1):
            yield from _axis_rows(gw, places, csr, on_torch, axis, rng.random(side, np.float32))


def _axis_rows(
    gw: gradwire.Client,
    places: dict[tuple[str, str], object],
    csr: scipy.sparse.csr_array,
    on_torch: torch.Tensor,
    axis: int,
    grad_out: np.ndarray,
) -> Iterator[Row]:
    op, out = gw.op("sum", axis=axis), torch.sparse.sum(on_torch, axis)
    seed = torch.from_numpy(grad_out).sparse_mask(out.detach())

    def backward() -> torch.Tensor:
        return torch.autograd.grad(out, on_torch, seed, retain_graph=True)[0]

    forward = {
        "PyTorch": lambda: torch.sparse.sum(on_torch.detach(), axis),
        "SciPy": lambda: csr.sum(axis),
    }
    grad = {"PyTorch": backward}
    for (layout, place), x in places.items():
        check_agreement({"out": op.forward(x=x)["out"].to_dense()}, {"out": csr.sum(axis)})
        gradient = op.grad(x=x, grad_out=grad_out)["grad_x"]
        check_agreement({"grad": gradient.values}, {"grad": backward().coalesce().values()})
        forward[f"{layout}, {place}"] = compute_ms(lambda x=x: op.forward(x=x, device="cpu"))
        if place == "sent":
            grad[f"{layout}, {place}"] = compute_ms(
                lambda x=x: op.grad(x=x, grad_out=grad_out, device="cpu")
            )
    for work, mode, seeds, contenders in [
        ("sum", "forward", {}, forward),
        ("grad of sum", "grad", {"grad_out": grad_out}, grad),
    ]:
        times = medians(contenders)
        peers = {name: times.pop(name) for name in ("PyTorch", "SciPy") if name in times}
        for variant, time in times.items():
            name = f"{work}, axis {axis}, {variant}"
            if variant.endswith("sent"):
                inputs = {"x": places[variant[:3], "sent"]} | seeds
                peak = peak_mib(
                    lambda gw, mode=mode, inputs=inputs: gw.op("sum", axis=axis).mode(mode)(inputs)
                )
                rival = {"PyTorch": peers["PyTorch"]}
                yield Row(SECTION, name, time, rival, (*rival,), 10, peak_mib=peak)
            if variant.startswith("CSR") and "SciPy" in peers:
                yield Row(
                    SECTION,
                    f"{name}, against SciPy",
                    time,
                    {"SciPy": peers["SciPy"]},
                    ("SciPy",),
                    1,
                )
