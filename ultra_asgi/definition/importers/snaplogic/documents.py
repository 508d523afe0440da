"""The snaps that work on one document at a time."""

from typing import Any

from ultra_asgi.definition.importers.snaplogic.parts import Parts, Untranslatable, single, step
from ultra_asgi.definition.importers.snaplogic.settings import Settings, as_path
from ultra_asgi.definition.importers.translation import one_or_list
from ultra_asgi.expressions import Path
from ultra_asgi.expressions.paths import Wildcard


def mapper(settings: Settings) -> Parts:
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


def filter_(settings: Settings) -> Parts:
    if not (when := settings.code("filterExpression")):
        raise Untranslatable("it has no filter expression")
    return single("filter", when=when, null_safe=settings.flag("nullSafeAccess"))


def router(settings: Settings) -> Parts:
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


def conditional(settings: Settings) -> Parts:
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


def splitter(settings: Settings) -> Parts:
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
