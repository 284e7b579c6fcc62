"""The request map, the query string, and how a body's encoding is recognised."""

import gzip
import zlib

import numpy as np
import pytest
import safetensors.numpy

from gradwire import wire
from gradwire.core.members import take_members
from gradwire.core.request import Ref, Request
from gradwire.wire import Encoding
from gradwire_ops.errors import RefusalError
from tests.wire.helpers import (
    JSON,
    MSGPACK,
    as_json,
    as_msgpack,
    assert_same,
    decode,
    form,
    npy,
    npz,
    refusal,
)

either = pytest.mark.parametrize("pack", [as_json, as_msgpack])
CURL = "application/x-www-form-urlencoded"
EVERY_FIELD = {
    "attrs": {"axis": [0, 1], "keepdims": True},
    "program": "x + 1",
    "outputs": ["a", "b"],
    "device": "cpu",
    "engine": "fused",
    "cast": "float32",
    "dry_run": True,
    "store": {"a": "w"},
    "rtol": 0.5,
    "atol": 0.0,
}


@either
def test_every_field(pack):
    body = pack({**EVERY_FIELD, "inputs": {"x": 1}, "expect": {"a": {"ref": "r"}}})
    assert decode(body) == Request(**EVERY_FIELD, inputs={"x": 1}, expect={"a": Ref("r")})


@either
def test_a_null_field_is_not_given(pack):
    assert decode(pack(dict.fromkeys([*EVERY_FIELD, "inputs", "expect"]))) == Request()


@either
@pytest.mark.parametrize(
    ("document", "field", "words"),
    [
        ({"input": {}}, "input", "did you mean 'inputs'"),
        ({"inputs": [1]}, "inputs", "must be a map"),
        ({"attrs": 1}, "attrs", "must be a map"),
        ({"outputs": 1}, "outputs", "a list of names"),
        ({"outputs": [1]}, "outputs", "a list of names"),
        ({"program": ["x", "y"]}, "program", "a string"),
        ({"dry_run": 1}, "dry_run", "true or false"),
        ({"rtol": -1}, "rtol", "0 or more"),
        ({"atol": float("nan")}, "atol", "finite"),
        ({"store": {"out": 1}}, "store.out", "name"),
        ({"inputs": {"x" * 300: 1}}, "inputs", "limit is 256"),
    ],
)
def test_a_field_of_the_wrong_type(pack, document, field, words):
    error = refusal(pack(document))
    assert (error.code, error.field) == ("invalid_request", field)
    assert words in error.detail


@pytest.mark.parametrize(
    "body",
    [
        b'{"device": "cpu", "device": "gpu"}',
        b'{"inputs": {"x": 1, "\\u0078": 2}}',
        b'{"inputs": {"x": {"dtype": "int8", "dtype": "bool", "data": [1]}}}',
        b"\x81\xa6inputs\x82\xa1x\x01\xa1x\x02",
        b"\x81\xa6inputs\x81\xa1x\x84\xa5dtype\xa4int8\xa5shape\x90\xa4data\xc4\1\1\xa4data\xc4\1\2",
    ],
)
def test_a_repeated_key_is_refused(body):
    assert "given twice" in refusal(body).detail


