"""Finds which elements of a result can depend on which elements of an input, whatever the data."""

from typing import Any

import numpy as np
from scipy import sparse

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form, MissingRuleError
from gradwire_ops.graph.shaping import IndexValues
from gradwire_ops.interruption import checkpoint
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import INEXACT


def jacobian_patterns(body: Body, index_values: IndexValues) -> list[Any]:
    """For each result, a CSR array of bool that covers the nonzeros of its Jacobian.

    Rows are the result's elements, and columns those of each parameter in turn.
    """
    columns, start = sum(parameter.size for parameter in body.parameters), 0
    patterns: dict[Node, Any] = {}
    for parameter in body.parameters:
        patterns[parameter] = _members(start + np.arange(parameter.size), columns)
        start += parameter.size
    for node in body.steps:
        results = [result for result in node.results if result.dtype in INEXACT]
        for position, source in enumerate(node.inputs if node.op.form is not Form.RESULT else ()):
            if not (results and source in patterns and node.op.carries(position)):
                continue
            if node.op.shaping.dependence is None:
                raise MissingRuleError(node.op, "dependence")
            checkpoint()
            of_result, of_input = node.op.shaping.dependence(node, position, index_values)
            count = 1 + int(max(of_result.max(initial=0), of_input.max(initial=0)))
            by_group = _members(np.broadcast_to(of_input, source.shape), count).T @ patterns[source]
            for result in results:
                part = _members(np.broadcast_to(of_result, result.shape), count) @ by_group
                patterns[result] = patterns[result] + part if result in patterns else part
    return [
        sparse.csr_array(patterns.get(result, (result.size, columns)), dtype=bool)
        for result in body.results
    ]


def _members(groups: Array, count: int) -> Any:
    """The matrix that has a row for each element, and is true in the column of its group."""
    (elements,) = np.nonzero(groups.reshape(-1) >= 0)
    places = elements, groups.reshape(-1)[elements]
    return sparse.csr_array((np.ones(len(elements), bool), places), shape=(groups.size, count))
