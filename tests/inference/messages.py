"""The protocol written and read from its specification, without the service's own codec."""

import json

import ml_dtypes
import numpy as np

LENGTH = "Inference-Header-Content-Length"
DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"{u}INT{n}": np.dtype(f"{u.lower()}int{n}") for u in ("", "U") for n in (8, 16, 32, 64)},
    **{f"FP{n}": np.dtype(f"float{n}") for n in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}


def entry(name, array, binary=False):
    described = {"name": name, "datatype": DATATYPES[array.dtype], "shape": list(array.shape)}
    if not isinstance(array, np.ndarray):
        return described
    if binary:
        return described | {"parameters": {"binary_data_size": array.nbytes}}
    return described | {"data": array.ravel().tolist()}


def with_tail(document, tail):
    """httpx's arguments for JSON that is followed by bytes."""
    text = json.dumps(document).encode()
    return {"content": text + tail, "headers": {LENGTH: str(len(text))}}


def request(arrays, binary=False, parameters=(), **fields):
    document = {
        "inputs": [entry(name, array, binary) for name, array in arrays.items()],
        "parameters": {"binary_data_output": binary, **dict(parameters)},
        **fields,
    }
    if not binary:
        return {"content": json.dumps(document)}
    sent = [array for array in arrays.values() if isinstance(array, np.ndarray)]
    return with_tail(document, b"".join(array.tobytes() for array in sent))


def outputs(response):
    assert response.status_code == 200, response.text
    length = int(response.headers.get(LENGTH, len(response.content)))
    tail = response.content[length:]
    arrays = {}
    for output in json.loads(response.content[:length])["outputs"]:
        dtype = DTYPES[output["datatype"]]
        if "data" in output:
            items = [float(item) if isinstance(item, str) else item for item in output["data"]]
            array = np.array(items, dtype)
        else:
            size = output["parameters"]["binary_data_size"]
            array, tail = np.frombuffer(tail[:size], dtype), tail[size:]
        arrays[output["name"]] = array.reshape(output["shape"])
    assert not tail
    return arrays


def refusal(response):
    """The status, the code and the text."""
    assert response.headers["content-type"] == "application/json"
    assert LENGTH not in response.headers
    return response.status_code, response.json()["code"], response.json()["error"]
