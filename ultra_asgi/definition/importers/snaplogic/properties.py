"""What `pipe` and `snap` are in an expression: constants, run params, and a document's position in its stream."""

import re
from urllib.parse import quote_plus

from ultra_asgi.definition.importers.snaplogic.export import Export, Snap
from ultra_asgi.definition.importers.snaplogic.parts import Parts, Step, Untranslatable, step
from ultra_asgi.expressions import Expression, quote

POSITION = "$stream_position"

_TEXT_OR_PROPERTY = re.compile(
    r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|(?<![\w.$])((?:pipe|snap)\.(?:(?:in|flags)\.)?\w+)"""
)
_OF_THE_RUN = {"pipe.ruuid": ("pipe_ruuid", "Math.randomUUID()"), "pipe.startTime": ("pipe_start_time", "Date.now()")}
_CAN_COUNT = ("transform-datatransform", "transform-conditional", "flow-filter", "flow-router")


def without_properties(source: str, export: Export, snap: Snap) -> str:
    """Replace those that have an equal here. Any other stays, and so does not compile."""
    return _TEXT_OR_PROPERTY.sub(lambda found: _equal(found[1], export, snap) or found[0], source)


def _equal(name: str | None, export: Export, snap: Snap) -> str | None:
    match name:
        case "pipe.ruuid" | "pipe.startTime":
            param, source = _OF_THE_RUN[name]
            export.run_params[param] = source
            return f"_{param}"
        case "pipe.args" if all(map(str.isidentifier, export.params)):
            return "({" + ", ".join(f"{quote(each)}: _{each}" for each in export.params) + "})"
        case "pipe.flags.is_suggest":
            return "false"
        case "snap.in.totalCount" if snap.short_class in _CAN_COUNT:
            return POSITION if snap.inputs else "0"
    texts = {"pipe.label": export.label, "pipe.projectPath": export.project, "snap.instanceId": snap.id}
    texts["snap.label"] = quote_plus(snap.label)  # As SnapLogic gives it.
    return quote(texts[name]) if name in texts else None


def numbering() -> Step:
    return step("sequence", into=POSITION, whole_run=True)


def without_numbers() -> Step:
    return step("mapper", drop=POSITION)


def with_positions(parts: Parts, expressions: list[Expression]) -> Parts:
    """Where a snap's `expressions` count its input, number the documents for as long as they are in it."""
    if not any(POSITION in each.source for each in expressions):
        return parts
    own = parts.steps.get("", {})
    if len(parts.steps) != 1 or "root" in own or any(each.reads is None for each in expressions):
        raise Untranslatable("it uses snap.in.totalCount with a mapping root, binary data or the whole of `$`")
    steps = {"position": numbering(), **parts.steps}
    if parts.routes:
        return Parts(steps, parts.routes, after_routes={"result": without_numbers()}, scratch=(POSITION,))
    is_new = own["kind"] == "mapper" and "map" in own and "pass_through" not in own
    return Parts(steps if is_new else {**steps, "result": without_numbers()}, scratch=(POSITION,))
