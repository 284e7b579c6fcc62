"""The routes. Ops appear by name only: `GET /v1/ops` has their details."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import TypeAlias

from gradwire import __version__
from gradwire.server.openapi import examples
from gradwire.server.openapi.derived import derived_schemas
from gradwire.server.openapi.inference import inference_schemas
from gradwire.server.openapi.schemas import (
    COUNT,
    OPTIONS,
    SCHEMAS,
    STRING,
    Schema,
    described,
    list_of,
    map_of,
    record,
    ref,
)
from gradwire.wire.inference.names import JSON_LENGTH_HEADER, MODEL_VERSION
from gradwire_ops.catalog.registry import OPS_AND_ALIASES

# Each route, as in `get /healthz`, with its operation.
Routes: TypeAlias = Iterator[tuple[str, Schema]]
Examples: TypeAlias = Mapping[str, examples.Example]

_JSON = "application/json"
_PACKED = [f"application/{name}" for name in ("msgpack", "x-npy", "x-npz", "x-safetensors")]
_ENCODINGS = [_JSON, *_PACKED]
_BINARY: Schema = {"type": "string", "format": "binary"}
_BYTES = {"application/octet-stream": {"schema": _BINARY}}
_FORM = {"multipart/form-data": {"schema": map_of(_BINARY) | {"properties": {"spec": STRING}}}}
# In words, since generators warn of each type of request body that they cannot write.
_OTHER_BODIES = f"It may also be sent as `{'`, `'.join(_PACKED)}` or `multipart/form-data`."
_VOID = described({"const": "bfloat16"}, "NumPy's `V2`, in npy and npz, is bfloat16.")
_PUBLIC: Schema = {"security": []}
_DESCRIPTION = """\
Tensor ops and their derivatives.

`forward` returns each result `R`. `grad` takes `grad_R` and returns `grad_X` for each input `X`.
`double-grad` also takes `grad_X_grad`, and returns `grad_X` and `grad_R_grad`. `jvp` takes
`tangent_X`, and returns `R` and `tangent_R`. `jacobian` returns `R` and `jacobian_R`, and
`hessian` takes `grad_R` and returns `hessian`. A single op's result is `out`.

