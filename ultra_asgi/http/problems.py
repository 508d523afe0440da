"""A failure becomes an output: an error route's answer, or a problem document (RFC 9457)."""

from http import HTTPStatus
from typing import Any

from ultra_asgi.errors import HTTPError, PipelineError, root_cause

OVERLOADED = "too many requests are in flight"

_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Answered(Exception):
    """A guard has the whole answer, as for a preflight, so nothing runs. That is no failure."""

    def __init__(self, output: dict[str, Any]) -> None:
        self.output = output


def phrase(status: int) -> str:
    return _PHRASES.get(status, "Unknown")


def timed_out(seconds: float) -> HTTPError:
    return HTTPError(504, f"the timeout of {seconds:g} s has passed")


def unavailable(reason: str) -> HTTPError:
    return HTTPError(503, reason, {"retry-after": "1"})


def failure_status(error: BaseException) -> int:
    cause = root_cause(error)
    return cause.status if isinstance(cause, HTTPError) else 500


def failure_output(error: BaseException, request_id: str) -> Any:
    """Give what the client may see of `error`, which is never the text of an exception other than `HTTPError`."""
    status, cause = failure_status(error), root_cause(error)
    answer = error.answer if isinstance(error, PipelineError) else None
    if isinstance(answer, HTTPError):
        return failure_output(answer, request_id)
    if answer is not None:
        return {"status": status, **answer}
    shown = cause if isinstance(cause, HTTPError) else HTTPError(500, "the task failed; its log has the cause")
    title = phrase(status)
    problem = {"status": status, "title": title, "detail": shown.detail or title, "request_id": request_id}
    return {**shown.headers, "status": status, "content-type": "application/problem+json", "content": problem}
