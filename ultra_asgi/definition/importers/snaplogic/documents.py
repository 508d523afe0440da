"""The snaps that work on one document at a time, among them the JSON Generator and Pipeline Execute."""

import glob
import json
import re
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from ultra_asgi.definition.files import read_file
from ultra_asgi.definition.files.tree import MAX_DEPTH
from ultra_asgi.definition.importers.snaplogic.export import Code, Export
from ultra_asgi.definition.importers.snaplogic.files import retry
from ultra_asgi.definition.importers.snaplogic.parts import Parts, Untranslatable, pass_on, single, step
from ultra_asgi.definition.importers.snaplogic.settings import SnapSettings, as_path, with_texts
from ultra_asgi.definition.importers.translation import one_or_list
from ultra_asgi.errors import DefinitionError
from ultra_asgi.expressions import Expression, Path, quote, to_text
from ultra_asgi.expressions.paths import Wildcard

_NAME = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*|\[[0-9]+\])*+"
_REFERENCE = re.compile(rf"\$!?(?:\{{({_NAME})\}}|({_NAME}))")
_TOKEN = re.compile(
    rf'(?P<text>"(?:\\.|[^"\\])*+"?)|(?P<comment>##[^\n]*|#\*.*?(?:\*#|\Z))|(?P<directive>#\{{?\w+)|{_REFERENCE.pattern}',
    re.DOTALL,
)
_MARK = "\ue000"  # Begins the text that stands for an expression while the JSON is parsed.
# What these give depends on all the documents of a run.
_WHOLE_RUN = ("sort", "aggregate", "multijoin", "sequence", "head", "tail", "exit", "formatter", "groupbyn", "gate")
_AS_TEXT = "(value => value instanceof Object || value instanceof Array ? JSON.stringify(value) : '' + value)"
_DATE = "_[0-9][0-9][0-9][0-9]_[0-9][0-9]_[0-9][0-9]"


def mapper(settings: SnapSettings) -> Parts:
    table = settings.group("transformations")
    root, pass_through = table.path("mappingRoot"), settings.flag("passThrough")
    rows = table.rows("mappingTable")
    targets: dict[str, Any] = {}
    drop = []
    for row in rows:
        if not (target := row.path("targetPath")):
            drop.append(as_path(row.source("expression")))
        elif target in targets and Wildcard.END in Path(target).keys:
            raise Untranslatable(f"several rows add to {target}")
        else:
            targets[target] = row.expression("expression")
    own = step(
        "mapper",
        root=root != "$" and root,
        pass_through=pass_through or not rows,
        null_safe=settings.flag("nullSafeAccess"),
        spread=any(not Path(target).is_single for target in targets),
        map=targets,
        drop=one_or_list(drop),
    )
    before = {"as_document": step("to_document", format="bytes")} if settings.snap.takes_binary else {}
    after = {"as_binary": step("to_binary")} if settings.snap.gives_binary else {}
    return Parts({**before, "": own, **after})


def filter_(settings: SnapSettings) -> Parts:
    if not (when := settings.code("filterExpression")):
        raise Untranslatable("it has no filter expression")
    return single("filter", when=when, null_safe=settings.flag("nullSafeAccess"))


def router(settings: SnapSettings) -> Parts:
    outputs = settings.snap.outputs
    views = {view: view for view in outputs} | {str(each.label): view for view, each in outputs.items()}
    conditions: dict[str, str] = {}
    routes: dict[str, str] = {}
    for row in settings.rows("routes"):
        label, condition = row.text("outputViewName"), row.code("expression")
        if label not in views:
            raise Untranslatable(f'a route leads to the view "{label}", which it does not have')
        name = label
        while name in (*routes, "success", "error", "otherwise", "element"):
            name += "_route"
        conditions[name], routes[name] = condition or "false", views[label]
    if not outputs:
        raise Untranslatable("it has no output view")
    if not routes:  # It deals the documents out in turn.
        for at, view in enumerate(outputs):
            routes[name := f"turn_{at + 1}"] = view
            conditions[name] = settings.checked(f"(snap.in.totalCount - 1) % {len(outputs)} == {at}")
    flags = {"first_match": settings.flag("firstMatch"), "null_safe": settings.flag("nullSafeAccess")}
    return Parts({"": step("router", routes=conditions, **flags)}, routes)


