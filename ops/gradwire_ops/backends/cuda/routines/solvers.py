"""Factorisations and their uses on a GPU. Only the place of an unfit matrix comes to the host."""

from typing import Any

import numpy as np

from gradwire_ops.backends.cuda.device.buffers import Buffers
from gradwire_ops.backends.cuda.device.driver import DeviceMemory
from gradwire_ops.backends.factorising import GETRF, GETRS, POTRF
from gradwire_ops.plan.kernel import LibraryCall
from gradwire_ops.plan.registers.linalg import refusal_by


def call_solver(call: LibraryCall, buffers: Buffers) -> list[DeviceMemory]:
    node, driver, batch = call.node, buffers.session.driver, call.operands[0].shape[:-2]
    given, *others = (buffers.array(x).reshape(-1, *x.shape[len(batch) :]) for x in call.operands)
    copy, solvers = given.copy(), driver.solvers

    def require_none(unfit: Any) -> None:
        if unfit.any():
            raise refusal_by(node, np.unravel_index(int(unfit.argmax()), batch)).at(node.origin)

    with driver.libraries():
        if node.op is GETRF:
            pivots = driver.xp.empty(copy.shape[:-1], np.int32)
            solvers.getrf(copy, pivots)
            return [buffers.adopt(copy), buffers.adopt(pivots)]
        if node.op is POTRF:
            require_none(solvers.potrf(copy) != 0)
            return [buffers.adopt(copy)]
        if node.attrs.by:
            require_none((others[0].diagonal(axis1=1, axis2=2) == 0).any(axis=1))
        if node.op is GETRS:
            solvers.getrs(copy, others[0], others[1], node.attrs.form == "T")
        else:
            solvers.trtrs(copy, others[0], node.attrs.lower, node.attrs.form == "T")
    return [buffers.adopt(copy)]
