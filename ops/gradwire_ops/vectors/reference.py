"""Ways to trace a call so that the runtime computes its reference answers instead."""

from dataclasses import dataclass, replace

from gradwire_ops.catalog.declaration import Op
from gradwire_ops.catalog.registry import OPS
from gradwire_ops.graph.node import Node
from gradwire_ops.run.signature import Signature
from gradwire_ops.run.trace import Trace, trace
from gradwire_ops.tensor.dtypes import FLOAT64, widest
from gradwire_ops.tensor.values import TensorSpec
from gradwire_ops.vectors.rounding import error_bounds
from gradwire_ops.vectors.ties import TieGraph
from gradwire_ops.vectors.widening import WideGraph, widen

# Away from NaN these are the same ops, and only the latter have a tie rule to vary.
_WITH_TIE_RULE = {"fmax": "maximum", "fmin": "minimum"}


class NoTiesError(Exception):
    """The call has no op whose tie rule could be varied."""


@dataclass(frozen=True)
class Reference:
    """Traces the outputs in double precision.

    With `bounded`, each that is not exact is followed by its error bound, under `bound_name`.
    `ties` replaces the tie rule of every op that has one.
    """

    bounded: bool = False
    ties: str | None = None

    def __call__(self, signature: Signature) -> Trace:
        narrow = trace(signature) if self.ties is None else _trace_ties(signature, self.ties)
        graph = WideGraph()
        wide = widen(narrow.roots, graph)
        bounds = error_bounds(wide, graph) if self.bounded else [None] * len(wide)
        remaining = zip(wide, bounds, strict=True)
        specs: dict[str, TensorSpec] = {}
        roots: list[Node] = []
        for name, spec in narrow.specs.items():
            pattern = [] if spec.layout == "dense" else [next(remaining)[0]]
            values, bound = next(remaining)
            specs[name] = replace(spec, dtype=widest(spec.dtype))
            roots += [*pattern, values]
            if bound is not None:
                specs[bound_name(name)] = replace(spec, dtype=FLOAT64)
                roots += [*pattern, bound]
        return replace(narrow, specs=specs, roots=tuple(roots))


def bound_name(output: str) -> str:
    """No output's name has a space in it."""
    return f"{output} error"


def _trace_ties(signature: Signature, rule: str) -> Trace:
    if isinstance(signature.target, Op) and signature.target.name in _WITH_TIE_RULE:
        twin = OPS[_WITH_TIE_RULE[signature.target.name]]
        attrs = tuple(twin.checked_attrs(dict(signature.attrs)).items())
        signature = signature._replace(target=twin, attrs=attrs)
    graph = TieGraph(rule)
    traced = trace(signature, graph)
    if not graph.met_a_choice:
        raise NoTiesError
    return traced
