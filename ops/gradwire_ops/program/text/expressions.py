"""Which expressions the language has, and the steps that each becomes."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

from gradwire_ops.errors import quoted
from gradwire_ops.program.steps import Action, Block, Callee, Step
from gradwire_ops.program.text.reserved import why_reserved
from gradwire_ops.program.text.scopes import Names
from gradwire_ops.program.text.syntax import Source

DERIVATIVES = ("grad", "jvp", "jacobian", "hessian")
ATTRIBUTES = ("T", "mT", "shape", "ndim", "size", "dtype")

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.BitXor: "logical_xor",
    ast.Invert: "logical_not",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Not: "not",
    ast.Is: "is",
    ast.IsNot: "is not",
    ast.In: "in",
    ast.NotIn: "not in",
}
_ADVICE: dict[type[ast.AST], str] = {
    ast.Starred: "* cannot unpack arguments: write them out",
    ast.GeneratorExp: "there are no generators: write a list, in square brackets",
    ast.Yield: why_reserved("yield"),
}

# A part of an expression: one to read, steps that are ready, or an absent bound of a slice.
_Part: TypeAlias = ast.expr | Step | None


class ExpressionReader(ABC):
    """`names` belongs to the function that is being read, and `size` counts the steps so far."""

    def __init__(self, source: Source) -> None:
        self.source, self.names, self.size = source, Names(), 0
        self.has_functions = False

    @abstractmethod
    def function(self, node: ast.Lambda | ast.ListComp) -> Sequence[_Part]: ...

    def expression(self, root: ast.expr) -> Block:
        """Operands before the step that uses them."""
        steps: list[Step] = []
        pending: list[_Part] = [root]
        while pending:
            part = pending.pop()
            if isinstance(part, ast.expr):
                pending.extend(reversed(self._parts(part)))
            else:
                steps.append(part or self.step(root, Action.LITERAL))
        return tuple(steps)

    def step(
        self, node: ast.expr | ast.stmt, action: Action, subject: Any = None, arity: int = 0
    ) -> Step:
        self.size += 1
        return Step(action, subject, arity, self.source.origin(node))

    def load(self, node: ast.Name) -> Step:
        step = self.step(node, Action.LOAD, self.source.name(node))
        self.names.reads.setdefault(step.subject, step.origin)
        return step

    def operator(self, node: ast.expr | ast.stmt, symbol: ast.AST) -> str:
        if type(symbol) not in _OPERATORS:
            problem = f"the operator in {self.source.quote(node)} is not supported"
            raise self.source.refuse(node, problem)
        return _OPERATORS[type(symbol)]

    def hidden(self) -> str:
        """A variable that no text can name."""
        return self.names.assign(f"<{len(self.names.variables)}>")

    def _parts(self, node: ast.expr) -> Sequence[_Part]:
        def applied(action: Action, subject: Any, *operands: ast.expr | None) -> list[_Part]:
            return [*operands, self.step(node, action, subject, len(operands))]

        match node:
            case ast.Constant(value=value) if not isinstance(value, bytes):
                return applied(Action.LITERAL, value)
            case ast.Name():
                return [self.load(node)]
            case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]):
                return applied(Action.OPERATOR, self.operator(node, symbol), left, right)
            case ast.UnaryOp(unary, operand):
                return applied(Action.OPERATOR, self.operator(node, unary), operand)
            case ast.Compare() | ast.BoolOp() | ast.IfExp():
                return self._conditional(node)
            case ast.Call():
                return self._call(node)
            case ast.Lambda() | ast.ListComp():
                return self.function(node)
            case ast.List(items):
                return applied(Action.LIST, None, *items)
            case ast.Tuple(items):
                return applied(Action.TUPLE, None, *items)
            case ast.Slice(lower, upper, step):
                return applied(Action.SLICE, None, lower, upper, step)
            case ast.Subscript(indexed, index):
                return applied(Action.SUBSCRIPT, None, indexed, index)
            case ast.Attribute(owner, name) if name in ATTRIBUTES:
                return applied(Action.ATTRIBUTE, name, owner)
            case ast.Attribute(_, name):
                problem = f"only .{', .'.join(ATTRIBUTES)} exist, not the attribute {quoted(name)}"
                raise self.source.refuse(node, problem)
        fallback = f"{self.source.quote(node)} is not an expression that programs have"
        raise self.source.refuse(node, _ADVICE.get(type(node), fallback))

    def _conditional(self, node: ast.Compare | ast.BoolOp | ast.IfExp) -> Block:
        """Each is branches that assign a hidden variable, so what is not reached does not run."""
        result = self.hidden()
        store, load = (
            self.step(node, Action.STORE, (result,), 1),
            self.step(node, Action.LOAD, result),
        )
        if isinstance(node, ast.IfExp):
            sides = tuple((*self.expression(side), store) for side in (node.body, node.orelse))
            steps = [*self.expression(node.test), self.step(node, Action.IF, sides, 1)]
        else:
            is_or = isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or)
            first, *others = self._terms(node)
            steps = [*first, store]
            for term in others:
                sides = ((), (*term, store)) if is_or else ((*term, store), ())
                steps += load, self.step(node, Action.IF, sides, 1)
        return (*steps, self.step(node, Action.TAKE, result))

    def _terms(self, node: ast.Compare | ast.BoolOp) -> list[Block]:
        if isinstance(node, ast.BoolOp):
            return list(map(self.expression, node.values))
        pairs = zip(pairwise([node.left, *node.comparators]), node.ops, strict=True)
        middle, terms = self.hidden(), list[Block]()
        keep = self.step(node, Action.STORE, (middle,), 1), self.step(node, Action.LOAD, middle)
        for (left, right), symbol in pairs:
            compare = self.step(node, Action.OPERATOR, self.operator(node, symbol), 2)
            before = keep[1:] if terms else self.expression(left)
            terms.append((*before, *self.expression(right), *keep, compare))
        return terms

    def _call(self, node: ast.Call) -> list[_Part]:
        keywords = tuple(self.source.name(keyword) for keyword in node.keywords if keyword.arg)
        if len(keywords) < len(node.keywords):
            raise self.source.refuse(node, "** cannot unpack arguments: write them out")
        operands: list[_Part] = [*node.args, *(keyword.value for keyword in node.keywords)]
        if isinstance(node.func, ast.Attribute):
            advice = (
                "append changes its list and gives nothing: write it on a line of its own"
                if node.func.attr == "append"
                else "call ops by name alone: sum(x), not x.sum() or np.sum(x)"
            )
            raise self.source.refuse(node, advice)
        if not isinstance(node.func, ast.Name):
            callee, operands = Callee(None, keywords), [node.func, *operands]
        else:
            name = self.source.name(node.func)
            self.names.calls.setdefault(name, self.source.origin(node))
            if name == "vmap" and node.args and isinstance(node.args[0], ast.Name):
                self.names.calls.setdefault(
                    self.source.name(node.args[0]), self.source.origin(node)
                )
                operands[0] = self.step(
                    node.args[0], Action.FUNCTION, self.source.name(node.args[0])
                )
            derives = name in DERIVATIVES and not self.names.is_function(name)
            callee = Callee(name, keywords, self._wrt(node.args[1:2]) if derives else None)
        return [*operands, self.step(node, Action.CALL, callee, len(operands))]

    def _wrt(self, second: Sequence[ast.expr]) -> str | tuple[str, ...] | None:
        match second:
            case [ast.Name() as one]:
                self.names.targets.add(self.source.name(one))
                return self.source.name(one)
            case [ast.List(items) | ast.Tuple(items)]:
                names = tuple(self.source.name(x) for x in items if isinstance(x, ast.Name))
                self.names.targets.update(names)
                return names if len(names) == len(items) else None
        return None
