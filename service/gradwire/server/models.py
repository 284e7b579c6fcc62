"""Ops and named programs as the models of the Open Inference Protocol: `NAME.MODE`."""

from collections.abc import Mapping
from dataclasses import dataclass

from gradwire.core.documents import ModelEntry, ModelMetadata, TensorMetadata
from gradwire.core.errors import NotFoundError
from gradwire.core.targets import Target, op_target, program_target
from gradwire.wire.inference.names import DATATYPES, MODEL_VERSION
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.catalog.registry import OPS, OPS_AND_ALIASES
from gradwire_ops.errors import UnknownModeError, UnknownOpError, quoted, unknown_name
from gradwire_ops.run.call import Call
from gradwire_ops.run.modes import (
    ALL_MODES,
    Meaning,
    Role,
    check_mode,
    default_outputs,
    derivatives_taken,
)
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor.dense import ShapeOnly
from gradwire_ops.tensor.dtypes import BOOL, FLOAT32, INEXACT, INT64, DType

_DTYPE_BY_ROLE = {"value": FLOAT32, "condition": BOOL, "indices": INT64}


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    target: Target
    mode: str


def find_model(programs: Mapping[str, Target], name: str, version: str = MODEL_VERSION) -> Model:
    """A program hides an op of its name, so that a new op can never take over a user's model."""
    stem, dot, mode = name.rpartition(".")
    if not dot:
        raise UnknownModeError(
            f"a model is named NAME.MODE, as in maximum.grad, but {quoted(name)} has no mode; "
            f"the modes are {', '.join(ALL_MODES)}"
        )
    if stem not in programs and stem not in OPS_AND_ALIASES:
        raise UnknownOpError(unknown_name("op or program", stem, [*programs, *OPS_AND_ALIASES]))
    check_mode(mode)
    if version != MODEL_VERSION:
        raise NotFoundError(f"every model has only version {MODEL_VERSION}, not {quoted(version)}")
    target = program_target(programs, stem) if stem in programs else op_target(stem)
    return Model(name, target, mode)


def offered_model(programs: Mapping[str, Target], **named: str) -> Model:
    model = find_model(programs, **named)
    if (op := model.target.op) is not None and model.mode not in _modes_of(op):
        if not _modes_of(op):
            kind = "sparse" if op.needs_sparse else "complex"
            raise UnknownOpError(f"{op.name} works with {kind} tensors, which only /v1 can carry")
        raise UnknownModeError(f"{op.name} has no derivative; use the model {op.name}.forward")
    return model


def list_models(programs: Mapping[str, Target]) -> list[ModelEntry]:
    modes = {name: _modes_of(op) for name, op in OPS.items()} | dict.fromkeys(programs, ALL_MODES)
    return [
        {"name": f"{name}.{mode}", "version": MODEL_VERSION, "state": "READY"}
        for name in modes
        for mode in modes[name]
    ]


def describe_model(model: Model, runtime: Runtime) -> ModelMetadata:
    """Every tensor that the model takes, optional ones too, and those it returns by default."""
    op, program, defaults = model.target.op, model.target.program, model.target.defaults
    if op is not None:
        inputs, results = _op_dtypes(op, runtime)
    else:
        assert program is not None
        indices = program.index_inputs
        inputs = {name: INT64 if name in indices else FLOAT32 for name in program.inputs}
        inputs |= {name: x.dtype for name, x in defaults.items() if x.dtype in DATATYPES}
        results = dict.fromkeys(program.results, FLOAT32)
    xs, rs = ([name for name in group if group[name] in INEXACT] for group in (inputs, results))
    dtypes, wrt = inputs | results, [name for name in xs if name not in defaults]

    def tensors(meanings: list[Meaning]) -> list[TensorMetadata]:
        return [
            _tensor(meaning.name, FLOAT32, rank=2)
            if meaning.role in (Role.JACOBIAN, Role.HESSIAN)
            else _tensor(meaning.name, dtypes[meaning.subject])
            for meaning in meanings
        ]

    return {
        "name": model.name,
        "versions": [MODEL_VERSION],
        "platform": "gradwire_program" if op is None else "gradwire_op",
        "inputs": [_tensor(*item) for item in inputs.items()]
        + tensors(derivatives_taken(model.mode, xs, rs)),
        "outputs": tensors(default_outputs(model.mode, wrt, list(results), rs)),
    }


def _modes_of(op: Op) -> tuple[str, ...]:
    """The protocol has no sparse tensors, and no complex ones."""
    if op.needs_sparse or op.always_complex:
        return ()
    return ALL_MODES if op.differentiable else op.modes


def _op_dtypes(op: Op, runtime: Runtime) -> tuple[dict[str, DType], dict[str, DType]]:
    """The inputs' dtypes, and the result's as a dry run of the op's first sample gives it."""
    inputs = {
        f"{operand.name}{number}": _DTYPE_BY_ROLE[operand.role]
        for operand in op.inputs
        for number in (("0", "1") if operand.variadic else ("",))
    }
    sample = op.samples[0]
    sent = {name: ShapeOnly(inputs.get(name, FLOAT32), s) for name, s in sample.shapes.items()}
    attrs = {name: "float32" if name == "dtype" else x for name, x in sample.attrs.items()}
    job = runtime.prepare(Call(op, "forward", sent, attrs, dry_run=True))
    return inputs, {name: spec.dtype for name, spec in job.outputs.items()}


def _tensor(name: str, dtype: DType, rank: int = 1) -> TensorMetadata:
    """Metadata must give one datatype and rank, though a model takes any: so FP32 and a vector."""
    return {"name": name, "datatype": DATATYPES[dtype], "shape": [-1] * rank}
