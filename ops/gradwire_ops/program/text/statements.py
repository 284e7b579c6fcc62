"""Which statements the language has, and the steps that each becomes."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gradwire_ops.catalog.registry import OPS
from gradwire_ops.program.steps import (
    Action,
    Block,
    Callee,
    Item,
    Repetition,
    Step,
    Target,
    Unpacking,
)
from gradwire_ops.program.text.expressions import ExpressionReader
from gradwire_ops.program.text.scopes import Names
from gradwire_ops.program.text.syntax import Source

COMPREHENSION = "<list>"

_SHARING = "a function cannot assign an outer name: return the value instead"
_ADVICE: dict[type[ast.AST], str] = {
    ast.While: "while is not supported, since every program must end: "
    "write for _ in range(limit), and break",
    ast.Global: _SHARING,
    ast.Nonlocal: _SHARING,
}


class StatementReader(ExpressionReader):
    """`returns` gathers the program's own, as against those of its functions."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.returns: list[ast.Return] = []

    def block(self, statements: Sequence[ast.stmt]) -> Block:
        return tuple(step for statement in statements for step in self._statement(statement))

    def returning(self, node: ast.expr | ast.stmt, value: ast.expr | None) -> Block:
        steps = self.expression(value) if value else (self.step(node, Action.LITERAL),)
        return (*steps, self.step(node, Action.RETURN, None, 1))

    def function(
        self, node: ast.Lambda | ast.ListComp | ast.FunctionDef
    ) -> Sequence[ast.expr | Step]:
        if isinstance(node, ast.ListComp):
            return self._comprehension(node)
        self.has_functions = True
        given = node.args
        if given.vararg or given.kwarg:
            raise self.source.refuse(node, "* and ** cannot gather arguments: name each")
        if isinstance(node, ast.FunctionDef) and node.decorator_list:
            raise self.source.refuse(node, "there are no decorators: write f = vmap(f) instead")
        positional = [self.source.name(one) for one in (*given.posonlyargs, *given.args)]
        parameters = (*positional, *map(self.source.name, given.kwonlyargs))
        if len(set(parameters)) < len(parameters):
            raise self.source.refuse(node, "two parameters have the same name")
        padded = [None] * (len(positional) - len(given.defaults)) + given.defaults
        pairs = zip(parameters, [*padded, *given.kw_defaults], strict=True)
        defaults = {name: value for name, value in pairs if value}
        with self._inner(parameters) as names:
            if isinstance(node, ast.Lambda):
                name, body = "lambda", self.returning(node.body, node.body)
            else:
                name, body = self.source.name(node), self.block(node.body)
                body += self.returning(node, None)
        definition = names.finished(
            name,
            body,
            parameters=parameters,
            positional=len(positional),
            with_defaults=(*defaults,),
        )
        return [*defaults.values(), self.step(node, Action.DEFINE, definition, len(defaults))]

    @contextmanager
    def _inner(self, parameters: Sequence[str]) -> Iterator[Names]:
        outer = self.names
        self.names = Names(outer, dict.fromkeys(parameters))
        yield self.names
        self.names = outer

    def _comprehension(self, node: ast.ListComp) -> list[ast.expr | Step]:
        """As in Python, a function that is given the first iterable."""
        iterable, made = "<iterable>", "<made>"

        def clause(number: int) -> Block:
            if number == len(node.generators):
                item = self.expression(node.elt)
                return (
                    self.step(node, Action.LOAD, made),
                    *item,
                    self.step(node, Action.APPEND, None, 2),
                )
            one = node.generators[number]
            items = (
                self.expression(one.iter) if number else [self.step(node, Action.LOAD, iterable)]
            )
            with self._loop() as assigned:
                target, tests = self._target(one.target), list(map(self.expression, one.ifs))
                body = clause(number + 1)
            for test in reversed(tests):
                body = *test, self.step(node, Action.IF, (body, ()), 1)
            loop = Repetition(target, body, (*assigned,), _is_formula(node))
            return *items, self.step(node, Action.FOR, loop, 1)

        with self._inner([iterable, made]) as names:
            start = self.step(node, Action.LIST), self.step(node, Action.STORE, (made,), 1)
            end = self.step(node, Action.LOAD, made), self.step(node, Action.RETURN, None, 1)
            body = *start, *clause(0), *end
        definition = names.finished(COMPREHENSION, body, parameters=(iterable,), positional=1)
        call = self.step(node, Action.CALL, Callee(None), 2)
        return [self.step(node, Action.DEFINE, definition), node.generators[0].iter, call]

    @contextmanager
    def _loop(self) -> Iterator[dict[str, None]]:
        self.names.loops.append({})
        yield self.names.loops[-1]
        self.names.loops.pop()

    def _statement(self, node: ast.stmt) -> Sequence[Step]:
        def storing(*targets: Target) -> Step:
            return self.step(node, Action.STORE, targets, 1)

        match node:
            case ast.Assign(targets, value):
                steps, stored = self.expression(value), list(map(self._target, targets))
                if isinstance(value, ast.Lambda):
                    self.names.functions.update(x for x in stored if isinstance(x, str))
                return *steps, storing(*stored)
            case ast.AugAssign(ast.Name() as name, symbol, value):
                operator = "extend" if isinstance(symbol, ast.Add) else self.operator(node, symbol)
                operands = self.load(name), *self.expression(value)
                return (
                    *operands,
                    self.step(node, Action.OPERATOR, operator, 2),
                    storing(self._target(name)),
                )
            case ast.AugAssign(item, symbol, value):
                subject = self._target(item), self.operator(node, symbol)
                return *self.expression(value), self.step(node, Action.UPDATE, subject, 1)
            case ast.FunctionDef():
                *defaults, define = self.function(node)
                assert isinstance(define, Step)
                self.names.functions.add(define.subject.name)
                steps = tuple(
                    s for x in defaults if isinstance(x, ast.expr) for s in self.expression(x)
                )
                return *steps, define, storing(self.names.assign(define.subject.name))
            case ast.If(test, yes, no):
                condition, sides = self.expression(test), (self.block(yes), self.block(no))
                return *condition, self.step(test, Action.IF, sides, 1)
            case ast.For(target, iterable, body, []):
                items = self.expression(iterable)
                with self._loop() as assigned:
                    repetition = Repetition(self._target(target), self.block(body), (*assigned,))
                return *items, self.step(node, Action.FOR, repetition, 1)
            case ast.For():
                raise self.source.refuse(node, "a for loop has no else: set a flag before break")
            case ast.Break() | ast.Continue() if self.names.loops:
                return [
                    self.step(
                        node, Action.BREAK if isinstance(node, ast.Break) else Action.CONTINUE
                    )
                ]
            case ast.Break() | ast.Continue():
                raise self.source.refuse(node, f"{self.source.quote(node)} is outside any loop")
            case ast.Return(value):
                if self.names.outer is None:
                    self.returns.append(node)
                    if isinstance(value, ast.Tuple) and len(value.elts) == 1:
                        value = value.elts[0]
                return self.returning(node, value)
            case ast.Pass() | ast.Expr(ast.Constant(str())):
                return ()
            case ast.Expr(value):
                return self._effect(node, value)
        fallback = f"{self.source.quote(node)} is not a statement that programs have"
        raise self.source.refuse(node, _ADVICE.get(type(node), fallback))

    def _effect(self, node: ast.stmt, value: ast.expr) -> Block:
        match value:
            case ast.Call(ast.Attribute(owner, "append"), [item], []):
                operands = *self.expression(owner), *self.expression(item)
                return *operands, self.step(node, Action.APPEND, None, 2)
            case ast.Call():
                return *self.expression(value), self.step(node, Action.DROP, None, 1)
        raise self.source.refuse(node, "this value is not used: assign it to a name")

    def _target(self, node: ast.expr) -> Target:
        if isinstance(node, ast.Tuple | ast.List) and node.elts:
            return Unpacking(tuple(map(self._target, node.elts)))
        base, indices = node, list[Block]()
        while isinstance(base, ast.Subscript):
            indices.insert(0, self.expression(base.slice))
            base = base.value
        if not isinstance(base, ast.Name):
            problem = (
                f"only a name, or an item of one, can be assigned, not {self.source.quote(node)}"
            )
            raise self.source.refuse(node, problem)
        if not indices:
            return self.names.assign(self.source.name(base))
        name = self.load(base).subject
        self.names.change(name)
        return Item(name, tuple(indices))


def _is_formula(node: ast.ListComp) -> bool:
    """Whether its item has no branch and no inner loop, and calls nothing but ops."""

    def is_plain(part: ast.AST) -> bool:
        if isinstance(part, ast.Call):
            return isinstance(part.func, ast.Name) and part.func.id in OPS
        is_chain = isinstance(part, ast.Compare) and len(part.ops) > 1
        return not is_chain and not isinstance(part, ast.IfExp | ast.BoolOp | ast.ListComp)

    first, *others = node.generators
    return not (others or first.ifs) and all(map(is_plain, ast.walk(node.elt)))
