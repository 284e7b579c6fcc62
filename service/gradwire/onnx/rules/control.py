"""If, Loop and Scan, as `if` and `for`."""

from collections.abc import Sequence
from dataclasses import replace

from gradwire.onnx.errors import UnconvertibleError
from gradwire.onnx.listing import indented
from gradwire.onnx.loading import Proto
from gradwire.onnx.numbers import Formula, Number, choose, written
from gradwire.onnx.scope import Scope
from gradwire.onnx.site import Outcome, Rule, Site
from gradwire.onnx.values import Known, Type, Value, objects
from gradwire_ops.tensor.dtypes import BOOL, INT64

MAX_STEPS = "max_steps"
MAX_STEPS_LINE = (
    f"{MAX_STEPS} = 10000  # For a loop with no count. One that needs more is refused as it runs."
)

# An exporter writes a `while` as a loop of about the largest integer.
_ENDLESS = 2**31 - 1


def _if(site: Site) -> Outcome:
    graphs = [site.attribute(f"{side}_branch") for side in ("then", "else")]
    test = site.value(0).firm
    if test is not None and (settled := test.declared()) is not None:
        inner = replace(site.scope.block(), listing=site.scope.listing)
        return inner.run(graphs[not settled[0]])
    names = [site.scope.names.fresh(name) for name in site.node.output]
    lines, sides = [], []
    opening = f"if {site[0] if test is None else written(test.elements.item())}:"
    for heading, graph in zip((opening, "else:"), graphs, strict=True):
        inner = site.scope.block()
        sides.append(inner.run(graph))
        lines += [heading, *indented(inner.listing.leading_to(_assignment(names, sides[-1])))]
    site.scope.listing.add(names, lines)
    problems = _problems([*sides[0], *sides[1]])
    return [
        Value(x, a.type.common_with(b.type), None, problems)
        for x, a, b in zip(names, *sides, strict=True)
    ]


class _Loop:
    """What Loop and Scan share: values that are carried, and those that each step appends."""

    def __init__(self, site: Site, initial: Sequence[Value], parameters: Sequence[Proto]) -> None:
        self.inner: Scope = site.scope.block()
        self._site, self._initial = site, initial
        self._names = [site.scope.names.fresh(name) for name in site.node.output]
        self.carried, self.stacked = self._names[: len(initial)], self._names[len(initial) :]
        for parameter, name, value in zip(parameters, self.carried, initial, strict=True):
            given = (
                Type(value.dtype, None, True) if value.type.is_list else value.type.with_rank_only()
            )
            self.inner.values[parameter.name] = Value(name, given)

    def write(
        self,
        heading: list[str],
        results: Sequence[Value],
        ending: Sequence[str] = (),
        placed: Sequence[tuple[int, bool]] = (),
        after: Sequence[str] = (),
    ) -> list[Value]:
        """`placed` has the axis of each stacked output, and whether its steps are reversed."""
        carried, stacked = results[: len(self.carried)], results[len(self.carried) :]
        before = [
            *_assignment(self.carried, self._initial),
            *(f"{name} = []" for name in self.stacked),
        ]
        step = [f"{name}.append({x})" for name, x in zip(self.stacked, stacked, strict=True)]
        step += ending
        step += _assignment(self.carried, carried)
        lines = [
            *before,
            *heading,
            *indented(self.inner.listing.leading_to(step or ["pass"])),
            *after,
        ]
        types = [
            a.type.common_with(b.type) if not b.type.is_list else b.type
            for a, b in zip(self._initial, carried, strict=True)
        ]
        for name, x, (axis, backwards) in zip(
            self.stacked, stacked, placed or [(0, False)] * len(stacked), strict=True
        ):
            whole = f"stack({name}{f', {written(axis)}' if axis else ''})"
            lines.append(f"{name} = {f'flip({whole}, {written(axis)})' if backwards else whole}")
            types.append(Type(x.dtype, None if x.type.shape is None else (None,) * (x.rank + 1)))
        self._site.scope.listing.add(self._names, lines)
        return [
            Value(name, x, None, _problems(results))
            for name, x in zip(self._names, types, strict=True)
        ]


