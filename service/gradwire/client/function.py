"""An op or a program, bound to the client that will run it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import iscoroutinefunction
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from gradwire.client.convert import to_argument
from gradwire.client.errors import public_errors
from gradwire.client.values import as_dtype
from gradwire.core.request import Argument, Ref, Request
from gradwire.wire.budget import check_name
from gradwire.wire.fields import checked
from gradwire_ops.errors import InvalidRequestError, RefusalError, blame
from gradwire_ops.tensor.dtypes import NAMES

# A Result, or for the async client a coroutine that gives one.
R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class Subject:
    """What is run: an op, a program's source or a program's name, with its attributes."""

    op: str | None = None
    attrs: Mapping[str, object] = field(default_factory=dict)
    source: str | None = None
    program_name: str | None = None


class Mode(Generic[R]):
    """One mode of a function. Call it with the inputs."""

    def __init__(self, function: "Function[R]", name: str) -> None:
        self._function = function
        self._name = name

    def __call__(
        self,
        inputs: Mapping[str, Any] | None = None,
        /,
        *,
        outputs: Sequence[str] | None = None,
        device: str = "auto",
        engine: str = "auto",
        cast: DTypeLike | None = None,
        dry_run: bool = False,
        store: Mapping[str, str | Ref] | None = None,
        expect: Mapping[str, Any] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        wrt: str | Sequence[str] | None = None,
        layout: str | None = None,
        vmap: str | Sequence[str] | Sequence[Sequence[str]] | None = None,
        bundle: str | None = None,
        **tensors: Any,
    ) -> R:
        """Inputs are keywords, or one mapping for names that are also options. None is absent.

        A tensor that is passed as `wrt`, `layout`, `vmap` or `bundle` is an input of that name.
        """
        worded: dict[str, Any] = {}
        for name, given in ("wrt", wrt), ("layout", layout), ("vmap", vmap), ("bundle", bundle):
            if given is not None:
                (worded if is_words(given) else tensors)[name] = given
        if not isinstance(inputs, Mapping | None):
            raise TypeError(
                f"inputs are given by name, as in x=..., not as {type(inputs).__name__}"
            )
        if repeated := tensors.keys() & (inputs or {}).keys():
            raise TypeError(f"the input {min(repeated)!r} is both in the mapping and a keyword")
        subject = self._function._subject
        options = {
            "program": subject.source,
            "outputs": [outputs] if isinstance(outputs, str) else outputs,
            "device": device,
            "engine": engine,
            "cast": cast,
            "dry_run": dry_run,
            "rtol": rtol,
            "atol": atol,
        }
        for name, words in worded.items():
            options[name] = [words] if isinstance(words, str) and name in ("wrt", "vmap") else words
        with public_errors():
            fields: dict[str, Any] = {
                name: checked(name, _plain(value, name))
                for name, value in options.items()
                if value is not None
            }
            sent = _arguments("inputs", {**(inputs or {}), **tensors})
            request = Request(
                sent,
                {name: _plain(value, f"attrs.{name}") for name, value in subject.attrs.items()},
                store={output: _destination(name, sent) for output, name in (store or {}).items()},
                expect=None if expect is None else _arguments("expect", expect),
                **fields,
            )
        return self._function._run(subject, self._name, request)


class Function(Generic[R]):
    """Made by a client's `op` and `program`. Nothing is sent until one of its modes is called."""

    def __init__(self, run: Callable[[Subject, str, Request], R], subject: Subject) -> None:
        self._run = run
        self._subject = subject

    @property
    def forward(self) -> Mode[R]:
        """The results."""
        return self.mode("forward")

    @property
    def grad(self) -> Mode[R]:
        """`grad_X` for each input X, given `grad_R` for each result R."""
        return self.mode("grad")

    @property
    def double_grad(self) -> Mode[R]:
        """The gradient of `grad`, given `grad_X_grad` as well."""
        return self.mode("double-grad")

    @property
    def jvp(self) -> Mode[R]:
        """Each result R and `tangent_R`, given `tangent_X`."""
        return self.mode("jvp")

    @property
    def jacobian(self) -> Mode[R]:
        """Each result R, and the matrix `jacobian_R` with a column for each element of `wrt`."""
        return self.mode("jacobian")

    @property
    def hessian(self) -> Mode[R]:
        """The matrix `hessian`, of the sum of each result R weighted by `grad_R`."""
        return self.mode("hessian")

    def mode(self, name: str) -> Mode[R]:
        """A mode by its name in the API, such as `double-grad`."""
        return Mode(self, name)

    def __repr__(self) -> str:
        subject = self._subject
        return f"<gradwire.Function {subject.op or subject.program_name or subject.source!r}>"


class FunctionMaker(Generic[R]):
    """What every client shares."""

    def op(self, name: str, /, **attrs: Any) -> Function[R]:
        """An op with its attributes, as in `op("sum", axis=0)`."""
        return Function(self._run, Subject(op=name, attrs=attrs))

    def program(
        self,
        source: str | None = None,
        /,
        *,
        name: str | None = None,
        attrs: Mapping[str, Any] | None = None,
        **constants: Any,
    ) -> Function[R]:
        """A program from its source, or by `name` one that the server loaded at start.

        Its constants are keywords, as in `program(source, steps=1000)`, or are in `attrs`.
        """
        if (source is None) == (name is None):
            raise TypeError("program takes either its source or name=")
        if repeated := constants.keys() & (attrs or {}).keys():
            raise TypeError(f"the constant {min(repeated)!r} is both in attrs and a keyword")
        given = {**(attrs or {}), **constants}
        return Function(self._run, Subject(attrs=given, source=source, program_name=name))

    def _run(self, subject: Subject, mode: str, request: Request) -> R:
        raise NotImplementedError


def blocking(function: Function[R]) -> Function[R]:
    if not isinstance(function, Function) or iscoroutinefunction(function._run):
        raise TypeError("a bridge takes what op() or program() of a Client or Local returns")
    return function


def name_of(tensor: str | Ref) -> str:
    if not isinstance(tensor, str | Ref):
        raise TypeError(f"a stored tensor is given by name or Ref, not {type(tensor).__name__}")
    return tensor.name if isinstance(tensor, Ref) else tensor


def _destination(tensor: str | Ref, inputs: Mapping[str, Argument]) -> str:
    """Only inputs carry conditions, so one that stands here alone would silently not hold."""
    if isinstance(tensor, Ref) and tensor.if_version is not None:
        refs = (x for x in inputs.values() if isinstance(x, Ref) and x == tensor)
        if all(ref.if_version != tensor.if_version for ref in refs):
            problem = f"if_version holds only for inputs: pass the ref to {tensor.name!r} as one"
            raise InvalidRequestError(problem, "store")
    return name_of(tensor)


def is_words(value: object) -> bool:
    """Whether it is text, or a list that starts with some. A tensor never is."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, str)


def _arguments(field: str, values: Mapping[str, Any]) -> dict[str, Argument]:
    arguments = {}
    for name, value in values.items():
        if value is not None:
            try:
                arguments[check_name(name)] = to_argument(value)
            except RefusalError as error:
                blame(error, f"{field}.{name}")
                raise
    return arguments


def _plain(value: Any, field: str) -> object:
    """An option as JSON would give it, so that it means the same in process and on the wire."""
    if type(value) in (str, bool):
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item, field) for item in value]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise InvalidRequestError(f"{field} does not fit in 64 bits", field)
    if value is None or isinstance(value, str | int | float):
        return value
    try:
        return NAMES[as_dtype(value)]
    except RefusalError:
        raise InvalidRequestError(f"{field} cannot be a {type(value).__name__}", field) from None
