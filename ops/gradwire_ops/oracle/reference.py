"""Ways to trace a call so that the runtime computes its reference answers instead."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.catalog.registry import OPS
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.oracle.rounding import error_bounds
from gradwire_ops.oracle.sizes import larger, size_of, smaller
from gradwire_ops.oracle.textbook import FUNCTIONS, LANES, Formulas, Textbook
from gradwire_ops.oracle.ties import TieRule
from gradwire_ops.oracle.widening import Widener
from gradwire_ops.run.signature import Signature
from gradwire_ops.run.trace import Trace, trace
from gradwire_ops.tensor.dtypes import FLOAT64, HALVES, widest
from gradwire_ops.tensor.values import TensorSpec

_Bounds: TypeAlias = Sequence[Node | None]

# Away from NaN these are the same ops, and only the latter have a tie rule to vary.
_WITH_TIE_RULE = {"fmax": "maximum", "fmin": "minimum"}


class NoTiesError(Exception):
    """The call has no op whose tie rule could be varied."""


@dataclass(frozen=True)
class Reference:
    """Traces the outputs in double precision.

    With `bounded`, each that is not exact is followed by the error that a correct kernel may
    have, under `bound_name`, and by that of the usual formulas, under `usual_name`, if it differs.
    `ties` replaces the tie rule of every op that has one.
    """

    bounded: bool = False
    ties: str | None = None

    def __call__(self, signature: Signature) -> Trace:
        narrow, _ = self._trace(signature, {})
        widener = Widener()
        wide = widener.widen(narrow.roots)
        nothing: _Bounds = [None] * len(wide)
        bounds, usual = (
            self._bounds(signature, wide, widener) if self.bounded else (nothing, nothing)
        )
        remaining = zip(wide, bounds, usual, strict=True)
        specs: dict[str, TensorSpec] = {}
        roots: list[Node] = []
        for name, spec in narrow.specs.items():
            pattern = [] if spec.layout == "dense" else [next(remaining)[0]]
            values, *errors = next(remaining)
            specs[name] = replace(spec, dtype=widest(spec.dtype))
            assert values is not None
            roots += [*pattern, values]
            for label, error in zip((bound_name(name), usual_name(name)), errors, strict=True):
                if error is not None:
                    specs[label] = replace(spec, dtype=FLOAT64)
                    roots += [*pattern, error]
        return replace(narrow, specs=specs, roots=tuple(roots))

    def _bounds(
        self, signature: Signature, wide: Sequence[Node], widener: Widener
    ) -> tuple[_Bounds, _Bounds]:
        """In a half type the usual formulas count as correct, short of a tail that collapses."""
        nothing: _Bounds = [None] * len(wide)
        book, replaced = self._trace(signature, {**LANES, **FUNCTIONS})
        if not any(spec.dtype in HALVES for spec in book.specs.values()):
            bounds = error_bounds(wide, widener.precisions, lenient=True)
            if self.ties is not None or replaced <= {"mean", "rsqrt"}:  # Nothing cancels in those.
                return bounds, nothing
            return bounds, error_bounds(
                widener.widen(book.roots), widener.precisions, lenient=False
            )
        usual = error_bounds(widener.widen(book.roots), widener.precisions, lenient=True)
        if replaced.isdisjoint(FUNCTIONS):
            return usual, nothing
        careful, _ = self._trace(signature, LANES)
        bounds = error_bounds(widener.widen(careful.roots), widener.precisions, lenient=True)
        return [
            own if own is None or loose is None else larger(smaller(size_of(want) / 2, loose), own)
            for want, own, loose in zip(wide, bounds, usual, strict=True)
        ], usual

    def _trace(self, signature: Signature, formulas: Formulas) -> tuple[Trace, set[str]]:
        """With the names of the `formulas` that it used."""
        if self.ties is None:
            book = Textbook(formulas)
            return trace(signature, Graph(rewrite=book)), book.replaced
        if isinstance(signature.target, Op) and signature.target.name in _WITH_TIE_RULE:
            twin = OPS[_WITH_TIE_RULE[signature.target.name]]
            attrs = tuple(twin.checked_attrs(dict(signature.attrs)).items())
            signature = signature._replace(target=twin, attrs=attrs)
        rule = TieRule(self.ties, formulas)
        traced = trace(signature, Graph(rewrite=rule))
        if not rule.met_a_choice:
            raise NoTiesError
        return traced, rule.replaced


def bound_name(output: str) -> str:
    """No output's name has a space in it."""
    return f"{output} error"


def usual_name(output: str) -> str:
    return f"{output} usual error"
