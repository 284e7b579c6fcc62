"""From a traced call's tensors to the matrices that it asks for."""

from collections.abc import Mapping, Sequence

from gradwire_ops.catalog.declaring.operands import Value, as_node, carrier_of
from gradwire_ops.errors import UnsupportedDtypeError, quoted
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.leaves import INPUT
from gradwire_ops.primitives.sparse import SparseNode, to_dense
from gradwire_ops.run.matrices.dense import dense_matrices
from gradwire_ops.run.matrices.sparse import described_matrices, sparse_matrices
from gradwire_ops.run.signature import Signature
from gradwire_ops.sparsity.problem import Problem
from gradwire_ops.tensor.dtypes import COMPLEXES, INTEGERS, DType


def check_real(mode: str, inputs: Mapping[str, Value], results: Mapping[str, Value]) -> None:
    for name, value in [*inputs.items(), *results.items()]:
        if value.dtype in COMPLEXES:
            raise UnsupportedDtypeError(
                f"{quoted(name)} is {value.dtype}, and {mode} mode takes real tensors only: "
                "make its real and imaginary parts separate tensors",
                f"inputs.{name}" if inputs.get(name) is value else None,
            )


def problem_of(
    inputs: Mapping[str, Value], wrt: Sequence[str], results: Sequence[Value], seeds: Sequence[Node]
) -> Problem:
    """With `seeds` it is a Hessian. A Jacobian has a row for each element, stored or not."""
    if seeds:
        rows = list(map(carrier_of, results))
    else:
        rows = [to_dense(x) if isinstance(x, SparseNode) else as_node(x) for x in results]
    body = Body(tuple(carrier_of(inputs[name]) for name in wrt), tuple(rows))
    whole = {name for name, x in inputs.items() if x.dtype in INTEGERS}
    leaves = (node for node in body.steps if node.op is INPUT)
    integers = [x for x in leaves if x.attrs.part == "pattern" or x.attrs.name in whole]
    return Problem(body, seeds, integers)


def matrices_of(problem: Problem, dtype: DType, signature: Signature) -> Sequence[Value]:
    if signature.layout != "csr":
        return dense_matrices(problem, dtype, signature.pass_bytes)
    if signature.scheme is None:
        return described_matrices(problem, dtype)
    return sparse_matrices(problem, signature.scheme, dtype, signature.pass_bytes)