@pytest.mark.parametrize(
    ("body", "content_type", "words"),
    [
        (b"", JSON, "empty"),
        (b'{"inputs": ', None, "not valid JSON"),
        (b"{} {}", None, "trailing"),
        (b"[1]", None, "a request is a map"),
        (b'{"program": "\\ud800"}', None, "not valid JSON"),
        (b'{"program": "\xe9"}', None, "UTF-8"),
        (b'{"inputs": {"\xff": 1}}', None, "UTF-8"),
        (b'{"inputs": {"x": [nan]}}', None, "(byte 19)"),
        (b'{"inputs": {"x": ' + b"[" * 2_000_000, None, "too deeply"),
        (b"\x81\xa6inputs" + b"\x91" * 2_000_000, None, "too deeply"),
        (b"\x81\xa6inputs\xdd\xff\xff\xff\xff", None, "not valid msgpack"),
        (b"\x81\xa6inputs\x81\xa1x\xc6\xff\xff\xff\xff", None, "not valid msgpack"),
        (b"{}", MSGPACK, "Content-Type"),
        (npy(np.ones(2)), JSON, "Content-Type"),
        (gzip.compress(b"{}", mtime=0), None, "Content-Encoding"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_malformed_bodies(body, content_type, words):
    error = refusal(body, content_type)
    assert error.code == "malformed_body"
    assert words in error.detail


def test_a_slip_in_json_gets_no_advice_on_sending_files():
    assert "curl" not in refusal(b'{"inputs": [1,]}', CURL).detail


def test_bare_non_finite_tokens_are_read_and_strings_are_left_alone():
    request = decode(r'{"program": "NaN \" Infinity", "inputs": {"x": [NaN,-Infinity, Infinity]}}')
    assert request.program == 'NaN " Infinity'
    assert_same(request.inputs["x"].array, np.array([np.nan, -np.inf, np.inf]))
    many = [np.inf, 1.0] * 20_000
    assert_same(decode(as_json({"inputs": {"x": many}})).inputs["x"].array, np.array(many))


def test_negative_zero_as_c_prints_it():
    got = decode('{"inputs": {"x": [-0, 1e-0, -0.5, -0]}}').inputs["x"].array
    assert_same(got, np.array([-0.0, 1, -0.5, -0.0]))


@pytest.mark.parametrize("number", ["1e999", "1" + "0" * 400, "1" * 5000], ids=len)
@pytest.mark.parametrize("template", ["%s", "[%s]", '{"dtype": "int64", "data": [%s]}'])
def test_numbers_beyond_every_dtype(number, template):
    assert refusal(f'{{"inputs": {{"x": {template % number}}}}}').field == "inputs.x"


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "utf-32"])
def test_json_with_a_byte_order_mark(codec):
    assert decode('\r\n{"program": "é"}\r\n'.encode(codec)).program == "é"


@pytest.mark.parametrize(
    "content_type", [None, "application/octet-stream", "Text/Plain; a=b", CURL]
)
@pytest.mark.parametrize(
    ("body", "encoding"),
    [
        (b' {"inputs": {"x": 1}}', Encoding.JSON),
        (as_msgpack({"inputs": {"x": 1}}), Encoding.MSGPACK),
        (npy(np.ones(1)), Encoding.NPY),
        (npz(x=np.ones(1)), Encoding.NPZ),
        (form({"x": b"1"})[0], Encoding.MULTIPART),
    ],
    ids=lambda value: value if isinstance(value, Encoding) else "",
)
def test_the_first_bytes_decide(content_type, body, encoding):
    request, found = wire.decode_request(memoryview(body), content_type)
    take_members(request, None, "forward")
    assert (list(request.inputs), found) == (["x"], encoding)


def test_safetensors_is_recognised_whatever_its_first_byte():
    first_bytes = set()
    for length in range(256):
        body = safetensors.numpy.save({"x": np.ones(1)}, {"note": "n" * length})
        first_bytes.add(body[0])
        assert list(decode(body).inputs) == ["x"]
    assert {0x80, 0x88, 0x20} <= first_bytes


@pytest.mark.parametrize(
    "file", [npy(np.ones(3)), npz(x=np.ones(3)), safetensors.numpy.save({"x": np.ones(3)})], ids=len
)
def test_a_file_damaged_by_curl_suggests_data_binary(file):
    for damaged in (file.translate(None, b"\r\n\0"), file.partition(b"\0")[0]):
        assert "--data-binary" in refusal(damaged, CURL).detail


def test_content_types_and_their_limits():
    limits = wire.Limits(max_body=100, max_json_body=10)
    assert wire.body_limit("application/JSON; charset=utf-8", limits) == 10
    assert wire.body_limit("application/vnd.msgpack", limits) == 100
    assert refusal(b'{"device": "cpu"}', limits=limits).code == "too_large"
    assert refusal(b"a,b", "text/csv").code == "unsupported_media_type"


@either
def test_the_tensor_limit_counts_inputs_and_expected_outputs(pack):
    limits = wire.Limits(max_tensors=2)
    assert refusal(pack({"inputs": dict.fromkeys("abc", 1)}), limits=limits).code == "too_large"
    both = {"inputs": dict.fromkeys("ab", 1), "expect": {"out": 1}}
    assert refusal(pack(both), limits=limits).code == "too_large"


def query_of(text):
    return [tuple(pair.split("=")) for pair in text.split("&")]


def test_the_query_gives_every_field():
    query = query_of(
        "axis=0,1&keepdims=true&program=x + 1&outputs=a,b&device=cpu&engine=fused&cast=float32"
        "&dry_run=1&store=a:w&rtol=5e-1&atol=0"
    )
    assert decode(b"{}", query=query) == Request(**EVERY_FIELD)
    assert decode(b"", query=query) == Request(**EVERY_FIELD)
    query = query_of('store={"a": "w"}&outputs=["a"]&expect={"a": 1}&attrs={"axis": 0}&equation=1')
    assert decode(b'{"attrs": {"keepdims": false}}', query=query) == Request(
        store={"a": "w"},
        outputs=["a"],
        expect={"a": 1},
        attrs={"axis": 0, "equation": "1", "keepdims": False},
    )


@pytest.mark.parametrize(
    ("body", "query", "field", "words"),
    [
        ("{}", "axis=0&axis=1", "attrs.axis", "twice"),
        ('{"attrs": {"axis": 0}}', "axis=0", "attrs.axis", "twice"),
        ('{"device": "auto"}', "device=cpu", "device", "twice"),
        ("{}", "outputs=a&outputs=b", "outputs", "twice"),
        ("{}", "store=a:v,a:w", "store.a", "twice"),
        ("{}", "axes=0", "axes", "did you mean 'axis'"),
        ("{}", "inputs={}", "inputs", "in the body"),
        ("{}", "dry_run=maybe", "dry_run", "true or false"),
        ("{}", "rtol=inf", "rtol", "finite"),
        ("{}", "store=w", "store", "OUTPUT:NAME"),
        ("{}", "attrs={", "attrs", "not valid JSON"),
        ("{}", "void=float16", "void", "bfloat16"),
    ],
)
def test_query_refusals(body, query, field, words):
    error = refusal(body, query=query_of(query))
    assert (error.code, error.field) == ("invalid_request", field)
    assert words in error.detail


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("gzip", gzip.compress),
        (" GZIP", lambda data: gzip.compress(data[:5]) + gzip.compress(data[5:])),
        ("deflate", zlib.compress),
        ("identity", bytes),
    ],
)
@pytest.mark.parametrize("size", [0, 1 << 14, 300_000])
def test_inflate(name, compress, size):
    data = np.random.default_rng(0).integers(0, 16, size, "u1").tobytes()
    assert wire.inflate(memoryview(compress(data)), name, len(data)) == data


@pytest.mark.parametrize(
    ("body", "name", "code"),
    [
        (gzip.compress(bytes(1001)), "gzip", "too_large"),
        (gzip.compress(b"data")[:-1], "gzip", "malformed_body"),
        (gzip.compress(b"data") + b"junk", "gzip", "malformed_body"),
        (b"", "gzip", "malformed_body"),
        (b"{}", "br", "unsupported_media_type"),
    ],
    ids=["bomb", "cut", "junk", "empty", "brotli"],
)
def test_inflate_refusals(body, name, code):
    with pytest.raises(RefusalError) as caught:
        wire.inflate(memoryview(body), name, 1000)
    assert caught.value.code == code
