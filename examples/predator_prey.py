"""Fits the Lotka-Volterra equations to noisy counts of prey and predators, and plots the fit.

A request integrates 1,000 Runge-Kutta steps, and gives the residuals or their whole Jacobian.
"""

import sys

import numpy as np
import scipy.integrate
import scipy.optimize
from matplotlib.figure import Figure

import gradwire

NAMES = ("prey's growth", "predation", "predators' death", "conversion", "prey", "predators")
TRUTH = np.array([1.1, 0.4, 0.4, 0.1, 6.0, 2.0])
GUESS = np.array([1.0, 0.5, 0.5, 0.15, 5.0, 2.5])
STEPS, EVERY, DT, NOISE = 1000, 20, 0.025, 0.1
TIMES = DT * np.arange(EVERY, STEPS + 1, EVERY)

MODEL = """
# Fitting logarithms keeps the rates and the populations positive.
a, b, c, d = exp(logs[:4])
u = exp(logs[4:])

def slope(u):
    prey, predators = u
    return stack([prey * (a - b * predators), predators * (d * prey - c)])

path = zeros((steps, 2))
for i in range(steps):
    k1 = slope(u)
    k2 = slope(u + dt / 2 * k1)
    k3 = slope(u + dt / 2 * k2)
    k4 = slope(u + dt * k3)
    u = u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    path[i] = u

residuals = reshape(log(path[every - 1::every] / observed), -1)
slopes = jacobian(residuals, logs)
return residuals, slopes
"""


def make_data():
    a, b, c, d = TRUTH[:4]
    path = scipy.integrate.odeint(
        lambda u, _: [u[0] * (a - b * u[1]), u[1] * (d * u[0] - c)], TRUTH[4:], [0, *TIMES]
    )[1:]
    return path * np.random.default_rng(0).lognormal(0, NOISE, path.shape)


def plot(observed, path, file):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for column, name in enumerate(NAMES[4:]):
        (line,) = axes.plot(DT * np.arange(1, STEPS + 1), path[:, column], label=name)
        axes.scatter(TIMES, observed[:, column], 12, color=line.get_color())
    axes.set(title="Lotka-Volterra, fitted to noisy counts", xlabel="time", ylabel="population")
    axes.legend()
    figure.savefig(file)


def main(file="predator_prey.png"):
    observed = make_data()
    with gradwire.Client() as gw:
        model = gw.program(MODEL, steps=STEPS, every=EVERY, dt=DT)

        def asking_for(name):
            return lambda logs: model.forward(logs=logs, observed=observed, outputs=[name])[name]

        fit = scipy.optimize.least_squares(
            asking_for("residuals"), np.log(GUESS), asking_for("slopes"), ftol=1e-12
        )
        plot(observed, asking_for("path")(fit.x), file)
    for name, found, true in zip(NAMES, np.exp(fit.x), TRUTH, strict=True):
        print(f"{name}: {found:.3f} (truly {true})")
    print(f"wrote {file} after {fit.njev} Jacobians")
    return np.exp(fit.x)


if __name__ == "__main__":
    main(*sys.argv[1:])
