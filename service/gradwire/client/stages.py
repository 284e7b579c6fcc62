"""forward, grad and double-grad as a chain in which each is the backward pass of the one before."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from gradwire.client.function import Function, blocking
from gradwire.client.values import Result

T = TypeVar("T")

_MODES = ("forward", "grad", "double-grad")


@dataclass(frozen=True, slots=True, eq=False)
class Stage:
    """`primals` are the function's own inputs, as opposed to gradients that a stage takes too.

    `vmap` is the request's.
    """

    function: Function[Result]
    options: Mapping[str, Any]
    constants: Mapping[str, Any] = field(default_factory=dict)
    order: int = 0
    primals: Collection[str] = ()
    outputs: list[str] | None = None
    vmap: tuple[list[str], ...] = ()

    @classmethod
    def first(cls, function: Function[Result], device: str, engine: str) -> "Stage":
        return cls(blocking(function), {"device": device, "engine": engine})

    def run(self, tensors: Mapping[str, Any], dry_run: bool = False) -> Result:
        call = self.function.mode(_MODES[self.order])
        inputs, vmap = {**self.constants, **tensors}, self.vmap or None
        return call(inputs, outputs=self.outputs, dry_run=dry_run, vmap=vmap, **self.options)

    def mapped(self, given: Collection[str], batched: Collection[str]) -> tuple["Stage", set[str]]:
        """The stage for a batch on a new first axis, and which of the `given` need that axis.

        The rows would add up their gradients of an input that they share, so each gets a copy.
        """
        derivatives = {name for name in given if self.order and name not in self.primals}
        implied = {*(self.outputs or ()), *(name.removesuffix("_grad") for name in derivatives)}
        primals = (name for name in given if name not in derivatives)
        rows = [name for name in primals if name in batched or f"grad_{name}" in implied]
        return replace(self, vmap=(rows, *self.vmap)), {*rows, *derivatives}

    def backward(
        self,
        apply: Callable[["Stage", dict[str, T]], dict[str, T]],
        inputs: Mapping[str, T],
        incoming: Mapping[str, T],
        wanted: Collection[str],
    ) -> dict[str, T]:
        """The gradients of the `wanted` inputs, given those of some outputs. An absent one is zero.

        The next stage is run through `apply`, so that the framework can differentiate it in turn.
        """
        if not incoming or not wanted:  # Sent no gradient, the service would take it to be ones.
            return {}
        if self.order + 1 == len(_MODES):
            raise NotImplementedError(
                "a bridged function has two derivatives; for more, nest grad(y, x) in a program"
            )
        primals = self.primals if self.order else inputs.keys()
        names = {name: f"grad_{name}" if name in primals else f"{name}_grad" for name in wanted}
        pattern = "{}_grad" if self.order else "grad_{}"
        gradients = {pattern.format(output): value for output, value in incoming.items()}
        stage = replace(self, order=self.order + 1, primals=set(primals), outputs=[*names.values()])
        results = apply(stage, {**inputs, **gradients})
        return {name: results[output] for name, output in names.items()}


@dataclass(eq=False)
class Invocation:
    """A framework passes tensors by position. This carries their names."""

    stage: Stage
    inputs: list[str]
    outputs: list[str] = field(default_factory=list)

    def run(self, tensors: Iterable[Any], dry_run: bool = False) -> Result:
        result = self.stage.run(dict(zip(self.inputs, tensors, strict=True)), dry_run)
        self.outputs = list(result)
        return result

    def run_batch(
        self,
        apply: Callable[[Stage, dict[str, Any]], dict[str, T]],
        move_axis: Callable[[Any, int, int], Any],
        broadcast: Callable[[Any, tuple[int, ...]], Any],
        tensors: Sequence[Any],
        axes: Sequence[int | None],
    ) -> list[T]:
        """A rule for `vmap`, whose rows lie along `axes`. The results have theirs along axis 0."""
        given = dict(zip(self.inputs, tensors, strict=True))
        batched = {name: at for name, at in zip(self.inputs, axes, strict=True) if at is not None}
        count = next(given[name].shape[at] for name, at in batched.items())
        stage, needing_rows = self.stage.mapped(self.inputs, batched)
        for name, at in batched.items():
            given[name] = move_axis(given[name], at, 0)
        for name in needing_rows - batched.keys():
            given[name] = broadcast(given[name], (count, *given[name].shape))
        results = apply(stage, given)
        self.outputs = list(results)
        return list(results.values())
