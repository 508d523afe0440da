"""A worker's task. Requests reach it as they would from an ASGI server, so every rule is the task's own."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec import UNSET, structs

from ultra_asgi import jsonio
from ultra_asgi.document import Context, Document, copy_data
from ultra_asgi.engine.servable import Servable
from ultra_asgi.errors import DefinitionError
from ultra_asgi.messaging.feed.frames import Request, unpack_path_params
from ultra_asgi.serving.runner import Fields, Source, Transport
from ultra_asgi.serving.task import UltraTask


def _fields(scope: Source, path_info: str | None = None) -> Fields:
    request: Request = scope["request"]
    fields = request.fields.copy()
    # A front of an older release passes on headers of any name.
    fields.pop("args", None)
    if isinstance(caller := fields.pop("caller", None), dict):
        fields["caller"] = copy_data(caller)
    if request.path_params:
        fields["path_params"] = unpack_path_params(request.path_params)
        fields["args"] = fields["path_params"].copy()
    return fields


def _context(params: Mapping[str, Any], deadline: float, scope: dict[str, Any], *_: Any) -> Context:
    request: Request = scope["request"]
    context = scope["context"] = Context(params, scope["deadline"], None, None, request.request_id, request.attempt)
    return context


class Served(UltraTask):
    """`task` with a front's settings. All such copies share its slots."""

    asgi_transport = Transport(
        lambda name, reads: _fields,
        is_on_loop=True,
        has_byte_headers=False,
        new_context=_context,
        trace_headers=lambda scope: scope["request"].metadata or {},
    )

    def __init__(
        self, task: UltraTask, pipeline: Servable | Callable[..., Any], front_has_auth: bool = False, **settings: Any
    ) -> None:
        self.original = task
        self.is_authenticated_outside = front_has_auth
        super().__init__(pipeline, **settings)
        self.slots = task.slots
        self._reported = 0

    def take_dropped(self) -> int:
        """Count the outputs that were dropped since this was last asked."""
        before, self._reported = self._reported, self._dropped_outputs
        return self._reported - before


def served(task: UltraTask, overrides: bytes) -> Served:
    given = jsonio.decode(overrides)
    settings = structs.asdict(task.settings) | given  # A front gives `None` for each guard that it applied.
    settings["params"] = {**(task.settings.params or {}), **(given.get("params") or {})}
    if task.settings.type == "triggered":
        settings["type"] = "triggered"
    settings = {name: UNSET if value is None else value for name, value in settings.items()}  # Not the file's either.
    try:
        return Served(task, task.pipeline, "auth" in given, **settings)
    except DefinitionError as error:
        return Served(task, partial(_fail, str(error)), name=task.name)


async def _fail(mistake: str, document: Document) -> None:
    raise DefinitionError(f"the front's settings do not fit this worker's pipeline: {mistake}")
