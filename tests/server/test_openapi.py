import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from gradwire.server.openapi.document import openapi_document
from tests.server.process import clean_environment

FILE = Path(__file__).parents[2] / "openapi" / "openapi.json"
DOCUMENT = openapi_document()

# Worked by hand, for the example of the same key.
EXPECTED = {
    "maximum": {"grad_x": [0, 20, 15], "grad_y": [10, 0, 15]},
    "multiply": {"grad_x": [0, 0], "grad_y": [1, 10], "grad_out_grad": [3, 40]},
    "sparse": {"grad_x": [10, 10, 20]},
    "guarded": {"grad_x": [0, 0.25]},
    "value": {"loss": [2.5], "grad_w": [1, 4]},
    "hessian": {"grad_x": [6, 12]},
}


def validate(instance, content):
    schema = content["application/json"]["schema"]
    jsonschema_rs.validate({**schema, "components": DOCUMENT["components"]}, instance)


def examples():
    for template, operations in DOCUMENT["paths"].items():
        for method, operation in operations.items():
            content = operation.get("requestBody", {}).get("content", {})
            for key, example in content.get("application/json", {}).get("examples", {}).items():
                in_path = [p for p in operation["parameters"] if p["in"] == "path"]
                path = template.format_map(
                    {p["name"]: p["examples"][key]["value"] for p in in_path}
                )
                yield pytest.param(key, method, path, example["value"], operation, id=key)


def test_the_file_and_the_served_document_are_current(http):
    assert json.loads(FILE.read_text()) == DOCUMENT, "run scripts/generate-openapi"
    assert http.get("/openapi.json").json() == DOCUMENT


def test_every_route_is_described(http):
    paths = DOCUMENT["paths"]
    for template in paths:
        path = template.format(op="add", mode="grad", name="a", version=1)
        allowed = http.request("PATCH", path).headers["allow"].lower().split(", ")
        # Templates overlap: /v1/ops/add/cases also fits /v1/ops/{op}/{mode}.
        fitting = [other for other in paths if re.fullmatch(re.sub(r"{\w+}", "[^/]+", other), path)]
        assert set(allowed) - {"head"} == {method for other in fitting for method in paths[other]}


@pytest.mark.parametrize(("key", "method", "path", "body", "operation"), list(examples()))
def test_examples_run(tight, key, method, path, body, operation):
    validate(body, operation["requestBody"]["content"])
    reply = tight.request(method, path, json=body).raise_for_status().json()
    validate(reply, operation["responses"]["200"]["content"])
    if method == "post":
        values = {name: out.get("values", out)["data"] for name, out in reply["outputs"].items()}
        assert values == EXPECTED[key]


@pytest.mark.parametrize("path", ["/v1/ops", "/v1/programs", "/v1/tensors", "/v1/info"])
def test_listings_match_their_schemas(tight, path):
    tight.put("/v1/tensors/listed?ttl=60", json=[1]).raise_for_status()
    validate(tight.get(path).json(), DOCUMENT["paths"][path]["get"]["responses"]["200"]["content"])


def test_every_kind_of_reply_matches_its_schema(tight):
    operation = DOCUMENT["paths"]["/v1/eval/{mode}"]["post"]
    coo = {"layout": "coo", "shape": [2, 2], "indices": [[0], [1]], "values": ["NaN"]}
    tensors = [[[[1, 2]]], True, coo, {"dtype": "complex64", "data": [["Infinity", 0]]}]
    options = [{}, {"dry_run": True}, {"store": {"out": "kept"}}]
    bodies = [{"inputs": {"x": x}, **more} for x in tensors for more in options]
    bodies += [{"inputs": {"x": [1]}, "expect": {"out": y}} for y in ([1], ["Infinity"], [1, 2])]
    for body in bodies:
        body["program"] = "transpose(x)" if body["inputs"]["x"] is coo else "x"
        validate(body, operation["requestBody"]["content"])
        reply = tight.post("/v1/eval/forward", json=body).raise_for_status().json()
        validate(reply, operation["responses"]["200"]["content"])


def test_the_documents_can_be_imported_without_numpy_or_the_server():
    code = "import sys, gradwire.core.documents; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "gradwire.server"} & set(loaded)


@pytest.mark.slow
def test_schemathesis_finds_no_500_and_no_undescribed_reply(start_server, tmp_path):
    (tmp_path / "square.gw").write_text("sum(x * x)")
    server = start_server("--max-memory", "256MiB", "--programs", tmp_path)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", FILE, "--url", server.url]
    command += ["--seed", "1", "--max-examples", "20", "--generation-database", "none"]
    command += ["--checks", f"{checks},response_schema_conformance"]
    command += ["--phases", "examples,coverage,fuzzing", "--suppress-health-check", "all"]
    result = subprocess.run(
        command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stdout[-8000:]
    assert len(server.events("request")) > 500
    assert not server.events("fault")
