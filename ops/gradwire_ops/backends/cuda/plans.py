"""The plans of the two engines. Both are launches and library calls, and are run alike.

CuPy's kernels flush float32 denormals and not float64 ones, so whatever arithmetic is left to
CuPy is done in double precision, between casts of our own.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gradwire_ops.backends.cuda.codegen import single
from gradwire_ops.backends.cuda.row_kernels import with_row_kernels
from gradwire_ops.backends.factorising import Factoriser
from gradwire_ops.control.serial import one_at_a_time
from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.primitive import RESULT, Form
from gradwire_ops.plan.fusion import fuse
from gradwire_ops.plan.kernel import LibraryCall, Plan, Step
from gradwire_ops.plan.scalars import is_left_to_numpy
from gradwire_ops.plan.storage import Abilities
from gradwire_ops.plan.strided import View, identity_map, is_regrouping, source_map, whole
from gradwire_ops.primitives.arithmetic import ADD, DIVIDE, MULTIPLY, WHERE
from gradwire_ops.primitives.casts import BITCAST, CAST, COMPLEX, IMAG, REAL, raw_cast
from gradwire_ops.primitives.leaves import (
    CONSTANT,
    INPUT,
    QUANTITY,
    constant_value,
    is_constant,
    refilled,
)
from gradwire_ops.primitives.matmul import MATMUL
from gradwire_ops.primitives.ordering import ARGSORT, SCATTER_ARGMAX
from gradwire_ops.primitives.tables import READ
from gradwire_ops.primitives.views import PAD
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import (
    COMPLEX64,
    COMPLEXES,
    FLOAT32,
    FLOAT64,
    INEXACT,
    INTEGERS,
    widest,
)
from gradwire_ops.transforms.lower import lower

# These only move bits, or are ours in either engine.
_EXACT = (CAST, BITCAST, WHERE, REAL, IMAG, COMPLEX)
_COMPARING = ARGSORT, SCATTER_ARGMAX


def fused_plan(roots: Sequence[Node], fuses: bool = True) -> Plan:
    factoriser = Factoriser()

    def rewrite(node: Node) -> Node | None:
        if (is_left_to_numpy(node) and node.dtype == COMPLEX64) or node.op in _COMPARING:
            return _widened(node)
        return factoriser(node) or one_at_a_time(node) or node.op.in_kernels(node)

    plan = fuse(lower(roots, rewrite), Abilities(fuses=fuses))
    kept = (view.buffer for view in plan.outputs)
    return replace(plan, steps=with_row_kernels(plan.steps, kept)) if fuses else plan


def reference_plan(roots: Sequence[Node]) -> Plan:
    """One step for each op that is not a view. With loops or writes, those are our own kernels."""
    factoriser = Factoriser()
    outputs = lower(roots, lambda node: factoriser(node) or _widened(node))
    order = ancestors(outputs)
    if any(node.op is READ or node.op.overwrites(node) for node in order):
        return fused_plan(roots, fuses=False)
    views: dict[Node, View] = {}
    constants: dict[Node, Array] = {}
    steps: list[Step] = []

    def contiguous(node: Node) -> View:
        if not views[node].is_contiguous:
            steps.append(single.copying(views[node], node))
            views[node] = whole(node)
        return views[node]

    for node in order:
        views[node] = whole(node)
        if node.op in (CONSTANT, QUANTITY):
            shape = () if node.size else node.shape
            buffer = refilled(node, shape)
            constants[buffer] = np.full(shape, constant_value(node), node.dtype)
            views[node] = View(buffer, node.shape, 0, (0,) * node.ndim)
        elif node.op.form is Form.VIEW and node.op is not PAD and not is_regrouping(node):
            index_map = source_map(node, identity_map(node.shape))
            views[node] = views[node.inputs[0]].through(index_map, node.shape)
        elif _is_inexact_in_cupy(node):
            steps.append(single.elementwise(node, [views[source] for source in node.inputs]))
        elif node.op not in (INPUT, RESULT):
            strided = node.op.reads_matrices or node.op.form not in (Form.LIBRARY, Form.HOST)
            operands = [views[x] if strided else contiguous(x) for x in node.inputs]
            steps.append(LibraryCall(node, tuple(operands), tuple(map(whole, node.results))))
    results = tuple(contiguous(node) for node in outputs)
    inputs = tuple(node for node in order if node.op is INPUT)
    return _with_exact_products(Plan(tuple(steps), inputs, constants, results))


def _widened(node: Node) -> Node | None:
    if node.op in _COMPARING and node.inputs[0].dtype in (FLOAT32, FLOAT64):
        # Adding 0 also leaves one zero, where a radix sort would tell two apart.
        keys, *others = node.inputs
        is_ready = keys.dtype == FLOAT64 and keys.op is ADD and is_constant(keys.inputs[1], 0)
        return None if is_ready else node.remade([raw_cast(keys, FLOAT64) + 0, *others])
    computes = node.op.form in (Form.ELEMENTWISE, Form.REDUCTION) and node.op not in _EXACT
    if not computes or node.inputs[0].dtype not in (FLOAT32, COMPLEX64):
        return None
    inputs = (raw_cast(source, widest(source.dtype)) for source in node.inputs)
    return raw_cast(node.remade(inputs, widest(node.dtype)), node.dtype)


def _is_inexact_in_cupy(node: Node) -> bool:
    """It takes integer remainders in floating point, and has its own complex infinities."""
    if node.op in (MULTIPLY, DIVIDE):
        return node.dtype in COMPLEXES
    return node.op is CAST or (node.op.name == "fmod" and node.dtype in INTEGERS)


def _with_exact_products(plan: Plan) -> Plan:
    """cuBLAS has no integers or bools."""
    steps = tuple(
        single.matrix_product(step)
        if isinstance(step, LibraryCall)
        and step.node.op is MATMUL
        and step.node.dtype not in INEXACT
        else step
        for step in plan.steps
    )
    return replace(plan, steps=steps)
