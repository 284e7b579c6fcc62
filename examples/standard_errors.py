"""Fits a Poisson regression by Newton's method, and takes standard errors from the Hessian.

At the maximum of the likelihood, the inverse of the Hessian of its negative logarithm estimates the
covariance of the parameters.
"""

import numpy as np
import scipy.optimize

import gradwire

NEGATIVE_LOG_LIKELIHOOD = """
log_rate = intercept + x @ slopes
sum(exp(log_rate) - counts * log_rate)
"""
INTERCEPT, SLOPES = 0.5, np.array([0.3, -0.2, 0.0])


def make_data(points=2000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(points, len(SLOPES)))
    return x, rng.poisson(np.exp(INTERCEPT + x @ SLOPES))


def main():
    x, counts = make_data()
    with gradwire.Client() as gw:
        model = gradwire.to_scipy(
            gw.program(NEGATIVE_LOG_LIKELIHOOD), wrt=["intercept", "slopes"], x=x, counts=counts
        )
        start = model.pack(intercept=0.0, slopes=np.zeros(len(SLOPES)))
        fit = scipy.optimize.minimize(
            model.fun, start, jac=model.jac, hess=model.hess, method="trust-exact"
        )
        errors = np.sqrt(np.diag(np.linalg.inv(model.hess(fit.x))))
    names = ["intercept", *(f"slope {k}" for k in range(len(SLOPES)))]
    for name, found, error, true in zip(names, fit.x, errors, [INTERCEPT, *SLOPES], strict=True):
        print(f"{name}: {found:.3f} +/- {error:.3f} (truly {true})")
    return fit.x, errors


if __name__ == "__main__":
    main()
