"""The line of a program that each operator becomes.

One that ONNX defines as a function has a rule only where an op of ours is the same function:
the definition would overflow, cancel or split a tie's gradient where the op does not.
"""

from gradwire.onnx.rules import (
    control,
    elementwise,
    indexing,
    layers,
    recurrent,
    reductions,
    resize,
    sequences,
    shapes,
)
from gradwire.onnx.site import Rule

_FAMILIES = control, elementwise, indexing, layers, recurrent, reductions, resize, sequences, shapes

RULES: dict[str, Rule] = {name: rule for family in _FAMILIES for name, rule in family.RULES.items()}
