"""Write a case as a pytest module. Whatever a client sent goes in as a literal or in a comment, never as code."""

import os
import re
from pathlib import Path
from pprint import pformat
from typing import Any
from urllib.parse import unquote

from msgspec import UNSET

from ultra_asgi.cli.cases import Case, is_file
from ultra_asgi.cli.reports import printable
from ultra_asgi.engine.model import Node
from ultra_asgi.http.headers import NEVER_SENT
from ultra_asgi.http.paths import requote
from ultra_asgi.http.request import ADAPTER_FIELDS
from ultra_asgi.observe.captures import Record

_USUAL = {"type": "ultra", "view": "document", "body": "parsed"}
_CONVERTORS = {int: ":int", float: ":float"}


def source_of_test(case: Case, folder: Path) -> str:
    """Give a test, to be saved in `folder`, that fails for as long as the pipeline does."""
    lines = [*_loading(case, folder), *_stand_ins(case)]
    if case.request is None:
        lines += [f"message = {_literal(case.message)}", "asyncio.run(pipeline.run(message))"]
    else:
        lines += _sending(case, case.request)
    body = "\n".join(lines).replace("\n", "\n    ")
    step = f"{case.step}: " if case.step else ""
    comments = "".join(f"# {printable(text)[:300]}\n" for text in (case.title, step + case.error))
    return f'"""A failure, as a test."""\n\n{_imports(lines)}\n\n\n{comments}def test_{name_of(case)}():\n    {body}\n'


def name_of(case: Case) -> str:
    return f"replay_{re.sub(r'[^A-Za-z0-9]', '_', case.id)[:40]}"


def _imports(lines: list[str]) -> str:
    def used(*names: str) -> str:
        return ", ".join(name for name in names if any(re.match(rf"(\w+ = |with )?{name}\b", each) for each in lines))

    standard = [f"import {name}" for name in filter(None, [used("asyncio")])] + ["from pathlib import Path", ""]
    ours = {"": used("Pipeline"), ".testing": used("client", "load_object", "stand_in")}
    return "\n".join(
        [*standard, *(f"from ultra_asgi{module} import {names}" for module, names in ours.items() if names)]
    )


def _loading(case: Case, folder: Path) -> list[str]:
    def path(file: str) -> str:
        return f"Path(__file__).parent / {Path(os.path.relpath(file, folder)).as_posix()!r}"

    if is_file(case.origin):
        params = f", params={case.params!r}" if case.params else ""
        return [f"pipeline = Pipeline.load({path(case.origin)}{params})"]
    module, _, name = case.origin.rpartition(":")
    reference = f"{Path(os.path.relpath(module)).as_posix()}:{name}" if module.endswith(".py") else case.origin
    return [f"pipeline = load_object({reference!r}, {path('.')})"]


def _stand_ins(case: Case) -> list[str]:
    """A test must not write to real services, and a signature's time has run out. The step that failed stays real."""
    nodes = [node for node in case.pipeline.graph.nodes.values() if node.name != case.step]
    entries = [f"    {node.name!r}: {_stand_in(node)}," for node in nodes if _writes(node) or checks_signature(node)]
    comment = "# These steps write or check a signature. Give each the output that later steps need."
    return [comment, "pipeline = stand_in(pipeline, {", *entries, "})"] if entries else []


def checks_signature(node: Node) -> bool:
    return node.attempt.expires


def _writes(node: Node) -> bool:
    if node.options.preview:
        return False
    if node.child is not None:
        return any(map(_writes, node.child.nodes.values()))
    return node.attempt.has_effects and node.attempt.function is None


def _stand_in(node: Node) -> str:
    if node.options.sample is not UNSET:
        return repr(node.options.sample)
    return "None" if node.attempt.is_gatherer else "lambda document: document"


def _sending(case: Case, record: Record) -> list[str]:
    fields = record.request
    headers = {name: value for name, value in fields.items() if name not in ADAPTER_FIELDS | NEVER_SENT}
    headers = {
        name: value if value.isascii() else value.encode("latin-1", "replace") for name, value in headers.items()
    }
    at, path = _mount(fields)
    query = "".join(fields["uri"].partition("?")[1:])
    settings = {"at": at, "name": record.task, "capture": False}
    settings |= {name: value for name, value in record.settings.items() if value != _USUAL[name]}
    if case.params and not is_file(case.origin):
        settings["params"] = case.params
    if "token" in case.pipeline.task_settings:
        settings["token"], headers["authorization"] = "test", "Bearer test"
    return [
        f"headers = {_literal(headers)}",
        f"body = {_literal(case.body)}",
        f"with client(pipeline, {', '.join(f'{name}={value!r}' for name, value in settings.items())}) as http:",
        f"    response = http.request({fields['method']!r}, {requote(path) + query!r}, headers=headers, content=body)",
        f"assert response.status_code < {500 if record.status >= 500 else 400}, response.text",
    ]


def _mount(fields: dict[str, Any]) -> tuple[str, str]:
    """Give the path that the task was mounted at, with its parameters, and the request's path."""
    own = unquote(fields["uri"].partition("?")[0]).removesuffix(fields["path_info"])
    segments = re.sub("[{}]", "_", own if own.startswith("/") else "").split("/")
    path, template = "/".join(segments) + fields["path_info"], list(segments)
    for name, value in fields.get("path_params", {}).items():
        if str(value) in template[1:]:
            template[template.index(str(value), 1)] = f"{{{name}{_CONVERTORS.get(type(value), '')}}}"
    return "/".join(template) or "/", path or "/"


def _literal(value: Any) -> str:
    return pformat(value, width=100, sort_dicts=False)
