"""Factorisations and transforms on the device, at the sizes that take different routines."""

import numpy as np
import pytest

from gradwire_ops.errors import InvalidRequestError
from tests.cuda.calls import answer, call_of, forward, on_both_engines
from tests.ops.running import RUNTIME

PROGRAMS = {
    "elimination": "s = x @ x.mT\nsolve(x, s) + solve_triangular(x, s, lower=False) + cholesky(s)",
    "determinants": "inv(x) * (slogdet(x)[1] + det(x / 3))[..., None, None]",
    "decompositions": "w, v = eigh(x + x.mT)\nu, s, vh = svd(x)\nq, r = qr(x)\n"
    "v * w[..., None] + u * s[..., None] + vh + q * r + eigvalsh(x)[..., None]",
    "functions": "pinv(x) + expm(x / 2)",
    "transforms": "irfft(rfft(x) ** 2, x.shape[-1]) + real(ifftn(fftn(sort(x)) ** 2))",
}
SHAPES = [(1, 70, 70), (2, 130, 130), (3, 2, 9, 9), (2, 300, 3, 3)]


def matrices(shape):
    noise = np.random.default_rng(0).uniform(-1, 1, shape) / shape[-1] ** 0.5
    return noise / 4 + np.diag(np.linspace(2, 4, shape[-1]))


class Factorisations:
    @pytest.mark.parametrize("shape", SHAPES, ids=str)
    @pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
    def test_they_stay_on_the_device_and_agree_with_the_cpu(self, runtime, program, shape):
        inputs, outputs = {"x": matrices(shape)}, ["out", "grad_x"]
        call = call_of(program, "grad", inputs, outputs=outputs)
        assert not any(step.in_python for step in runtime.explain(call).steps)
        on_cpu = call_of(program, "grad", inputs, outputs=outputs, device="cpu", engine="reference")
        for got, want in zip(
            *(answer(*x).values() for x in [(runtime, call), (RUNTIME, on_cpu)]), strict=True
        ):
            np.testing.assert_allclose(got, want, 0, 1e-9 * abs(want).max())

    @on_both_engines
    @pytest.mark.parametrize("shape", SHAPES, ids=str)
    @pytest.mark.parametrize(
        ("op", "spoilt", "reason"),
        [
            ("inv", 0, "singular"),
            ("cholesky", -1, "not_positive_definite"),
            ("svd", np.inf, "no_convergence"),
        ],
    )
    def test_the_unfit_matrix_is_named(self, runtime, shape, op, spoilt, reason, engine):
        x, index = matrices(shape), tuple(extent - 1 for extent in shape[:-2])
        x[index][1] = spoilt
        with pytest.raises(InvalidRequestError, match=op) as refusal:
            forward(runtime, op, {"x": x}, engine=engine)
        assert (refusal.value.reason, refusal.value.index) == (reason, index)

    @on_both_engines
    def test_cofactors_of_a_singular_matrix(self, runtime, engine):
        call = call_of("det", "grad", {"x": np.diag([2.0, 3, 0, 5, 7])}, engine=engine)
        np.testing.assert_allclose(
            answer(runtime, call)["grad_x"], np.diag([0, 0, 210, 0, 0]), 0, 1e-12
        )

    @on_both_engines
    def test_order_with_denormals_zeros_and_nan(self, runtime, engine):
        x = np.float32([[1e-44, 0, np.nan, -0.0, -1e-44, 0, np.inf, -np.nan, 2e-44]] * 2)
        got = forward(runtime, "argsort", {"x": x}, engine=engine)
        np.testing.assert_array_equal(got, np.argsort(x, stable=True))
        ids = np.array([0, 0, 1, 2, 2, 3, 1, 3, 0])
        inputs = {"x": np.float32([-1] * 5), "indices": ids, "values": x[0]}
        want = np.float32([2e-44, np.nan, 0, np.nan, -1])
        np.testing.assert_array_equal(forward(runtime, "index_max", inputs, engine=engine), want)
