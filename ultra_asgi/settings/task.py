"""A task's settings, declared once for keyword arguments and for the `task:` block of a pipeline file."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from ultra_asgi.errors import DefinitionError, Mistake
from ultra_asgi.http.body import MAX_DOCUMENT_BODY, MAX_STREAM_BODY
from ultra_asgi.redaction import Secrets
from ultra_asgi.settings.conversion import convert_settings
from ultra_asgi.settings.variables import expand_variables

_NAME = re.compile(r"[^\s/\\?#%\x00-\x1f\x7f]+")


class CaptureSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where failed requests are kept, and how many. The oldest make room."""

    folder: Annotated[str | None, Meta(description="By default, in the user's state folder.")] = None
    max_count: Annotated[int, Meta(ge=1, description="Requests in the folder.")] = 1000
    max_bytes: Annotated[int, Meta(ge=1, description="Bytes in the folder.")] = 100 << 20
    max_age: Annotated[float, Meta(gt=0, description="Seconds for which a request is kept.")] = 7 * 24 * 3600.0
    max_body: Annotated[int, Meta(ge=0, description="Bytes that are kept of one body.")] | UnsetType = UNSET


class TaskSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a task takes requests."""

    type: Annotated[Literal["ultra", "triggered"], Meta(description="Answer with the first output, or all.")] = "ultra"
    name: Annotated[str | None, Meta(description="The task's name in URLs, logs and metrics.")] = None
    view: Annotated[Literal["document", "binary"], Meta(description="Pass a document, or a stream.")] = "document"
    body: Annotated[Literal["parsed", "raw"], Meta(description="Parse `content`, or keep its bytes.")] = "parsed"
    timeout: Annotated[float, Meta(gt=0, description="Seconds for a request; for a stream, without progress.")] = 30.0
    max_in_flight: Annotated[int, Meta(ge=1, le=1_000_000, description="Requests that run at once.")] = 200
    max_queued: Annotated[int, Meta(ge=0, description="Requests that wait for a slot.")] = 1000
    max_body: Annotated[int, Meta(ge=0, description="Bytes in a request's body.")] | UnsetType = UNSET
    token: Annotated[str | list[str], Meta(description="Bearer tokens, usually `${VAR}`.")] | UnsetType = UNSET
    params: Annotated[dict[str, Any] | None, Meta(description="Values for the pipeline's params.")] = None
    echo_headers: Annotated[tuple[str, ...], Meta(description="Request headers that pass-through sends back.")] = ()
    reply_early: Annotated[bool, Meta(description="Answer with the first output and let the rest finish.")] = False
    subpaths: Annotated[bool | None, Meta(description="Also answer below the task's path; a plain path does.")] = None
    query_params: Annotated[tuple[str, ...], Meta(description="Params that a Triggered task's query may fill.")] = ()
    capture: Annotated[
        bool | str | CaptureSettings | None,
        Meta(description="Keep failed requests for `ultra replay`: true, a folder, or limits."),
    ] = None

    @property
    def body_limit(self) -> int:
        if self.max_body is not UNSET:
            return self.max_body
        return MAX_STREAM_BODY if self.view == "binary" else MAX_DOCUMENT_BODY

    def __repr__(self) -> str:
        return f"TaskSettings(name={self.name!r})"  # Never the token.


def task_settings(given: Mapping[str, Any], secrets: Secrets) -> TaskSettings:
    """Check `given` and fill in its variables. Each mistake's `where` is the setting's name."""
    mistakes = []

    def report(message: str, *path: str | int) -> None:
        mistakes.append(Mistake(message, where=".".join(map(str, path))))

    prepared = {}
    for name, value in given.items():
        try:
            prepared[name] = _PREPARE[name](value, secrets) if name in _PREPARE else value
        except DefinitionError as error:
            report(str(error), name)
    settings = convert_settings(TaskSettings, prepared, report)
    if settings is None or mistakes:
        raise DefinitionError(*mistakes)
    return settings


def _name(value: Any, secrets: Secrets) -> Any:
    if isinstance(value, str) and not (_NAME.fullmatch(value) and value.strip(".")):
        raise DefinitionError(f'"{value}" does not fit in a URL; try "{url_name(value)}"')
    return value


def _names(value: Any, secrets: Secrets) -> Any:
    return [value] if isinstance(value, str) else value


def _capture(value: Any, secrets: Secrets) -> Any:
    if value is None or isinstance(value, bool):
        return {} if value else None
    limits = {"folder": value} if isinstance(value, str | os.PathLike) else value
    if isinstance(limits, Mapping) and isinstance(folder := limits.get("folder"), str | os.PathLike):
        return {**limits, "folder": os.path.expanduser(expand_variables(os.fspath(folder)))}
    return limits


def _tokens(value: Any, secrets: Secrets) -> list[str]:
    given = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
    tokens = [expand_variables(each, secrets, "token").strip() if isinstance(each, str) else "" for each in given]
    if not tokens or not all(tokens):
        raise DefinitionError("a token must be text that is not empty; leave `token` out for an open task")
    return tokens


# The settings that have a short form, or a rule that a type cannot state.
_PREPARE = {"name": _name, "echo_headers": _names, "query_params": _names, "capture": _capture, "token": _tokens}


def url_name(text: str) -> str:
    """Make a name fit for a URL."""
    return re.sub(r"[^\w.~-]+", "-", text).strip("-.") or "task"
