"""The sample as the page's editor holds it, and the input that a preview gets for it."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, Literal
from urllib.parse import quote, urlencode

import msgspec
from msgspec.structs import astuple

from ultra_asgi import jsonio
from ultra_asgi.document import Binary, Document
from ultra_asgi.engine.model import Node
from ultra_asgi.errors import HTTPError
from ultra_asgi.expressions import Expression, syntax
from ultra_asgi.http.content import parse_content
from ultra_asgi.pipeline import Pipeline
from ultra_asgi.preview.schemas import Shape, shape_of
from ultra_asgi.steps.files import type_of
from ultra_asgi.steps.mapping import Mapper
from ultra_asgi.testing import request_fields

_EXAMPLES = {"string": "text", "integer": 1, "number": 1, "boolean": True}
_ON_NUMBERS = frozenset({"+", "-", "*", "/", "%", "**", "<", "<=", ">", ">="})
_KEEP_ITEMS = frozenset({"filter", "sort"})
_ROOT = "$"

Variables = Mapping[str, Shape]
_LARGEST_TYPED_BODY = 1 << 16


def _example_for(node: Node) -> Any:
    """Make up an input, from what the step declares of it or else from what its expressions read."""
    shape = shape_of(node.attempt.input_schema or {})
    for expression in _expressions(node.settings):
        _read(expression.tree, {_ROOT: shape})
    return _example(shape) if shape != Shape() else None


def _example(shape: Shape) -> Any:
    if shape.members or "object" in shape.types:
        return {name: _example(member) for name, member in shape.members.items()}
    if shape.items or "array" in shape.types:
        return [_example(shape.items)] if shape.items else []
    return next((value for name, value in _EXAMPLES.items() if name in shape.types), None if shape.types else "text")


def _expressions(settings: Any) -> Iterator[Expression]:
    if settings is not None and not (isinstance(settings, Mapper) and settings.root):
        for value in astuple(settings):
            members = value.values() if isinstance(value, dict) else [value]
            yield from (each for each in members if isinstance(each, Expression))


def _read(node: syntax.Term, scope: Variables) -> Shape:
    """Add what `node` reads to the shapes in `scope`, and give the shape of its value."""
    match node:
        case syntax.Root():
            return scope[_ROOT]
        case syntax.Name():
            return scope.get(node.name) or Shape()
        case syntax.Chain():
            return _follow(_read(node.base, scope), node.links, scope)
        case syntax.Operation() if _ON_NUMBERS.issuperset(node.operators) and not any(map(_text, node.operands)):
            for operand in node.operands:
                _read(operand, scope).types.add("number")
        case syntax.Logical() if "??" in node.operators:  # The author has a default for what comes before.
            _read(node.operands[-1], scope)
        case _:
            for child in next(islice(syntax.levels(node), 1, None), ()):
                _read(child, scope)
    return Shape()


def _follow(shape: Shape, links: list[syntax.Index | syntax.Arguments], scope: Variables) -> Shape:
    for link, after in zip(links, [*links[1:], None], strict=True):
        if isinstance(link, syntax.Arguments):
            continue
        name = _text(link.key)
        if isinstance(after, syntax.Arguments):
            _read_arguments(shape, name, after.arguments, scope)
            shape = shape if name in _KEEP_ITEMS else Shape()
        elif name:
            shape = Shape() if name == "length" else shape.members.setdefault(name, Shape())
        else:
            shape.items = shape.items or Shape()
            shape = shape.items
    return shape


def _read_arguments(owner: Shape, method: str, arguments: list[syntax.Term], scope: Variables) -> None:
    for argument in arguments:
        if isinstance(argument, syntax.Arrow):
            owner.items = owner.items or Shape()
            item = argument.names[method.startswith("reduce") :][:1]
            _read(argument.body, {**scope, **dict.fromkeys(item, owner.items)})
        else:
            _read(argument, scope)


def _text(node: syntax.Term) -> str:
    return node.value if isinstance(node, syntax.Literal) and isinstance(node.value, str) else ""


Takes = Literal["request", "document", "nothing"]


class Upload(msgspec.Struct):
    """A body from a file. Without `data` it is the pipeline's sample file, which may be too large to send around."""

    name: str
    data: bytes | None = None


