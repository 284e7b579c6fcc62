"""The errors that a client raises. The class says what to do; `code` says exactly what happened."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gradwire.core.errors import status_of
from gradwire_ops.errors import RefusalError


class Error(Exception):
    """`status` is the reply's HTTP status, and `field` the part at fault. Either may be None.

    If the values were at fault, `reason` says how, and `index` is their place in the batch.
    """

    def __init__(
        self,
        detail: str,
        code: str,
        status: int | None = None,
        field: str | None = None,
        request_id: str | None = None,
        reason: str | None = None,
        index: list[int] | None = None,
    ) -> None:
        # Pickle calls the class with these, and then restores the attributes.
        super().__init__(detail, code, status, field, request_id)
        self.detail = detail
        self.code = code
        self.status = status
        self.field = field
        self.request_id = request_id
        self.reason = reason
        self.index = index

    def __str__(self) -> str:
        return f"{self.detail} [{self.code}]"


class RequestError(Error):
    """The request is wrong, and will be refused again until it is changed."""


class NotFoundError(RequestError):
    """There is no op, program, stored tensor or bundle of that name."""


class ConflictError(RequestError):
    """A stored tensor is not at the version that was asked for, so nothing was changed."""


class AccessError(Error):
    """The API key is missing or wrong, or the server does not serve this host."""


class LimitError(Error):
    """The request is too large for this server's limits, or its store is full."""


class UnavailableError(Error):
    """The server was out of reach, busy or too slow. The same request may succeed later."""


class ServerError(Error):
    """The server failed, or what answered is not a Gradwire server."""


_BY_STATUS: dict[int, type[Error]] = {
    **dict.fromkeys((401, 403), AccessError),
    404: NotFoundError,
    **dict.fromkeys((409, 412), ConflictError),
    **dict.fromkeys((413, 507), LimitError),
    **dict.fromkeys((408, 429, 502, 503, 504), UnavailableError),
}


def error_for(status: int, code: str, detail: str, **more: Any) -> Error:
    """`more` are the other arguments of `Error`."""
    kind = _BY_STATUS.get(status, RequestError if 400 <= status < 500 else ServerError)
    return (LimitError if code == "over_budget" else kind)(detail, code, status, **more)


@contextmanager
def public_errors() -> Iterator[None]:
    """Raise a refusal made in this process as the error that a server's would have been."""
    try:
        yield
    except RefusalError as refusal:
        index = None if refusal.index is None else list(refusal.index)
        more = {"field": refusal.field, "reason": refusal.reason, "index": index}
        raise error_for(status_of(refusal), refusal.code, refusal.detail, **more) from None
