"""The energy, forces and a Hessian-vector product of a 13-atom Lennard-Jones cluster.

An atom's distance to itself is 0, so the diagonal of the pair energies is NaN. `where` does not
select it, and so it reaches no derivative.
"""

import numpy as np
import scipy.optimize

import gradwire

ENERGY = """
n = arange(r.shape[0])
squared = sum((r[:, None] - r[None, :]) ** 2, axis=-1)
pairs = 4 * (squared ** -6 - squared ** -3)
energy = sum(where(n[:, None] < n[None, :], pairs, 0))
"""


def shaken_icosahedron():
    golden = (1 + 5**0.5) / 2
    rectangle = np.array([(0, a, b * golden) for a in (1, -1) for b in (1, -1)])
    shell = [np.roll(rectangle, turn, axis=1) for turn in range(3)]
    atoms = 0.57 * np.concatenate([np.zeros((1, 3)), *shell])
    return atoms + 0.03 * np.random.default_rng(0).standard_normal(atoms.shape)


def energy_and_forces(cluster, r):
    result = cluster.grad(r=r, outputs=["energy", "grad_r"])
    return float(result["energy"]), -result["grad_r"]


def hessian_times(cluster, r, v):
    return cluster.double_grad(r=r, grad_r_grad=v, outputs=["grad_r"])["grad_r"]


def relax(cluster, r):
    def value_and_gradient(flat):
        energy, forces = energy_and_forces(cluster, flat.reshape(-1, 3))
        return energy, -forces.ravel()

    return scipy.optimize.minimize(value_and_gradient, r.ravel(), jac=True, method="L-BFGS-B").fun


def main():
    r = shaken_icosahedron()
    breathing = r / np.linalg.norm(r)
    with gradwire.Client() as gw:
        cluster = gw.program(ENERGY)
        energy, forces = energy_and_forces(cluster, r)
        stiffness = np.vdot(breathing, hessian_times(cluster, r, breathing))
        relaxed = relax(cluster, r)
    print(f"energy: {energy:.6f}")
    print(f"largest force: {np.linalg.norm(forces, axis=1).max():.6f}")
    print(f"stiffness against breathing: {stiffness:.6f}")
    print(f"energy once relaxed: {relaxed:.6f}")


if __name__ == "__main__":
    main()