def conditional(settings: SnapSettings) -> Parts:
    cases = []
    for row in settings.rows("conditionalTable"):
        when, target = row.code("conditionalExpression"), row.path("targetPath")
        if not when or not target:
            raise Untranslatable("a row lacks its condition or its target")
        cases.append({"when": when, "set": {target: row.expression("returnValue")}})
    default = settings.group("defaultValueTable")
    target, value = default.path("defaultValuePath"), default.expression("defaultValue")
    if not cases:
        return Parts({"": {"kind": "filter", "when": False}})  # Nothing flows through a table without rows.
    return single(
        "conditional",
        cases=cases,
        otherwise=target and value is not None and {target: value},
        all_matches=settings.flag("evaluateAll"),
        null_safe=settings.flag("nullSafeAccess"),
    )


def splitter(settings: SnapSettings) -> Parts:
    if not (path := settings.path("path")):
        raise Untranslatable("it has no path to split")
    path = path.removesuffix("[*]")
    keep = [row.path(".*path.*") for row in settings.rows("includePaths")]
    keys = Path(path).keys
    if settings.flag("excludeList") and any(keys[: len(kept)] == kept for kept in (Path(each).keys for each in keep)):
        raise Untranslatable("it leaves the list out of an included path")
    return single(
        "split",
        path=path != "$" and path,
        keep_scalars=settings.flag("includeParents"),
        keep=keep,
        keep_nulls=settings.flag("showNullValues") and bool(keep),
        null_safe=settings.flag("nullSafeAccess"),
    )


def json_generator(settings: SnapSettings) -> Parts:
    value = _read_template(settings, settings.text("editable_content"))
    is_stream = settings.flag("arrayElementsAsDocuments", default=True) and isinstance(value, list)
    documents = value if is_stream else [value]
    if settings.flag("passThroughProp|passThrough") and settings.snap.inputs:
        documents = [{**each, "original": f"{_MARK}$"} if isinstance(each, dict) else each for each in documents]
    elif _MARK not in json.dumps(documents, ensure_ascii=False):
        return Parts({"": {"kind": "generate", "documents": documents}})
    expression = with_texts(documents, lambda text: text[1:] if text.startswith(_MARK) else quote(text))
    return Parts({"": {"kind": "generate", "expression": expression}})


def _read_template(settings: SnapSettings, text: str) -> Any:
    """Read a JSON Generator's text, which is JSON inside a Velocity template."""
    if _MARK in text:
        raise Untranslatable("its text holds the character U+E000")
    try:
        value = json.loads(_TOKEN.sub(partial(_as_json, settings), text).strip() or "[]", strict=False)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise Untranslatable(f"its text is not JSON: {error}") from None
    _check_shape(value)
    return value


def _as_json(settings: SnapSettings, token: re.Match[str]) -> str:
    if token["directive"]:
        raise Untranslatable(f"its template uses {token['directive']}")
    if token["comment"]:
        return ""
    source = _interpolated(settings, json.loads(token[0], strict=False)) if token["text"] else _source(token[0])
    if source is None:
        return token[0]
    return json.dumps(_MARK + settings.checked(source))


def _interpolated(settings: SnapSettings, text: str) -> str | None:
    """Give the expression for text that has references. Velocity leaves an unknown name as it is written."""
    pieces, end = [], 0
    for found in _REFERENCE.finditer(text):
        source = _source(found[0])
        if source.startswith("$") and settings.snap.inputs:
            source = f"({source} ?? {quote('' if found[0].startswith('$!') else found[0])})"
        elif source.removeprefix("_") not in settings.export.params:
            continue
        if text[found.end() : found.end() + 1] == "(":
            raise Untranslatable(f"its template calls {found[0]}")
        pieces += [quote(text[end : found.start()]), source]
        end = found.end()
    if pieces and text[end:]:
        pieces.append(quote(text[end:]))
    return " + ".join(pieces) or None


