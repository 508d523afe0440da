"""A worker's task. Requests reach it as they would from an ASGI server, so every rule is the task's own."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec import UNSET, structs

from ultra_asgi import jsonio
from ultra_asgi.document import Context, Document
from ultra_asgi.engine.servable import Servable
from ultra_asgi.errors import DefinitionError
from ultra_asgi.http.request import RequestReader
from ultra_asgi.http.response import Responder
from ultra_asgi.messaging.feed.frames import Request, unpack_path_params
from ultra_asgi.serving.task import UltraTask
from ultra_asgi.serving.triggered import TriggeredTask


class _FrontsFields(RequestReader):
    def from_scope(self, scope: Mapping[str, Any], path_info: str | None = None) -> dict[str, Any]:
        request: Request = scope["request"]
        fields = request.fields.copy()
        if request.path_params:
            fields["path_params"] = unpack_path_params(request.path_params)
        return fields


def _context(params: Mapping[str, Any], deadline: float, scope: dict[str, Any]) -> Context:
    request: Request = scope["request"]
    context = scope["context"] = Context(params, scope["deadline"], None, None, request.request_id, request.attempt)
    return context


class Served(UltraTask):
    """`task` with a front's settings. All such copies share its slots."""

    def __init__(self, task: UltraTask, pipeline: Servable | Callable[..., Any], **settings: Any) -> None:
        super().__init__(pipeline, **settings)
        self._slots = task._slots
        self._new_context = _context
        self._needs_context = True  # Even a failure that is only logged must have the front's request id.
        self._rerun = None
        self._reader = self._whole_reader = _FrontsFields(self.name)
        self._asgi_responder = Responder(False, self._reader.from_scope, self.settings.echo_headers)

    def _trace_parent(self, source: Any) -> Mapping[str, str]:
        return source["request"].metadata or {}

    def take_dropped(self) -> int:
        """Count the outputs that were dropped since this was last asked."""
        dropped, self._dropped_outputs = self._dropped_outputs, 0
        return dropped


class _ServedTriggered(Served, TriggeredTask):
    pass


def served(task: UltraTask, overrides: bytes) -> Served:
    given = jsonio.decode(overrides)
    settings = structs.asdict(task.settings) | given
    settings["params"] = {**(task.settings.params or {}), **(given.get("params") or {})}
    is_triggered = isinstance(task, TriggeredTask) or settings["type"] == "triggered"
    settings = {name: value for name, value in settings.items() if value is not UNSET and value is not None}
    try:
        made = (_ServedTriggered if is_triggered else Served)(task, task.pipeline, **settings)
    except DefinitionError as error:
        return Served(task, partial(_fail, str(error)), name=task.name)
    if "token" in given:  # The front has checked its own, which replaces the file's.
        made._tokens = None
    return made


async def _fail(mistake: str, document: Document) -> None:
    raise DefinitionError(f"the front's settings do not fit this worker's pipeline: {mistake}")
