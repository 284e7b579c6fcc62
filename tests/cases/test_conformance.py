"""Every conformance case, through a real server, on both engines and in both formats."""

import json

import msgpack
import pytest

from tests.cases.loading import CASES, assert_outputs, case_name, tensor_from


def as_binary(form):
    """The same tensor as a msgpack client would send it."""
    if not isinstance(form, dict):
        return form
    if "layout" in form:
        return {field: as_binary(value) for field, value in form.items()}
    try:
        return form | {"data": tensor_from(form).tobytes()}
    except (AttributeError, ValueError):  # It has no data, or is wrong on purpose.
        return form


def post(http, case, engine, encoding):
    request = case["request"] | {"engine": engine}
    if encoding == "msgpack":
        request["inputs"] = {name: as_binary(form) for name, form in request["inputs"].items()}
    body = json.dumps(request) if encoding == "json" else msgpack.packb(request)
    return http.post(
        case["path"], content=body, headers={"Content-Type": f"application/{encoding}"}
    )


@pytest.mark.grid(fast_one_in=16)
@pytest.mark.parametrize("engine", ["reference", "fused"])
@pytest.mark.parametrize("case", CASES, ids=case_name)
def test_case(http, case, engine):
    for encoding, decode in [("json", json.loads), ("msgpack", msgpack.unpackb)]:
        response = post(http, case, engine, encoding)
        if "error" in case:
            assert response.status_code == case["error"]["status"], response.text
            assert response.headers["content-type"] == "application/problem+json"
            assert case["error"]["code"] in (None, response.json()["code"])
            continue
        assert response.status_code == 200, response.text
        reply = decode(response.content)
        assert reply["meta"]["engine"] == engine
        assert_outputs({k: tensor_from(v) for k, v in reply["outputs"].items()}, case)