def _source(reference: str) -> str:
    name = reference.strip("$!{}")
    return name if name.startswith("_") else f"${name}"


def _check_shape(value: Any, depth: int = 0) -> None:
    if depth > MAX_DEPTH // 2:
        raise Untranslatable(f"its text is nested more than {MAX_DEPTH // 2} levels deep")
    if isinstance(value, dict):
        if any(key.startswith(_MARK) for key in value):
            raise Untranslatable("its template computes a field's name")
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        _check_shape(each, depth + 1)


def pipeline_execute(settings: SnapSettings) -> Parts:
    settings.ignore("snaplex.*|execLabel|poolSize")
    file, child = _child(settings)
    reuses, batch_size = settings.flag("reuse"), settings.number("batchSize", 1)
    snaps = child.snaps.values()
    if (reuses or batch_size > 1) and any(snap.class_id.endswith(_WHOLE_RUN) for snap in snaps):
        raise Untranslatable(f"it gives several documents to one run of {file}, whose result depends on them all")
    params = {}
    for row in settings.rows("params"):
        name, value = row.text("paramName").strip(), _param(row)
        if name in child.params:  # The child cannot read any other.
            params[name] = value
    own = step(
        "pipeline",
        file=file,
        params=params,
        timeout=settings.number("timeout") or None,
        retry=retry(settings.number("retryLimit"), settings.number("retryInterval")),
    )
    snap, has_output = settings.snap, any(each.open_outputs for each in snaps)
    keeps_original = snap.inputs and not (reuses or batch_size > 1 or snap.takes_binary)
    if not snap.outputs or snap.gives_binary or (has_output and not keeps_original):
        return Parts({"": own})
    if snap.takes_binary:
        raise Untranslatable(f"it takes binary data, and {file} has no output")
    outputs = "[].concat($child ?? [])" if has_output else "[{status: 'Completed'}]"
    expression = f"{outputs}.map(output => ({{...output, original: $original}}))" if snap.inputs else outputs
    steps = {"original": pass_on(), "child": own, "outputs": step("generate", expression=expression)}
    connections = [{"from": "original", "to": "child"}, {"from": ["original", "child"], "to": "outputs"}]
    return Parts({"": step("pipeline", steps=steps, connections=connections)})


def _child(settings: SnapSettings) -> tuple[str, Export]:
    """Find the child's export, which SnapLogic names after its pipeline, perhaps with the date."""
    folder, name = settings.export.original.folder, settings.text("pipeline").strip().removesuffix(".slp")
    base = PurePosixPath(name).name
    dated = sorted(glob.glob(f"{glob.escape(base)}{_DATE}.slp", root_dir=folder))
    for file in (f"{name.lstrip('/')}.slp", f"{base}.slp", *dated[-1:]):
        if base and (folder / file).is_file():
            try:
                return file, Export(read_file(folder / file))
            except DefinitionError as error:
                raise Untranslatable(f"its child cannot be read: {error}") from None
    raise Untranslatable(f'there is no file "{base}.slp" beside the export')


def _param(row: SnapSettings) -> Any:
    """Take a param's value, as the text that the child gets."""
    value = row.take("paramValue")
    if not isinstance(value, Code):
        text = "" if value is None else to_text(value)
        return text if text[:1].isalnum() else quote(text)
    source = row.checked(value.source)
    is_param = source.startswith("_") and source[1:] in row.export.params
    is_text = source[0] in "'\"`" and isinstance(Expression(source).parts()[0], str)
    return source if is_param or is_text else f"{_AS_TEXT}({source})"
