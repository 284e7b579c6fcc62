"""A kernel's straight-line code. Complex values are pairs of real ones."""

import numpy as np

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise
from gradwire_ops.plan.kernel import Instruction
from gradwire_ops.primitives.arithmetic import SQRT
from gradwire_ops.tensor.dtypes import BOOL, COMPLEXES, DType, component

# The numbers of the instructions that hold a value: one, or its real and imaginary parts.
Parts = tuple[int, ...]


def is_left_to_numpy(node: Node) -> bool:
    """Whether it is a function of complex numbers that no kernel computes."""
    is_function = isinstance(node.op, Elementwise) and (node.op.from_libm or node.op is SQRT)
    return is_function and node.dtype in COMPLEXES


class Code:
    """Numbers each distinct instruction once."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._numbers: dict[Instruction, int] = {}

    def emit(self, op: str, dtype: DType, *args: int, subject: object = None) -> int:
        instruction = Instruction(op, dtype, args, subject)
        number = self._numbers.setdefault(instruction, len(self.instructions))
        if number == len(self.instructions):
            self.instructions.append(instruction)
        return number

    def constant(self, value: object, dtype: DType) -> Parts:
        parts = np.array([value], dtype).view(component(dtype))
        return tuple(self.emit("constant", parts.dtype, subject=part.tobytes()) for part in parts)

    def both(self, first: int | None, second: int) -> int:
        return second if first is None else self.emit("and", BOOL, first, second)

    def where(self, condition: int, chosen: Parts, other: Parts) -> Parts:
        dtype = self.instructions[chosen[0]].dtype
        return tuple(
            self.emit("where", dtype, condition, *pair) for pair in zip(chosen, other, strict=True)
        )

    def elementwise(self, node: Node, operands: list[Parts]) -> Parts:
        name = node.op.name
        if name == "copy":
            return operands[0]
        if name == "where":
            return self.where(operands[0][0], operands[1], operands[2])
        if name == "complex":
            return operands[0] + operands[1]
        if node.inputs[0].dtype in COMPLEXES:
            return self._complex(name, component(node.dtype), operands)
        return (self.emit(name, node.dtype, *(parts[0] for parts in operands)),)

    def added(self, dtype: DType, left: Parts, right: Parts) -> Parts:
        name, pairs = "or" if dtype == BOOL else "add", zip(left, right, strict=True)
        return tuple(self.emit(name, component(dtype), *pair) for pair in pairs)

    def product(self, dtype: DType, left: Parts, right: Parts) -> Parts:
        if dtype in COMPLEXES:
            return self._product(component(dtype), left, right)
        return (self.emit("and" if dtype == BOOL else "multiply", dtype, *left, *right),)

    def _complex(self, name: str, dtype: DType, operands: list[Parts]) -> Parts:
        re, im = operands[0]
        if name in ("real", "imag"):
            return (re,) if name == "real" else (im,)
        if name == "conj":
            return re, self.emit("negative", dtype, im)
        if name == "multiply":
            return self._product(dtype, operands[0], operands[1])
        if name == "divide":
            return self._quotient(dtype, operands[0], operands[1])
        by_part = tuple(self.emit(name, dtype, *parts) for parts in zip(*operands, strict=True))
        if name in ("equal", "not_equal"):
            return (self.emit("and" if name == "equal" else "or", BOOL, *by_part),)
        return by_part

    def _product(self, dtype: DType, left: Parts, right: Parts) -> Parts:
        (rr, ri), (ir, ii) = ([self.emit("multiply", dtype, a, b) for b in right] for a in left)
        return self.emit("subtract", dtype, rr, ii), self.emit("add", dtype, ri, ir)

    def _quotient(self, dtype: DType, top: Parts, bottom: Parts) -> Parts:
        """Smith's method, which never squares the divisor and so does not overflow early."""

        def do(op: str, *args: int) -> int:
            return self.emit(op, dtype, *args)

        sizes = [do("abs", part) for part in bottom]
        upright = self.emit("less", BOOL, *sizes)
        # Where the imaginary part is the larger, both are first multiplied by -i.
        (a, b), (c, d) = (
            self.where(upright, (im, do("negative", re)), (re, im)) for re, im in (top, bottom)
        )
        ratio = do("divide", d, c)
        scale = do("add", c, do("multiply", d, ratio))
        re = do("divide", do("add", a, do("multiply", b, ratio)), scale)
        im = do("divide", do("subtract", b, do("multiply", a, ratio)), scale)
        (zero,) = self.constant(0, dtype)
        by_zero = self.emit("equal", BOOL, do("add", *sizes), zero)
        return self.where(by_zero, tuple(do("divide", part, zero) for part in top), (re, im))
