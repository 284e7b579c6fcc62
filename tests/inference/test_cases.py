"""The conformance cases that the protocol can express, as JSON and as bytes."""

import json

import numpy as np
import pytest

from gradwire_ops.errors import RefusalError
from gradwire_ops.tensor import sparse
from gradwire_ops.tensor.dense import ShapeOnly
from tests.cases.loading import CASES, assert_outputs, case_name, tensor_from
from tests.inference import messages
from tests.server.process import Server

pytestmark = pytest.mark.slow

OPTIONS = {"inputs", "attrs", "outputs", "cast", "program"}


def members_of(case):
    members = {}
    for name, form in case["request"]["inputs"].items():
        if "layout" not in form:
            members[name] = tensor_from(form)
            continue
        fields = {key: tensor_from(form[key]) for key in form if key not in ("layout", "shape")}
        fields["shape"] = np.array(form["shape"], np.int64)
        members |= {f"{name}.{key}": array for key, array in fields.items()}
    return members


def is_expressible(case):
    """It has no complex tensor, none without a dtype, and none that is wrong as written."""
    if set(case["request"]) - OPTIONS or '"complex' in json.dumps(case):
        return False
    try:
        members = members_of(case)
    except (TypeError, ValueError, KeyError, OverflowError, RefusalError):
        return False
    # A bad program cannot be loaded, so it cannot be a model.
    bad_program = "program" in case["request"] and "error" in case
    return not bad_program and all(isinstance(m, np.ndarray | ShapeOnly) for m in members.values())


EXPRESSIBLE = list(filter(is_expressible, CASES))
SOURCES = dict.fromkeys(c["request"]["program"] for c in EXPRESSIBLE if "program" in c["request"])
PROGRAMS = {source: f"program{number}" for number, source in enumerate(SOURCES)}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    for source, name in PROGRAMS.items():
        (folder / f"{name}.gw").write_text(source)
    with Server("--programs", folder) as server, server.client() as client:
        yield client


def gathered(members):
    tensors = {}
    for member, array in members.items():
        name, _, field = member.partition(".")
        tensors[name] = tensors.get(name, {}) | {field: array} if field else array
    for name, fields in tensors.items():
        if isinstance(fields, dict):
            make = sparse.coo if "indices" in fields else sparse.csr
            tensors[name] = make(fields.pop("shape").tolist(), **fields)
    return tensors


def test_most_cases_can_be_expressed():
    assert len(EXPRESSIBLE) > 0.75 * len(CASES)


@pytest.mark.grid(one_in=2)
@pytest.mark.parametrize("case", EXPRESSIBLE, ids=case_name)
def test_case(models, case):
    fields = case["request"]
    *_, name, mode = case["path"].split("/")
    name = PROGRAMS[fields["program"]] if name == "eval" else name
    parameters = fields.get("attrs", {}) | {"cast": fields.get("cast")}
    wanted = [{"name": output} for output in fields.get("outputs", ())]
    for binary in (False, True):
        sent = messages.request(members_of(case), binary, parameters, outputs=wanted)
        response = models.post(f"/v2/models/{name}.{mode}/infer", **sent)
        if "error" in case:
            status, code, _ = messages.refusal(response)
            assert status == case["error"]["status"]
            assert case["error"]["code"] in (None, code)
        else:
            assert_outputs(gathered(messages.outputs(response)), case)
