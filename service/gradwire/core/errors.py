"""The refusals that only a service can make, and the status and title of every problem code."""

from gradwire_ops.errors import RefusalError


class MalformedBodyError(RefusalError):
    code = "malformed_body"


class UnauthorizedError(RefusalError):
    code = "unauthorized"


class ForbiddenOriginError(RefusalError):
    code = "forbidden_origin"


class UnknownProgramError(RefusalError):
    code = "unknown_program"


class UnknownTensorError(RefusalError):
    code = "unknown_tensor"


class NotFoundError(RefusalError):
    code = "not_found"


class MethodNotAllowedError(RefusalError):
    code = "method_not_allowed"


class NotAcceptableError(RefusalError):
    code = "not_acceptable"


class RequestTimeoutError(RefusalError):
    code = "request_timeout"


class ConflictError(RefusalError):
    code = "conflict"


class PreconditionError(ConflictError):
    """A conflict with `If-Match` or `If-None-Match`, for which HTTP has a status of its own."""


class TooLargeError(RefusalError):
    code = "too_large"


class UnsupportedMediaTypeError(RefusalError):
    code = "unsupported_media_type"


class DeadlineExceededError(RefusalError):
    code = "deadline_exceeded"


class StoreFullError(RefusalError):
    code = "store_full"


class InternalError(RefusalError):
    code = "internal"


# code: (HTTP status, title)
PROBLEMS: dict[str, tuple[int, str]] = {
    "malformed_body": (400, "Malformed body"),
    "unauthorized": (401, "Unauthorized"),
    "forbidden_origin": (403, "Forbidden origin"),
    "unknown_op": (404, "Unknown op"),
    "unknown_mode": (404, "Unknown mode"),
    "unknown_program": (404, "Unknown program"),
    "unknown_tensor": (404, "Unknown tensor"),
    "not_found": (404, "Not found"),
    "method_not_allowed": (405, "Method not allowed"),
    "not_acceptable": (406, "Not acceptable"),
    "request_timeout": (408, "Request timeout"),
    "conflict": (409, "Conflict"),
    "too_large": (413, "Too large"),
    "unsupported_media_type": (415, "Unsupported media type"),
    "invalid_request": (422, "Invalid request"),
    "invalid_tensor": (422, "Invalid tensor"),
    "invalid_program": (422, "Invalid program"),
    "shape_mismatch": (422, "Shape mismatch"),
    "unsupported_dtype": (422, "Unsupported dtype"),
    "not_differentiable": (422, "Not differentiable"),
    "device_unavailable": (422, "Device unavailable"),
    "over_budget": (422, "Over budget"),
    "internal": (500, "Internal error"),
    "overloaded": (503, "Overloaded"),
    "deadline_exceeded": (504, "Deadline exceeded"),
    "store_full": (507, "Store full"),
}


def status_of(error: RefusalError) -> int:
    return 412 if isinstance(error, PreconditionError) else PROBLEMS[error.code][0]
