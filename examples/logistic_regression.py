"""Fits a logistic regression on a sparse matrix with SciPy's Newton-CG.

The matrix is uploaded once. Each step then sends only the weights, and gets back the loss with its
gradient, or a Hessian-vector product from `double-grad`.
"""

import numpy as np
import scipy.optimize
import scipy.sparse

import gradwire

PENALTY = 2.0
LOSS = """
margin = labels * (features @ w)
loss = sum(softplus(-margin)) + penalty / 2 * sum(w ** 2)
"""


def make_data(rows=2000, columns=200):
    """Features of which 5% are stored, and labels of 1 or -1 from a noisy linear rule."""
    rng = np.random.default_rng(0)
    features = scipy.sparse.random_array(
        (rows, columns), density=0.05, format="csr", rng=rng, data_sampler=rng.standard_normal
    )
    scores = features @ rng.standard_normal(columns) + 0.5 * rng.standard_normal(rows)
    return features, np.where(scores > 0, 1.0, -1.0)


def fit(gw, features, labels):
    loss = gw.program(LOSS)
    stored = {
        "features": gw.put("logistic.features", features, ttl=600),
        "labels": gw.put("logistic.labels", labels, ttl=600),
    }

    def value_and_gradient(w):
        result = loss.grad(stored, w=w, penalty=PENALTY, outputs=["loss", "grad_w"])
        return float(result["loss"]), result["grad_w"]

    def hessian_times(w, v):
        result = loss.double_grad(stored, w=w, penalty=PENALTY, grad_w_grad=v, outputs=["grad_w"])
        return result["grad_w"]

    try:
        return scipy.optimize.minimize(
            value_and_gradient,
            np.zeros(features.shape[1]),
            method="Newton-CG",
            jac=True,
            hessp=hessian_times,
            options={"xtol": 1e-8},
        )
    finally:
        for tensor in stored.values():
            gw.delete(tensor)


def main():
    features, labels = make_data()
    with gradwire.Client() as gw:
        fitted = fit(gw, features, labels)
    print(f"{fitted.nit} Newton steps, {fitted.nhev} Hessian-vector products")
    print(f"loss: {fitted.fun:.8f}")
    print(f"accuracy: {np.mean(np.sign(features @ fitted.x) == labels):.3f}")
    return fitted.x


if __name__ == "__main__":
    main()
