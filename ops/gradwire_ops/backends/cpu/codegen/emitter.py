"""Writes the text of an LLVM module."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from gradwire_ops.backends.cpu.codegen.jit import CpuTarget, link
from gradwire_ops.backends.cpu.codegen.values import (
    ARGS,
    CHUNK,
    THREAD,
    Value,
    constant,
    constant_like,
    counting,
    integer,
    type_of,
)


class Loop:
    """Set `carried` in the body to the next values; after the loop it holds the last ones."""

    def __init__(self, index: Value, carried: list[Value]) -> None:
        self.index, self.carried = index, carried


class Emitter:
    """Repeats no pure instruction whose result is still in scope.

    A function may narrow its vectors by setting `lanes` first.
    """

    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self.lanes = target.lanes
        self._functions: list[str] = []
        self._entry: dict[str, None] = {}  # Lines that go first, and so are in scope everywhere.
        self._lines: list[str] = []
        self._block = "entry"
        self._declarations: dict[str, None] = {}
        self._known: dict[str, Value] = {}
        self._count = 0

    @property
    def length(self) -> int:
        """In lines, of the functions that have been ended."""
        return len(self._functions)

    def module(self) -> str:
        return "\n".join([*self._declarations, *self._functions])

    def end_function(self, name: str) -> None:
        head = f"define i64 @{name}({ARGS}, {CHUNK}, {THREAD}) nounwind {{"
        self._functions += [head, "entry:", *self._entry, *self._lines, "ret i64 0", "}"]
        self._entry, self._lines, self._block, self._known = {}, [], "entry", {}
        self.lanes = self.target.lanes

    def effect(self, text: str) -> None:
        self._lines.append(text)

    def impure(self, element: str, lanes: int, text: str) -> Value:
        value = Value(element, lanes, f"%{self._fresh('v')}")
        self._lines.append(f"{value.name} = {text}")
        return value

    def pure(self, element: str, lanes: int, text: str) -> Value:
        if text not in self._known:
            self._known[text] = self.impure(element, lanes, text)
        return self._known[text]

    def binary(self, opcode: str, left: Value, right: Value | float) -> Value:
        other = right if isinstance(right, Value) else constant_like(left, right)
        element = "i1" if "cmp" in opcode else left.element
        return self.pure(element, left.lanes, f"{opcode} {left}, {other.name}")

    def convert(self, opcode: str, value: Value, element: str) -> Value:
        return self.pure(
            element, value.lanes, f"{opcode} {value} to {type_of(element, value.lanes)}"
        )

    def select(self, condition: Value, chosen: Value, other: Value) -> Value:
        return self.pure(chosen.element, chosen.lanes, f"select {condition}, {chosen}, {other}")

    def call(self, name: str, like: Value | None, *args: Value, pure: bool = True) -> Value:
        """`like` has the type of the result, and is `None` for a function with none."""
        result = "void" if like is None else like.type
        self._declarations[f"declare {result} @{name}({', '.join(a.type for a in args)})"] = None
        text = f"call {result} @{name}({', '.join(map(str, args))})"
        if like is None:
            self.effect(text)
            return Value("void", 0, "")
        return (self.pure if pure else self.impure)(like.element, like.lanes, text)

    def run(self, function: Value | str, fields: Value, *numbers: Value) -> Value:
        """Calls a generated function, by its address or by its name in this module."""
        name = f"@{function}" if isinstance(function, str) else function.name
        chunk, thread, *_ = *numbers, integer(0), integer(0)
        return self.impure("i64", 0, f"call i64 {name}({fields}, {chunk}, {thread})")

    def at_address(self, address: int) -> Value:
        return self.convert("inttoptr", integer(address), "ptr")

    def invoke(self, address: Value, *args: Value) -> None:
        """Calls a C function, and drops its result."""
        self.effect(f"call void {address.name}({', '.join(map(str, args))})")

    def spare(self) -> Value:
        """The address of eight bytes that mean nothing."""
        self._entry["%spare = alloca i64"] = None
        return Value("ptr", 0, "%spare")

    def by_reference(self, number: Value) -> Value:
        """The address of a copy in 32 bits, as Fortran takes its numbers and letters."""
        place = Value("ptr", 0, f"%{self._fresh('v')}")
        self._entry[f"{place.name} = alloca i32"] = None
        self.effect(f"store {self.convert('trunc', number, 'i32')}, {place}")
        return place

    def copy(self, target: Value, source: Value, nbytes: Value) -> None:
        link("memcpy")
        self.call("llvm.memcpy.p0.p0.i64", None, target, source, nbytes, constant(0, "i1"))

    def intrinsic(self, name: str, *args: Value) -> Value:
        return self.call(f"llvm.{name}.{args[0].suffix}", args[0], *args)

    def splat(self, value: Value) -> Value:
        """`value` in every lane, unless it is a vector already."""
        if value.lanes:
            return value
        if not value.name.startswith("%"):
            return Value(value.element, self.lanes, f"splat ({value})")
        first = self.insert(Value(value.element, self.lanes, "poison"), value, 0)
        return self.shuffle(first, [0] * self.lanes)

    def insert(self, vector: Value, value: Value, lane: int) -> Value:
        return self.pure(
            vector.element, vector.lanes, f"insertelement {vector}, {value}, i32 {lane}"
        )

    def extract(self, vector: Value, lane: Value | int) -> Value:
        if not vector.lanes:
            return vector
        number = integer(lane) if isinstance(lane, int) else lane
        return self.pure(vector.element, 0, f"extractelement {vector}, {number}")

    def shuffle(self, vector: Value, lanes: Sequence[int], second: Value | None = None) -> Value:
        other = vector._replace(name="poison") if second is None else second
        text = f"shufflevector {vector}, {other}, {counting('i32', lanes)}"
        return self.pure(vector.element, len(lanes), text)

    def across_lanes(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Folds a vector to a scalar, halving it in a fixed order."""
        while vector.lanes > 1:
            low, high = range(vector.lanes // 2), range(vector.lanes // 2, vector.lanes)
            vector = combine(self.shuffle(vector, low), self.shuffle(vector, high))
        return self.extract(vector, 0)

    def any_lane(self, mask: Value) -> Value:
        return self.call(f"llvm.vector.reduce.or.{mask.suffix}", constant(0, "i1"), mask)

    def advance(self, pointer: Value, element: str, count: Value) -> Value:
        """A vector of counts gives a vector of pointers."""
        lanes = max(pointer.lanes, count.lanes)
        return self.pure("ptr", lanes, f"getelementptr {element}, {pointer}, {count}")

    def argument(self, position: int, element: str = "i64") -> Value:
        """A field of the function's own, which does not change while it runs."""
        value = Value(element, 0, f"%{element}.{position}")
        self._entry[f"%at.{position} = getelementptr i64, {ARGS}, i64 {position}"] = None
        self._entry[f"{value.name} = load {element}, ptr %at.{position}"] = None
        return value

    def place(self, fields: Value, position: Value | int) -> Value:
        """The address of one of a row of int64."""
        count = integer(position) if isinstance(position, int) else position
        return self.advance(fields, "i64", count)

    def field(self, fields: Value, position: Value | int, element: str = "i64") -> Value:
        return self.impure(element, 0, f"load {element}, {self.place(fields, position)}")

    def set_field(self, fields: Value, position: Value | int, value: Value) -> None:
        self.effect(f"store {value}, {self.place(fields, position)}")

    def either(
        self,
        condition: Value,
        yes: Callable[[], Sequence[Value] | None],
        no: Callable[[], Sequence[Value] | None],
    ) -> list[Value]:
        """Each writes the code of one branch. It gives the values of the one that was taken."""
        first, second, after = (self._fresh(name) for name in ("yes", "no", "after"))
        self.effect(f"br {condition}, label %{first}, label %{second}")
        outside, ends = self._known, []
        for block, write in (first, yes), (second, no):
            self._enter(block)
            self._known = dict(outside)
            ends.append((write() or [], self._block))
            self.effect(f"br label %{after}")
        self._enter(after)
        self._known = outside
        return self._merged(*ends[0], *ends[1])

    def leave_if(self, condition: Value, result: Value | None = None) -> None:
        leave, stay = self._fresh("leave"), self._fresh("stay")
        self._lines += [f"br {condition}, label %{leave}, label %{stay}", f"{leave}:"]
        self.effect(f"ret {result or integer(0)}")
        self._enter(stay)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, after, outside = self._fresh("then"), self._fresh("after"), dict(self._known)
        self.effect(f"br {condition}, label %{then}, label %{after}")
        self._enter(then)
        yield
        self.effect(f"br label %{after}")
        self._enter(after)
        self._known = outside

    @contextmanager
    def forever(self) -> Iterator[Value]:
        """Until the function is left. It gives the number of turns so far."""
        with self.loop(integer(0), integer(2**63 - 1), 1) as loop:
            yield loop.index

    @contextmanager
    def loop(
        self,
        start: Value,
        stop: Value | Callable[[Loop], Value],
        step: Value | int,
        initial: Sequence[Value] = (),
    ) -> Iterator[Loop]:
        """From `start` while below `stop`, or while what that writes holds: perhaps never."""
        head, body, done = (self._fresh(name) for name in ("head", "body", "done"))
        before, outside = self._block, dict(self._known)
        self.effect(f"br label %{head}")
        self._enter(head)
        firsts = [start, *initial]
        phis = [first._replace(name=f"%{self._fresh('v')}") for first in firsts]
        place, loop = len(self._lines), Loop(phis[0], phis[1:])
        going = self.binary("icmp slt", phis[0], stop) if isinstance(stop, Value) else stop(loop)
        self.effect(f"br {going}, label %{body}, label %{done}")
        self._enter(body)
        yield loop
        nexts = [self.binary("add nsw", phis[0], step), *loop.carried]
        self.effect(f"br label %{head}")
        self._lines[place:place] = [
            f"{phi.name} = phi {phi.type} [{first.name}, %{before}], [{again.name}, %{self._block}]"
            for phi, first, again in zip(phis, firsts, nexts, strict=True)
        ]
        self._enter(done)
        self._known, loop.carried = outside, phis[1:]

    def unless_rare(
        self, condition: Value, usual: Sequence[Value], instead: Callable[[], Iterable[Value]]
    ) -> list[Value]:
        """`usual`, or if `condition` holds the values of the code that `instead` writes."""
        rare, after = self._fresh("rare"), self._fresh("after")
        before, outside = self._block, dict(self._known)
        odds = '!prof !{!"branch_weights", i32 1, i32 16}'
        self.effect(f"br {condition}, label %{rare}, label %{after}, {odds}")
        self._enter(rare)
        others, last = list(instead()), self._block
        self.effect(f"br label %{after}")
        self._enter(after)
        self._known = outside
        return self._merged(usual, before, others, last)

    def _merged(
        self, some: Sequence[Value], block: str, others: Sequence[Value], other_block: str
    ) -> list[Value]:
        return [
            self.impure(*a[:2], f"phi {a.type} [{a.name}, %{block}], [{b.name}, %{other_block}]")
            for a, b in zip(some, others, strict=True)
        ]

    def _enter(self, block: str) -> None:
        self._block = block
        self._lines.append(f"{block}:")

    def _fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"