class SampleForm(msgspec.Struct, forbid_unknown_fields=True):
    """Every field is text as it was typed. `mode` says whether the request's fields count, or `document`."""

    mode: Literal["request", "document"] = "request"
    method: str = "GET"
    path: str = "/"
    headers: str = "content-type: application/json"
    path_params: str = ""
    body: str = ""
    upload: Upload | None = None
    document: str = ""


def takes(pipeline: Pipeline) -> Takes:
    if pipeline.graph.open_input is None:
        return "document" if pipeline.triggers else "nothing"
    return "document" if pipeline.task_settings.get("type") == "triggered" and not _is_binary(pipeline) else "request"


def input_for(pipeline: Pipeline, sample: SampleForm, file: BinaryIO | None) -> Document:
    """What is wrong with the sample is a 400."""
    try:
        if takes(pipeline) == "request" and sample.mode == "request":
            return _request(pipeline, sample, file)
        return jsonio.decode(sample.document.encode()) if sample.document.strip() else None
    except (HTTPError, ValueError) as error:
        raise HTTPError(400, f"The sample is not valid: {error}") from None


def _request(pipeline: Pipeline, sample: SampleForm, file: BinaryIO | None) -> Document:
    """Build the document as a task does."""
    body = (sample.upload.data or b"") if sample.upload else sample.body.encode()
    headers = {name.lower(): value for name, value in _pairs(sample.headers, "headers")}
    if body:
        headers["content-length"] = str(len(body))
    uri = "/" + quote(sample.path.strip().removeprefix("/"), safe="/?&=%+:,;@[]")
    lines = [(name.encode(), value.encode()) for name, value in headers.items()]
    fields = request_fields(pipeline.name, sample.method, uri, lines, dict(_pairs(sample.path_params, "path params")))
    if _is_binary(pipeline):
        return Binary(fields, file if file and sample.upload and sample.upload.data is None else body)
    if not body:
        return fields
    # A preview parses the body itself where a step needs its very bytes.
    is_raw = pipeline.needs_raw_body or pipeline.task_settings.get("body") == "raw"
    return fields | {"content": body if is_raw else parse_content(body, headers.get("content-type", ""))}


def _pairs(text: str, what: str) -> list[tuple[str, str]]:
    pairs = []
    for number, line in enumerate(text.splitlines(), 1):
        name, colon, value = (part.strip() for part in line.partition(":"))
        if name and colon:
            pairs.append((name, value))
        elif line.strip():
            raise ValueError(f'line {number} of the {what} must be "name: value"')
    return pairs


def first_sample(pipeline: Pipeline, file: Path | None) -> SampleForm:
    """Start from `file`, as `ultra preview --input` reads it, or else from what the first step declares or reads."""
    if file is not None:
        return _from_file(file, _is_binary(pipeline))
    entry = pipeline.graph.nodes.get(pipeline.graph.open_input or "")
    if entry and _is_binary(pipeline):
        return SampleForm(
            method="POST", headers=f"content-type: {entry.attempt.input_type or 'application/octet-stream'}"
        )
    example = _example_for(entry) if entry else None
    if takes(pipeline) != "request":
        return SampleForm("document", document=_shown(example) if example else "")
    fields = example if isinstance(example, dict) else {}
    query = fields.get("query")
    path = f"/?{urlencode(dict.fromkeys(query, 1))}" if query and isinstance(query, dict) else "/"
    if "content" in fields:
        return SampleForm(method="POST", path=path, body=_shown(fields["content"]))
    return SampleForm(path=path)


def _from_file(file: Path, is_binary: bool) -> SampleForm:
    with file.open("rb") as stream:
        data = stream.read(_LARGEST_TYPED_BODY + 1 if is_binary else -1)
    if is_binary:
        text = data.decode(errors="replace")
        is_typed = len(data) <= _LARGEST_TYPED_BODY and text.encode() == data
        headers, upload = f"content-type: {type_of(file.name)}", None if is_typed else Upload(file.name)
        return SampleForm(method="POST", headers=headers, body=text if is_typed else "", upload=upload)
    text = data.decode(json.detect_encoding(data), "replace")
    if file.suffix.lower() in (".ndjson", ".jsonl"):
        text = "[\n" + ",\n".join(line for line in text.split("\n") if line.strip()) + "\n]"
    return SampleForm("document", document=text)


def _shown(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _is_binary(pipeline: Pipeline) -> bool:
    return pipeline.task_settings.get("view") == "binary"
