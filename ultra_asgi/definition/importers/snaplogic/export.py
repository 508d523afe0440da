"""Read an export into snaps and the links between their views."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from ultra_asgi.definition.importers.translation import shaped
from ultra_asgi.definition.model import Definition
from ultra_asgi.errors import DefinitionError

PREFIX = "com-snaplogic-snaps-"


class Code(NamedTuple):
    """A setting whose expression switch is on."""

    source: str


class View(Struct):
    label: str | int | None = None
    view_type: str | None = None


class _Info(Struct):
    label: str | int | None = None
    purpose: Any = None


class _Errors(Struct):
    error_behavior: Literal["fail", "continue", "ignore", "none"] | None = None


class _Properties(Struct):
    info: _Info | None = None
    settings: dict[str, Any] | None = None
    input: dict[str, View | None] | None = None
    output: dict[str, View | None] | None = None
    error: _Errors | None = None
    account: dict[str, Any] | None = None


class _Snap(Struct):
    class_id: str = ""
    class_fqid: str = ""
    property_map: _Properties | None = None


class Link(Struct):
    src_id: str
    src_view_id: str
    dst_id: str
    dst_view_id: str


class Param(Struct):
    key: str | None = None
    value: Any = None
    capture: bool | None = None
    required: bool | None = None


class _PipelineSettings(Struct):
    param_table: list[Param] | None = None
    error_pipeline: Any = None


class _Export(Struct):
    snap_map: dict[str, Any]
    link_map: dict[str, Any] | None = None
    property_map: Any = None
    path_id: Any = None


@dataclass(eq=False)
class Snap:
    id: str
    class_id: str
    label: str
    settings: dict[str, Any]
    inputs: dict[str, View]
    outputs: dict[str, View]
    error_behavior: str
    account: Any
    links_in: list[Link] = field(default_factory=list)
    links_out: list[Link] = field(default_factory=list)

    @property
    def short_class(self) -> str:
        return self.class_id.removeprefix(PREFIX)

    @property
    def takes_binary(self) -> bool:
        return any(view.view_type == "binary" for view in self.inputs.values())

    @property
    def gives_binary(self) -> bool:
        return any(view.view_type == "binary" for view in self.outputs.values())

    @property
    def open_inputs(self) -> list[str]:
        linked = {link.dst_view_id for link in self.links_in}
        return [view for view in self.inputs if view not in linked]

    @property
    def open_outputs(self) -> list[str]:
        linked = {link.src_view_id for link in self.links_out}
        return [view for view in self.outputs if view not in linked]


@dataclass
class Export:
    original: Definition
    label: str
    purpose: str
    project: str
    params: dict[str, Param]
    has_error_pipeline: bool
    snaps: dict[str, Snap]
    """Those that run, each after all that lead to it."""
    run_params: dict[str, str] = field(default_factory=dict)
    """Those that the snaps translated so far need."""


def read_export(original: Definition) -> Export:
    export = shaped(original, original.data, _Export)
    properties = shaped(original, _unwrapped(export.property_map or {}), _Properties, "property_map")
    settings = shaped(original, properties.settings or {}, _PipelineSettings, "property_map", "settings")
    snaps = {id_: _snap(original, id_, each) for id_, each in export.snap_map.items()}
    if not snaps:
        raise DefinitionError(original.mistake("the pipeline has no snaps", "snap_map"))
    for name, each in (export.link_map or {}).items():
        link = shaped(original, each, Link, "link_map", name)
        if unknown := {link.src_id, link.dst_id} - snaps.keys():
            original.report(f'no snap "{min(unknown)}"; export the pipeline again', "link_map", name)
            continue
        snaps[link.src_id].links_out.append(link)
        snaps[link.dst_id].links_in.append(link)
        snaps[link.dst_id].inputs.setdefault(link.dst_view_id, View())
        if not is_error_view(link.src_view_id):
            snaps[link.src_id].outputs.setdefault(link.src_view_id, View())
    info = properties.info or _Info()
    return Export(
        original,
        str(info.label or "").strip(),
        info.purpose if isinstance(info.purpose, str) else "",
        str(export.path_id or ""),
        {param.key.strip(): param for param in settings.param_table or () if param.key},
        bool(settings.error_pipeline),
        _enabled(_in_order(original, snaps)),
    )


def is_error_view(view: str) -> bool:
    return view.startswith("error")


def _snap(original: Definition, id_: str, data: Any) -> Snap:
    snap = shaped(original, _unwrapped(data), _Snap, "snap_map", id_)
    if not (class_id := snap.class_id or snap.class_fqid.partition("_")[0]):
        raise DefinitionError(*original.mistakes, original.mistake("a snap needs a `class_id`", "snap_map", id_))
    properties = snap.property_map or _Properties()
    return Snap(
        id_,
        class_id,
        str((properties.info or _Info()).label or "").strip(),
        properties.settings or {},
        _by_number(properties.input or {}),
        _by_number(properties.output or {}),
        (properties.error or _Errors()).error_behavior or "fail",
        (properties.account or {}).get("account_ref"),
    )


def _by_number(views: dict[str, View | None]) -> dict[str, View]:
    """An export may list views in any order. Their ids count up as they are added."""
    ids = sorted(views, key=lambda view: (len(number := re.sub(r"\D", "", view)), number))
    return {view: views[view] or View() for view in ids}


def _unwrapped(value: Any, is_row: bool = False) -> Any:
    """Replace each `{value, expression}` by its value. A table's row may have columns of those names."""
    if isinstance(value, list):
        return [_unwrapped(each, is_row=True) for each in value]
    if not isinstance(value, dict):
        return value
    switch = value.get("expression")
    if is_row or isinstance(switch, dict) or not ("value" in value or isinstance(switch, bool)):
        return {key: None if each == {} else _unwrapped(each) for key, each in value.items()}
    inner = value.get("value")
    if switch is True and isinstance(inner, str):
        return Code(inner.strip()) if inner.strip() else None
    return _unwrapped(inner)


def _in_order(original: Definition, snaps: dict[str, Snap]) -> dict[str, Snap]:
    """Follow each branch to its end before the next, as a reader would."""
    waiting = {id_: len(snap.links_in) for id_, snap in snaps.items()}
    ready = sorted((snap for snap in snaps.values() if not snap.links_in), key=_reading_order, reverse=True)
    ordered = {}
    while ready:
        snap = ready.pop()
        ordered[snap.id] = snap
        views = list(snap.outputs)
        snap.links_out.sort(key=lambda link: [*views, link.src_view_id].index(link.src_view_id))
        for link in reversed(snap.links_out):
            waiting[link.dst_id] -= 1
            if not waiting[link.dst_id]:
                ready.append(snaps[link.dst_id])
    if len(ordered) < len(snaps):
        stuck = ", ".join(f'"{snap.label}"' for snap in snaps.values() if snap.id not in ordered)
        raise DefinitionError(original.mistake(f"the links form a cycle, which holds up {stuck}", "link_map"))
    return ordered


def _reading_order(snap: Snap) -> tuple[bool, str, str]:
    return not snap.inputs, snap.label, snap.id


def _enabled(snaps: dict[str, Snap]) -> dict[str, Snap]:
    """Disabling a snap disables all that come after it."""
    enabled: dict[str, Snap] = {}
    for id_, snap in snaps.items():
        is_disabled = str(snap.settings.get("execution_mode")).lower() == "disabled"
        if not is_disabled and all(link.src_id in enabled for link in snap.links_in):
            enabled[id_] = snap
    return enabled