def _loop(site: Site) -> Outcome:
    body, names = site.attribute("body"), site.scope.names
    loop = _Loop(site, [site.value(at) for at in range(2, len(site.inputs))], body.input[2:])
    counter, going = names.fresh(body.input[0].name), names.fresh(body.input[1].name)
    for parameter, name, dtype, element in [
        (body.input[0], names.fresh(f"{counter}_tensor"), INT64, Formula(counter, is_natural=True)),
        (body.input[1], names.fresh(f"{going}_tensor"), BOOL, True),  # Or the step would not run.
    ]:
        loop.inner.listing.assign([name], f'astype({written(element)}, "{dtype}")')
        loop.inner.values[parameter.name] = Value(name, Type(dtype, ()), Known(objects(element)))
    goes_on, *results = loop.inner.run(body)
    if goes_on.problems:
        return [Value.failed(_problems([goes_on, *results]))] * len(site.node.output)
    may_break = site.has(1) and not _is_true(goes_on)
    if loop.stacked and not may_break:
        starts = site.sizes(1, "condition")[0] if site.has(1) else True
        total = choose(starts, site.sizes(0, "count")[0], 0)
        return loop.write([f"for {counter} in range({written(total)}):"], results)
    may_break, count = may_break or (site.has(1) and not _is_true(site.value(1))), _count(site)
    if count is not None and not may_break:
        return loop.write([f"for {counter} in range({written(count)}):"], results)
    if loop.stacked:
        raise UnconvertibleError("the length of an output would depend on the values of tensors")
    tests = [going, f"{counter} < {site[0]}"] if count is None and site.has(0) else [going]
    heading = [f"{going} = {site[1] if may_break else True}"]
    ending = [f"{going} = {goes_on}"] if may_break else []
    if count is not None:
        limit, after = written(count), []
    else:  # One more pass, in which a loop that has just ended is seen to have.
        limit, ended = f"{MAX_STEPS} + 1", names.fresh("ended")
        heading.append(f"{ended} = True")
        ending.append(f"{ended} = {counter} < {MAX_STEPS}")
        cause = f'"the loop has not ended: raise {MAX_STEPS}"'
        after = [f"{x} = require({x}, {ended}, {cause})" for x in loop.carried]
    heading += [
        f"for {counter} in range({limit}):",
        *indented([f"if not ({' and '.join(tests)}):", *indented(["break"])]),
    ]
    return loop.write(heading, results, ending, after=after)


def _count(site: Site) -> Number | None:
    known = site.value(0).firm if site.has(0) else None
    count = None if known is None else known.elements.item()
    return None if isinstance(count, int) and count >= _ENDLESS else count


def _scan(site: Site) -> Outcome:
    body, scanned = site.attribute("body"), site.attribute("num_scan_inputs")
    states = len(site.inputs) - scanned
    loop = _Loop(site, [site.value(at) for at in range(states)], body.input[:states])
    items, sources = [], []
    for at, (axis, backwards) in enumerate(_placed(site, "input", scanned), states):
        x = site.value(at)
        items.append(site.scope.names.fresh(body.input[at].name))
        shape = x.type.shape and tuple(
            n for each, n in enumerate(x.type.shape) if each != site.axis(axis, at)
        )
        loop.inner.values[body.input[at].name] = Value(items[-1], Type(x.dtype, shape))
        source = f"moveaxis({x}, {written(axis)}, 0)" if axis else x.name
        sources.append(f"reversed({source})" if backwards else source)
    over = sources[0] if scanned == 1 else f"zip({', '.join(sources)})"
    heading = [f"for {', '.join(items)} in {over}:"]
    return loop.write(
        heading, loop.inner.run(body), placed=_placed(site, "output", len(loop.stacked))
    )


def _placed(site: Site, kind: str, count: int) -> list[tuple[int, bool]]:
    axes, directions = (
        site.attribute(f"scan_{kind}_{x}", [0] * count) for x in ("axes", "directions")
    )
    return [(axis, bool(direction)) for axis, direction in zip(axes, directions, strict=True)]


def _is_true(value: Value) -> bool:
    return value.firm is not None and value.firm.is_literal and value.firm.declared() == [True]


def _assignment(names: Sequence[str], values: Sequence[Value]) -> list[str]:
    pairs = [(name, x.name) for name, x in zip(names, values, strict=True) if name != x.name]
    return [" = ".join(", ".join(side) for side in zip(*pairs, strict=True))] if pairs else []


def _problems(values: Sequence[Value]) -> frozenset[str]:
    return frozenset(problem for value in values for problem in value.problems)


RULES: dict[str, Rule] = {"If": _if, "Loop": _loop, "Scan": _scan}
