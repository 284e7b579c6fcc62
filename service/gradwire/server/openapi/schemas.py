"""JSON Schemas of the bodies that hold tensors. In msgpack, `data` may also be bin."""

from typing import Any, TypeAlias

from gradwire.core.changes import NAME_PATTERN
from gradwire.core.errors import PROBLEMS
from gradwire_ops.run.call import ENGINES
from gradwire_ops.run.modes import ALL_MODES, LAYOUTS
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dense import MAX_RANK

Schema: TypeAlias = dict[str, Any]

STRING: Schema = {"type": "string"}
BOOLEAN: Schema = {"type": "boolean"}
COUNT: Schema = {"type": "integer", "minimum": 0}


def ref(name: str, kind: str = "schemas") -> Schema:
    return {"$ref": f"#/components/{kind}/{name}"}


def list_of(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def map_of(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def record(required: Schema, optional: Schema | None = None) -> Schema:
    schema: Schema = {"type": "object", "properties": required | (optional or {})}
    return schema | {"required": list(required)} if required else schema


def closed(required: Schema, optional: Schema | None = None) -> Schema:
    """A record that clients send. Those they receive stay open, so that fields can be added."""
    return record(required, optional) | {"additionalProperties": False}


def described(schema: Schema, description: str) -> Schema:
    return {"description": description, **schema}


def _any_of(*choices: Schema | str) -> Schema:
    return {"anyOf": [ref(choice) if isinstance(choice, str) else choice for choice in choices]}


_NUMBER: Schema = {"type": "number"}
_SHAPED = {"shape": ref("Shape")}
_TYPED = {"dtype": ref("DType")}
_VERSION = {"version": described(STRING, "It changes with every write, and is never reused.")}
_CONDITION = {"if_version": described(STRING, "Unless this is current, the request gets 409.")}
_BASE64 = described({"type": "string", "contentEncoding": "base64"}, "Little-endian, row-major.")
_INDICES = _any_of("Dense", "List")
_SPARSE = _SHAPED | {"values": _any_of("Dense", "List", "ShapeOnly")}
_ROWS = {"crow_indices": _INDICES, "col_indices": _INDICES}
_SPARSE_PARTS = dict.fromkeys(("indices", *_ROWS, "values"), ref("Array"))

_NAMES: dict[str, Schema] = {
    "DType": described({"enum": list(dtypes.BY_NAME)}, "Requests may also use NumPy's, as `<f4`."),
    "Mode": {"enum": list(ALL_MODES)},
    "MatrixLayout": {"enum": list(LAYOUTS)},
    "Engine": {"enum": list(ENGINES)},
    "FloatDType": {"enum": [dtypes.NAMES[dtype] for dtype in dtypes.FLOATS]},
    "ProblemCode": {"enum": list(PROBLEMS)},
    "Name": {"type": "string", "pattern": f"^{NAME_PATTERN}$"},
    "Device": {"type": "string", "pattern": "^(auto|cpu|gpu(:[0-9]+)?)$"},
    "NonFinite": {
        "enum": ["NaN", "Infinity", "-Infinity"],
        "x-enum-varnames": ["NAN", "INF", "NEG_INF"],
    },
}

_TENSORS: dict[str, Schema] = {
    "Shape": {**list_of(COUNT), "maxItems": MAX_RANK},
    "Scalar": _any_of(_NUMBER, BOOLEAN, "NonFinite"),
    # Inner lists are left untyped, since client generators cannot follow a list of itself.
    "List": described(
        list_of(_any_of("Scalar", list_of({}))),
        "Flat or nested. A complex element is [re, im]. By itself, it is float64 or bool.",
    ),
    "Dense": _any_of("DenseList", "DenseBase64"),
    "DenseList": closed(_TYPED | {"data": ref("List")}, _SHAPED),
    "DenseBase64": closed(_TYPED | _SHAPED | {"data_base64": _BASE64}),
    "ShapeOnly": described(closed(_TYPED | _SHAPED), "An input whose values no output needs."),
    "Coo": described(
        closed({"layout": {"const": "coo"}, "indices": _INDICES, **_SPARSE}),
        "`indices` is [sparse_dim, nnz] and `values` [nnz, dense axes...]. Duplicates add up.",
    ),
    "Csr": described(
        closed({"layout": {"const": "csr"}, **_ROWS, **_SPARSE}),
        "Rank 2, or rank 3 with rows + 1 row pointers for each matrix.",
    ),
    "Ref": described(closed({"ref": ref("Name")}, _CONDITION), "A stored tensor."),
    "Stored": described(
        record({"ref": ref("Name")} | _TYPED | _SHAPED, _VERSION | _CONDITION),
        "It is a valid input.",
    ),
    "Bundle": described(map_of(ref("Tensor")), "Tensors by the names of the members."),
    "StoredBundle": record({"bundle": ref("Name"), **_VERSION, "members": map_of(ref("Stored"))}),
    "Description": described(closed(_TYPED | _SHAPED, {"layout": STRING}), "A dry run's output."),
    "Tensor": _any_of("Dense", "Coo", "Csr", "List", "Scalar"),
    # A generated client takes the first form that has its fields, and drops any others.
    "Input": _any_of("Tensor", "Stored", "Ref", "ShapeOnly"),
    "Inputs": map_of(ref("Input")),
    "Elements": described(
        list_of(_any_of("Scalar", list_of(_any_of(_NUMBER, "NonFinite")))),
        "Flat and row-major. A complex element is [re, im].",
    ),
    "Array": record(_TYPED | _SHAPED | {"data": ref("Elements")}),
    # One record and not a union, so that a generated client reads `data` without narrowing.
    "Output": described(
        record(
            _SHAPED,
            _TYPED
            | {"data": ref("Elements"), "ref": ref("Name"), "layout": STRING}
            | _VERSION
            | _SPARSE_PARTS,
        ),
        "Dense, with `data`; sparse, with `layout` and `values`; `Stored`; or a `Description`.",
    ),
    "Outputs": map_of(ref("Output")),
}

_TOLERANCE: Schema = {"type": "number", "minimum": 0}
# The request's fields that a query string gives in the same form.
OPTIONS: dict[str, Schema] = {
    "device": described(ref("Device"), "A device that is named is used, or the request fails."),
    "engine": described(ref("Engine"), "Generated kernels, or NumPy op by op."),
    "cast": described(ref("FloatDType"), "What integer inputs, other than indices, become first."),
    "dry_run": described(BOOLEAN, "Validate, and describe the outputs without computing them."),
    "rtol": described(_TOLERANCE, "For `expect`. By default it follows from the dtype."),
    "atol": described(_TOLERANCE, "For `expect`. By default it scales with what is summed."),
    "layout": described(ref("MatrixLayout"), "That of a Jacobian or a Hessian."),
    "bundle": described(ref("Name"), "The bundle that gives the inputs that are not sent."),
}
# The `allOf` asks nothing more. Without it openapi-python-client reads this list through
# `typing.cast`, which the field `cast` shadows, and so cannot parse a request.
_WANTED = list_of(STRING) | {"allOf": [ref("Anything")]}
_FIELDS = {
    "inputs": described(ref("Inputs"), "The inputs, gradients and tangents, by name."),
    "outputs": described(_WANTED, "What to return, in order. Nothing else is computed."),
    **OPTIONS,
    "wrt": described(_WANTED, "The inputs to differentiate by. By default, every floating one."),
    "vmap": described(
        _WANTED | {"items": _any_of(STRING, list_of(STRING))},
        "The inputs whose first axis is a batch; or for nested batches, a list of such lists.",
    ),
    "store": described(map_of(ref("Name")), "Output to name: keep these outputs on the server."),
    "expect": described(ref("Inputs"), "Your kernel's outputs: the reply is a report on them."),
}
_ATTRS = described(map_of({}), "The op's attributes, which `GET /v1/ops/{op}` lists.")
_CONSTANTS = {
    "attrs": described(map_of({}), "Constants by name: numbers, booleans, strings and lists.")
}
_PROGRAM = described(STRING, "A few lines in Python's syntax. Its free names are the inputs.")
_DRAWN = described(ref("Inputs"), "Values are drawn for those with no `data`.")
_CONVENTION = "The rule that it rests on, if libraries may differ."

_BODIES: dict[str, Schema] = {
    "Anything": {},
    "OpRequest": closed({}, _FIELDS | {"attrs": _ATTRS}),
    "EvalRequest": closed({"program": _PROGRAM}, _FIELDS | _CONSTANTS),
    "ProgramRequest": closed({}, _FIELDS | _CONSTANTS),
    "Reply": record({"meta": ref("Meta")}, {"outputs": ref("Outputs"), "report": ref("Report")}),
    "CasesRequest": closed({"program": _PROGRAM, "inputs": _DRAWN}, _CONSTANTS),
    "Case": record(
        {
            "name": STRING,
            "mode": ref("Mode"),
            "request": _any_of("EvalRequest", "OpRequest"),
            "outputs": ref("Outputs"),
            "convention": described({"type": ["string", "null"]}, _CONVENTION),
        }
    ),
}

SCHEMAS = _NAMES | _TENSORS | _BODIES
