"""A refusal as an RFC 9457 problem document, or as the Open Inference Protocol writes one."""

import json

from gradwire.core.documents import InferenceProblem, Problem, Refusal
from gradwire.core.errors import PROBLEMS, status_of
from gradwire.wire import Body
from gradwire_ops.errors import RefusalError

PROBLEM_TYPE = "application/problem+json"

_LONGEST_FIELD = 256
_HEADERS = {
    "unauthorized": [(b"www-authenticate", b"Bearer")],
    "overloaded": [(b"retry-after", b"1")],
    # What is left of the body may never come, so the connection cannot be used again.
    "request_timeout": [(b"connection", b"close")],
}


def problem(
    error: RefusalError, request_id: str, inference: bool = False
) -> tuple[int, list[tuple[bytes, bytes]], Body]:
    """The status, the headers that go with it, and the body."""
    status, title = status_of(error), PROBLEMS[error.code][1]
    refusal = Refusal(code=error.code, request_id=request_id)
    if error.field is not None:
        refusal["field"] = error.field[:_LONGEST_FIELD]
    if error.reason is not None:
        refusal["reason"], refusal["index"] = error.reason, error.index or ()
    document = (
        InferenceProblem({"error": error.detail, **refusal})
        if inference
        else Problem({"status": status, "title": title, "detail": error.detail, **refusal})
    )
    # The standard encoder escapes a lone surrogate in a user's text, which msgspec would refuse.
    content = json.dumps(document).encode()
    body = Body("application/json" if inference else PROBLEM_TYPE, [content], len(content))
    return status, _HEADERS.get(error.code, []), body