msgpack carries the same maps as JSON, with `data` as little-endian bytes. An npy, npz or
safetensors file holds only the tensors. `application/octet-stream` is any of these four, known by
its first bytes. A form has one part for each input, and the other fields as JSON in the part
`spec`. The reply follows `Accept`, or else the request's encoding.
"""


@cache
def openapi_document() -> Schema:
    derived = derived_schemas()
    refusals = {"Problem": "application/problem+json", "InferenceError": _JSON}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Gradwire",
            "version": __version__,
            "description": _DESCRIPTION,
            "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"},
        },
        "servers": [{"url": "."}],  # Relative to the document, so a proxy may add a prefix.
        "security": [{}, {"apiKey": []}],
        "paths": _paths(),
        "components": {
            "schemas": SCHEMAS | derived | inference_schemas(derived["Meta"]),
            "responses": {
                name: {"description": "A refusal.", "content": {media: {"schema": ref(name)}}}
                for name, media in refusals.items()
            },
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
    }


def _paths() -> Schema:
    paths: Schema = {}
    for tag, routes, refusal in [
        ("Compute", _compute(), "Problem"),
        ("Store", _store(), "Problem"),
        ("Catalogue", _catalogue(), "Problem"),
        ("Server", _server(), "Problem"),
        ("Open Inference Protocol", _inference(), "InferenceError"),
    ]:
        refused = dict.fromkeys(("4XX", "5XX"), ref(refusal, "responses"))
        for route, operation in routes:
            method, path = route.split()
            operation |= {"tags": [tag], "responses": operation["responses"] | refused}
            paths.setdefault(path, {})[method] = operation
    return paths


def _compute() -> Routes:
    # A generator would give `less` and `less_` one name, and so run the one that overwrites.
    names = sorted(OPS_AND_ALIASES)
    constants = [re.sub("_$", "_in_place", name).upper() for name in names]
    op = {"enum": names, "x-enum-varnames": constants}
    run_op = _run("runOp", "Run one op", "OpRequest", examples.OPS, op=op)
    run_op["description"] = "Attributes may also go in the query string, as in `?axis=0,1`."
    run_program = _run("runProgram", "Run a named program", "ProgramRequest", {}, name=ref("Name"))
    yield "post /v1/ops/{op}/{mode}", run_op
    yield "post /v1/eval/{mode}", _run("evaluate", "Run a program", "EvalRequest", examples.EVAL)
    yield "post /v1/programs/{name}/{mode}", run_program


def _run(name: str, summary: str, body: str, cases: Examples, /, **path: Schema) -> Schema:
    headers = {
        "Gradwire-Meta": {"description": "`meta`, as JSON.", "schema": STRING},
        "Server-Timing": {"description": "Milliseconds in each phase.", "schema": STRING},
        "X-Request-ID": {"description": "The caller's own, if it sent one.", "schema": STRING},
    }
    reply = _reply("The outputs.", ref("Reply"), _ENCODINGS, headers=headers)
    # Text and not an array, which generated clients would write as a repeated parameter.
    outputs = described(STRING, "What to return, as in `out,grad_x`.")
    attrs = described(STRING, "The field `attrs`, as JSON.")
    wrt = described(STRING, "The inputs to differentiate by, as in `w,b`.")
    query = _query(outputs=outputs, wrt=wrt, attrs=attrs, **OPTIONS, void=_VOID)
    operation = _operation(name, summary, reply, *_path(cases, **path, mode=ref("Mode")), *query)
    return operation | _body(body, cases, _BYTES | _FORM)


def _store() -> Routes:
    void = _query(void=_VOID)
    ttl = described({"type": "number", "exclusiveMinimum": 0}, "Forget it after this many seconds.")
    dtype = described(ref("DType"), "That of a bare list, in place of float64.")
    options = _query(device=described(ref("Device"), "Where to keep it."), ttl=ttl, dtype=dtype)
    if_match = _header("If-Match", "Unless this version is current, the reply is 412.")
    if_absent = _header("If-None-Match", "With `*`, the reply is 412 if there is one already.")
    writing, reading = (*options, *void, if_match, if_absent), (*void, if_match)
    etag = {"ETag": {"description": "The version, in quotes.", "schema": STRING}}
    listing, gone = _listing("tensors", "StoredEntry"), {"204": {"description": "It is gone."}}
    only = _query(name=described(ref("Name"), "List only this one."))
    yield "get /v1/tensors", _operation("listTensors", "List your tensors", listing, *only)
    for noun, stored, fetched, cases in [
        ("Tensor", "Stored", "Output", examples.PUT),
        ("Bundle", "StoredBundle", "Outputs", examples.BUNDLE),
    ]:
        route, thing = f"/v1/{noun.lower()}s/{{name}}", f"a {noun.lower()}"
        path = _path(cases, name=ref("Name"))
        kept = _reply("Success.", ref(stored), [_JSON], headers=etag)
        data = _reply("Its data, as msgpack by default.", ref(fetched), _ENCODINGS, headers=etag)
        put = _operation(f"put{noun}", f"Keep {thing}", kept, *path, *writing)
        # Only JSON is listed: openapi-python-client cannot tell a bare list from another body.
        yield f"put {route}", put | _body(noun, cases, {})
        yield f"get {route}", _operation(f"get{noun}", f"Fetch {thing}", data, *path, *reading)
        yield (
            f"delete {route}",
            _operation(f"delete{noun}", f"Delete {thing}", gone, *path, if_match),
        )


def _catalogue() -> Routes:
    op = _path({}, op=STRING)[0] | {"example": "maximum"}
    seed = _query(seed=described(COUNT, "Draws other values."))
    options = _query(
        dtype=described(ref("DType"), "That of the inputs."),
        input_shape=described(STRING, "Only cases whose first input has this shape, as `64,771`."),
        max_elements=described(COUNT, "Ends the sweep of sizes."),
    )
    cases, programs = _listing("cases", "Case"), _listing("programs", "Program")
    of_op = _operation("getCases", "Test vectors for an op", cases, op, *seed, *options)
    of_op["description"] = "Any attribute may be given too, as in `?ties=y`."
    of_program = _operation("makeCases", "Test vectors for a program", cases, *seed)
    yield "get /v1/ops", _operation("listOps", "List the ops", _listing("ops", "Op"))
    yield "get /v1/ops/{op}", _operation("getOp", "Describe an op", _json(ref("Op")), op)
    yield "get /v1/programs", _operation("listPrograms", "List programs", programs)
    yield "get /v1/ops/{op}/cases", of_op
    yield "post /v1/cases", of_program | _sample_body("CasesRequest", examples.CASES, {})


def _server() -> Routes:
    status, text = _json(record({"status": STRING})), _reply("The metrics.", STRING, ["text/plain"])
    yield "get /v1/info", _operation("getInfo", "Devices and limits", _json(ref("Info")))
    yield "get /healthz", _operation("health", "503 if it needs a restart", status) | _PUBLIC
    yield "get /readyz", _operation("ready", "503 if it is shutting down", status) | _PUBLIC
    yield "get /metrics", _operation("metrics", "Prometheus metrics", text) | _PUBLIC


def _inference() -> Routes:
    live, ready = (_json(record({key: {"const": True}})) for key in ("live", "ready"))
    server, index = _json(ref("ServerMetadata")), _json(ref("ModelIndex"))
    yield "get /v2", _operation("getServer", "Name, version and extensions", server)
    yield "get /v2/health/live", _operation("serverLive", "As /healthz", live) | _PUBLIC
    yield "get /v2/health/ready", _operation("serverReady", "As /readyz", ready) | _PUBLIC
    yield "post /v2/repository/index", _operation("listModels", "List the models", index)

    length = {"description": "Bytes of JSON before the tensors.", "schema": {"type": "integer"}}
    header, headers = {"name": JSON_LENGTH_HEADER, "in": "header"}, {JSON_LENGTH_HEADER: length}
    reply = _reply("The outputs.", ref("InferenceReply"), [_JSON, *_BYTES], headers=headers)
    metadata = _json(ref("ModelMetadata"))
    model, version = _path({}, name=STRING, version={"enum": [MODEL_VERSION]})
    model["example"] = examples.MODEL
    for stem, noun, path in [
        ("/v2/models/{name}", "Model", [model]),
        ("/v2/models/{name}/versions/{version}", "ModelVersion", [model, version]),
    ]:
        infer = _operation(f"infer{noun}", "Run NAME.MODE", reply, *path, header | length)
        yield f"get {stem}", _operation(f"get{noun}", "Describe a model", metadata, *path)
        yield f"get {stem}/ready", _operation(f"ready{noun}", "Is it ready?", ready, *path)
        yield f"post {stem}/infer", infer | _sample_body("InferenceRequest", examples.INFER, _BYTES)


def _operation(name: str, summary: str, ok: Schema, *parameters: Schema) -> Schema:
    return {"operationId": name, "summary": summary, "parameters": [*parameters], "responses": ok}


def _reply(description: str, schema: Schema, types: Sequence[str], **more: Schema) -> Schema:
    """Every encoding has the schema of what it encodes, so a generated client sees one type."""
    content = {media: {"schema": schema} for media in types}
    return {"200": {"description": description, **more, "content": content}}


def _json(schema: Schema) -> Schema:
    return _reply("Success.", schema, [_JSON])


def _listing(key: str, entry: str) -> Schema:
    return _json(record({key: list_of(ref(entry))}))


def _body(name: str, cases: Examples, others: Schema) -> Schema:
    shown = {key: {"summary": case.summary, "value": case.body} for key, case in cases.items()}
    content = {_JSON: {"schema": ref(name)} | ({"examples": shown} if shown else {})} | others
    return {"requestBody": {"description": _OTHER_BODIES, "required": True, "content": content}}


def _sample_body(name: str, example: object, others: Schema) -> Schema:
    content = {_JSON: {"schema": ref(name), "example": example}} | others
    return {"requestBody": {"required": True, "content": content}}


def _path(cases: Examples, /, **schemas: Schema) -> list[Schema]:
    """A body's example goes with the parameters' examples of the same key."""
    parameters = []
    for name, schema in schemas.items():
        shown = {key: {"summary": c.summary, "value": c.path[name]} for key, c in cases.items()}
        parameter = {"name": name, "in": "path", "required": True, "schema": schema}
        parameters.append(parameter | {"examples": shown} if shown else parameter)
    return parameters


def _header(name: str, description: str) -> Schema:
    return {"name": name, "in": "header", "description": description, "schema": STRING}


def _query(**schemas: Schema) -> list[Schema]:
    return [
        {"name": name, "in": "query", "description": s["description"], "schema": s}
        for name, s in schemas.items()
    ]
