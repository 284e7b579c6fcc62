"""Trains a small network to solve u'' = f on [-1, 1] with u(-1) = u(1) = 0, and plots it.

Here f = -pi² sin(pi x), so the solution is sin(pi x). The loss holds a second derivative, so its
gradient is a third: one request gives both.
"""

import sys

import numpy as np
import scipy.optimize
from matplotlib.figure import Figure

import gradwire

WIDTH = 16
PARAMETERS = ("w1", "b1", "w2")
RESIDUAL = """
# The factor in front meets the boundary conditions exactly.
u = (1 - x ** 2) * (tanh(x[:, None] * w1 + b1) @ w2)
f = -pi ** 2 * sin(pi * x)
loss = mean((grad(grad(u, x), x) - f) ** 2)
"""


def named(flat):
    return dict(zip(PARAMETERS, flat.reshape(len(PARAMETERS), WIDTH), strict=True))


def train(residual):
    x = np.linspace(-1, 1, 64)
    gradients = [f"grad_{name}" for name in PARAMETERS]

    def value_and_gradient(flat):
        result = residual.grad(named(flat), x=x, outputs=["loss", *gradients])
        return float(result["loss"]), np.concatenate([result[name] for name in gradients])

    start = np.random.default_rng(0).standard_normal(len(PARAMETERS) * WIDTH)
    return scipy.optimize.minimize(
        value_and_gradient, start, method="BFGS", jac=True, options={"maxiter": 300}
    )


def plot(x, u, path):
    exact = np.sin(np.pi * x)
    figure = Figure(figsize=(7, 5), layout="constrained")
    solution, error = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    solution.plot(x, exact, color="lightgray", linewidth=6, label="sin(πx)")
    solution.plot(x, u, label="network")
    solution.set(title="u'' = -π² sin(πx), with u(-1) = u(1) = 0", ylabel="u")
    solution.legend()
    error.plot(x, u - exact)
    error.set(xlabel="x", ylabel="error")
    figure.savefig(path)


def main(path="physics_informed.png"):
    x = np.linspace(-1, 1, 201)
    with gradwire.Client() as gw:
        residual = gw.program(RESIDUAL)
        trained = train(residual)
        u = residual.forward(named(trained.x), x=x, outputs=["u"])["u"]
    plot(x, u, path)
    print(f"loss after {trained.nit} steps: {trained.fun:.1e}")
    print(f"largest error: {abs(u - np.sin(np.pi * x)).max():.1e}")
    print(f"wrote {path}")
    return x, u


if __name__ == "__main__":
    main(*sys.argv[1:])
