"""A pipeline, its mistakes, its previews and the values of a mapper's rows, as plain data for the page to draw."""

import io
import json
import os
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from http.client import responses
from pathlib import Path
from typing import Any

from ultra_asgi.definition.accounts import load_accounts
from ultra_asgi.definition.files.reader import MAX_JSON_BYTES
from ultra_asgi.definition.importers import read_definition
from ultra_asgi.definition.model import ERROR
from ultra_asgi.document import Document, is_request
from ultra_asgi.engine.model import Graph, Node, edges
from ultra_asgi.errors import DefinitionError, Mistake
from ultra_asgi.expressions import Expression, ExpressionError
from ultra_asgi.expressions import Path as FieldPath
from ultra_asgi.preview import Report
from ultra_asgi.preview.credentials import Redactor
from ultra_asgi.preview.schemas import as_json, shape_of
from ultra_asgi.preview.suggestions import suggestion_for
from ultra_asgi.redaction import CREDENTIALS, Secrets
from ultra_asgi.settings.conversion import unknown_params
from ultra_asgi.settings.task import task_settings
from ultra_asgi.steps.mapping import Mapper
from ultra_asgi.studio.drafts import Row, rows_of, setting_of

_LONGEST_VALUE = 1000
MAX_MISTAKES = 100
_LONGEST_EXCERPT = 200


def result_of(graph: Graph, mapper: Mapper, documents: list[Document], target: str, text: str) -> dict[str, str]:
    """Give a `value` as JSON, an `error`, or a `note` on why there is neither. `documents` has one at most."""
    try:
        if target.strip():
            FieldPath(target)
        expression = Expression(setting_of(text), null_safe=mapper.null_safe)
        if unknown := unknown_params(expression, graph.params):
            raise DefinitionError(*unknown)
        if documents and mapper.root is not None:
            found = mapper.root.get(documents[0])
            documents = [found] if mapper.root.is_single else found
        if not documents and expression.reads != frozenset():
            return {"note": "no document has reached this step"}
        document = documents[0] if documents else {}
        if isinstance(document, dict) and is_request(document) and CREDENTIALS & (expression.reads or set()):
            return {"note": "a preview does not show credentials"}
        value = graph.secrets.hide(json.dumps(as_json(expression.evaluate(document, graph.params)), ensure_ascii=False))
    except (DefinitionError, ExpressionError) as error:
        return {"error": graph.secrets.hide(str(error))}
    return {"value": value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}…"}


def outline_of(graph: Graph) -> dict[str, Any]:
    """The steps come after all that leads to them."""
    places = graph.definition.lines
    is_yaml = Path(graph.definition.file).suffix.lower() in (".yaml", ".yml")
    lines = _lines(graph.definition.file) if is_yaml else []
    starts = sorted([*(places.get(place, 0) for place in places if len(place) == 1 or _is_step(place)), len(lines) + 1])

    def step(node: Node) -> dict[str, Any]:
        line = places.get(("steps", node.name), 0)
        own = lines[line - 1 : starts[bisect_right(starts, line)] - 1] if 0 < line <= len(lines) else []
        while own and own[-1].lstrip()[:1] in ("", "#"):  # These lead up to whatever comes next.
            own.pop()
        return {
            "name": node.name,
            "kind": node.kind,
            "line": line,
            "lines": list(map(graph.secrets.hide, own)) or None,
            "settings": None if own else Redactor(graph.secrets, []).conceal(as_json(node.given)),
            "rows": _rows(node.settings) if isinstance(node.settings, Mapper) else None,
            "remarks": _remarks(node.settings) if isinstance(node.settings, Mapper) else [],
        }

    routes = [
        {
            "source": source,
            "target": target,
            "route": route,
            "connection": connection.position,
            "joins": len(connection.sources) > 1 and route != ERROR,
        }
        for connection, route, target in edges(graph.connections)
        for source in connection.sources
    ]
    return {"steps": [step(graph.nodes[name]) for name in graph.order], "edges": routes}


def _rows(mapper: Mapper) -> list[Row]:
    return rows_of({target: expression.source for target, expression in mapper.map.items()})


def _remarks(mapper: Mapper) -> list[str]:
    """Say what a mapper does besides its rows."""
    drop = [mapper.drop] if isinstance(mapper.drop, str) else mapper.drop
    remarks = {
        f"The rows apply under `{mapper.root}`.": mapper.root and mapper.root.keys,
        "The input's other fields pass through.": mapper.pass_through or (drop and not mapper.map),
        f"It drops `{', '.join(drop)}`.": drop,
    }
    return [text for text, applies in remarks.items() if applies]


def _is_step(place: Sequence[str | int]) -> bool:
    return len(place) == 2 and place[0] == "steps"


def shown_mistakes(mistakes: Sequence[Mistake], file: Path, folder: Path, secrets: Secrets) -> list[dict[str, Any]]:
    """Each has its line's text, and its file's name as seen from `folder`. `secrets` learns those of the files."""
    texts = {name: _lines(name) for name in {each.file for each in mistakes if each.line}}
    for name, lines in texts.items():
        secrets.add_setting("", "\n".join(lines))  # The password of a URL is plain even in a file that cannot be read.
        with suppress(DefinitionError, AttributeError):
            definition = read_definition(name)
            load_accounts(definition, secrets)
            task_settings(definition.data.get("task") or {}, secrets)

    def shown(mistake: Mistake) -> dict[str, Any]:
        line = texts[mistake.file][mistake.line - 1 : mistake.line] if mistake.line else []
        return {
            "file": os.path.relpath(mistake.file or file, folder),
            "line": mistake.line,
            "where": mistake.where,
            "message": secrets.hide(mistake.message),
            "excerpt": secrets.hide(line[0]).strip()[:_LONGEST_EXCERPT] if line else None,
        }

    return [shown(each) for each in mistakes[:MAX_MISTAKES]]


def shown_report(report: Report) -> dict[str, Any]:
    """Leave out the steps' data, which is large. The page asks for that of the step that it shows."""
    steps = {
        name: {key: getattr(step, key) for key in ("name", "status", "reason", "seconds", "partial", "errors")}
        | {
            "count": len(step.documents),
            "is_binary": step.header is not None,
            "is_reached": step.status != "skipped" or bool(step.inputs),
        }
        for name, step in report.items()
    }
    phrase = responses.get(report.response.status, "") if report.response else ""
    return replace(report, steps={}).as_json() | {"steps": steps, "phrase": phrase}


def shown_step(graph: Graph, report: Report, name: str) -> dict[str, Any]:
    is_mapper = isinstance(graph.nodes[name].settings, Mapper)
    return report[name].as_json() | {
        "fields": [field._asdict() for field in shape_of(report[name].schema or {}).fields()],
        "suggestion": suggestion_for(graph, name, report).as_json() if is_mapper else None,
    }


def _lines(file: str) -> list[str]:
    with suppress(OSError), open(file, "rb") as stream:
        data = stream.read(MAX_JSON_BYTES)
        text = data.decode(json.detect_encoding(data), "replace")
        return [line.rstrip("\n") for line in io.StringIO(text, newline=None)]
    return []
