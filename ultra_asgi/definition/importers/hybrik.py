"""Translate a Hybrik job. Only `source` is built in; each other element becomes a step of a kind to supply."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from ultra_asgi.definition.importers.placeholders import Placeholders
from ultra_asgi.definition.importers.translation import (
    Translation,
    given,
    one_or_list,
    route_targets,
    shaped,
    translation,
)
from ultra_asgi.definition.model import Definition, Place

DEFAULT_DELAY = 45
WITHOUT_END = 1_000_000_000
_STARTING_KINDS = ("source", "folder_enum", "watchfolder")


class _Retry(Struct):
    count: Annotated[int, Meta(ge=-1)] | None = None
    delay_sec: Annotated[int, Meta(ge=0)] | Annotated[float, Meta(ge=0)] | None = None


class _Task(Struct):
    name: Any = None
    retry_method: Literal["fail", "retry"] | None = None
    retry: _Retry | None = None


class _Element(Struct):
    uid: str | int
    kind: str
    task: _Task | None = None
    payload: dict[str, Any] | None = None


class _Reference(Struct):
    element: str | int


_References = list[_Reference | str] | _Reference | str | None


class _Connection(Struct):
    sources: _References = field(name="from")
    to: dict[str, _References] | list[_Reference | str] | str | None = None
    keep_original: bool = False
    continues: bool = field(name="continue", default=False)

    @property
    def routes(self) -> dict[str, list[str]]:
        routes = self.to if isinstance(self.to, dict) else {"success": self.to}
        return {route: _names(references) for route, references in routes.items()}


class _Payload(Struct):
    elements: Annotated[list[_Element], Meta(min_length=1)]
    connections: list[_Connection] | None = None


class _Job(Struct):
    name: Any = None
    definitions: dict[str, Any] | None = None
    task_retry: Any = None
    payload: Any = None


def translate_job(original: Definition, params: Mapping[str, Any]) -> Translation:
    job = shaped(original, original.data, _Job)
    definitions = {**(job.definitions or {}), **params}
    placeholders = Placeholders(original, definitions)
    payload = shaped(original, placeholders.fill(job.payload, "payload"), _Payload, "payload")
    task_retry = placeholders.fill(job.task_retry, "task_retry")
    default_retry = shaped(original, task_retry, _Retry, "task_retry") if task_retry else None

    steps: dict[str, dict[str, Any]] = {}
    origins: dict[Place, Place] = {}
    for at, element in enumerate(payload.elements):
        if (uid := str(element.uid)) in steps:
            original.report(f'two elements have the uid "{uid}"; rename one', "payload", "elements", at, "uid")
        steps[uid] = _step(element, default_retry)
        origins["steps", uid] = ("payload", "elements", at)

    name = placeholders.fill_what_is_known(job.name, "name")
    values = placeholders.fill_what_is_known(definitions, "definitions")
    data = {"name": str(name or "").strip(), "params": values, "steps": steps}
    links = payload.connections
    origins |= {("connections", at): ("payload", "connections", at) for at in range(len(links or ()))}
    result = translation(original, data, origins)
    result.params_are_filled_in = True
    if links is not None:
        _choose_starts(payload.elements, links, steps)
        result.data = {**result.data, "connections": list(map(_connection, links))}
    return result


def _step(element: _Element, default_retry: _Retry | None) -> dict[str, Any]:
    task = element.task or _Task()
    named = given(description=task.name if isinstance(task.name, str) else None)
    if element.kind == "source":
        return {"kind": "generate", **named, "document": element.payload or {}}
    retry = given(retry=_retry(task, default_retry))
    return {"kind": element.kind, **named, **retry, "settings": element.payload or {}}


def _retry(task: _Task, default: _Retry | None) -> dict[str, Any] | None:
    if task.retry_method == "fail" or (task.retry_method is None and default is None):
        return None
    choices = [each for each in (task.retry, default) if each]
    count = next((each.count for each in choices if each.count is not None), 1)
    delay = next((each.delay_sec for each in choices if each.delay_sec is not None), DEFAULT_DELAY)
    return {"count": WITHOUT_END if count == -1 else count, "delay": delay} if count else None


def _choose_starts(elements: list[_Element], links: list[_Connection], steps: dict[str, dict[str, Any]]) -> None:
    """A pipeline has one open input, but a job may have several sources, and elements that are left over."""
    targets = {name for link in links for names in link.routes.values() for name in names}
    sources = {name for link in links for name in _names(link.sources)}
    heads = [element for element in elements if str(element.uid) not in targets]
    heads.sort(key=lambda element: (str(element.uid) not in sources, element.kind not in _STARTING_KINDS))
    for element in heads[1:]:
        step = steps[str(element.uid)]
        added = {"source": True} if str(element.uid) in sources else {"source": True, "disabled": True}
        steps[str(element.uid)] = {"kind": step["kind"], **added, **step}


def _connection(link: _Connection) -> dict[str, Any]:
    flags = given(keep_original=link.keep_original, **{"continue": link.continues})
    return {"from": one_or_list(_names(link.sources)), "to": route_targets(link.routes), **flags}


def _names(references: _References) -> list[str]:
    listed = references if isinstance(references, list) else [] if references is None else [references]
    return [each if isinstance(each, str) else str(each.element) for each in listed]
