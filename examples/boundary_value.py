"""Solves Bratu's problem, -u'' = exp(u) with u(0) = u(1) = 0, by Newton's method on 10,000 points.

Each step is one request, for the residual and its sparse Jacobian. The program says nothing of the
pattern: Gradwire finds that it is tridiagonal.
"""

import numpy as np
import scipy.sparse.linalg

import gradwire

RESIDUAL = """
h = 1 / (u.shape[0] + 1)
padded = pad(u, [[1, 1]])
residual = padded[2:] - 2 * u + padded[:-2] + h * h * exp(u)
"""


def main(points=10_000):
    u = np.zeros(points)
    with gradwire.Client() as gw:
        equations = gw.program(RESIDUAL)
        for step in range(1, 20):
            found = equations.jacobian(u=u, layout="csr")
            jacobian = found["jacobian_residual"].to_scipy()
            change = scipy.sparse.linalg.spsolve(jacobian, found["residual"])
            u -= change
            print(f"step {step} moves u by up to {abs(change).max():.1e}")
            if abs(change).max() < 1e-9:
                break
    print(f"entries in the Jacobian: {jacobian.nnz}")
    print(f"largest u: {u.max():.8f}")
    return u


if __name__ == "__main__":
    main()
