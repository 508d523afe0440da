"""The sample as the page's editor holds it, and the input that a preview gets for it."""

import json
from pathlib import Path
from typing import Any, BinaryIO, Literal
from urllib.parse import quote, unquote, urlencode, urlsplit

import msgspec

from ultra_asgi import jsonio
from ultra_asgi.document import Binary, Document
from ultra_asgi.errors import HTTPError
from ultra_asgi.http.content import parse_content
from ultra_asgi.http.request import RequestReader
from ultra_asgi.pipeline import Pipeline
from ultra_asgi.steps.files import type_of
from ultra_asgi.studio.examples import example_for

Takes = Literal["request", "document", "nothing"]

_LARGEST_TYPED_BODY = 1 << 16


class Upload(msgspec.Struct):
    """A body from a file. Without `data` it is the pipeline's sample file, which may be too large to send around."""

    name: str
    data: bytes | None = None


class Sample(msgspec.Struct, forbid_unknown_fields=True):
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


def input_for(pipeline: Pipeline, sample: Sample, file: BinaryIO | None) -> Document:
    """What is wrong with the sample is a 400."""
    try:
        if takes(pipeline) == "request" and sample.mode == "request":
            return _request(pipeline, sample, file)
        return jsonio.decode(sample.document.encode()) if sample.document.strip() else None
    except (HTTPError, ValueError) as error:
        raise HTTPError(400, f"The sample is not valid: {error}") from None


def _request(pipeline: Pipeline, sample: Sample, file: BinaryIO | None) -> Document:
    """Build the document as a task does."""
    body = (sample.upload.data or b"") if sample.upload else sample.body.encode()
    headers = {name.lower(): value for name, value in _pairs(sample.headers, "headers")}
    if body:
        headers["content-length"] = str(len(body))
    address = urlsplit(quote(sample.path.strip(), safe="/?&=%+:,;@[]"))
    path = "/" + address.path.removeprefix("/")
    scope = {
        "method": sample.method,
        "path": unquote(path),
        "raw_path": path.encode(),
        "query_string": address.query.encode(),
        "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
        "path_params": dict(_pairs(sample.path_params, "path params")),
        "server": ("127.0.0.1", 8000),
        "client": ("127.0.0.1", 50000),
    }
    fields = RequestReader(pipeline.name).from_scope(scope)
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


def first_sample(pipeline: Pipeline, file: Path | None) -> Sample:
    """Start from `file`, as `ultra preview --input` reads it, or else from what the first step declares or reads."""
    if file is not None:
        return _from_file(file, _is_binary(pipeline))
    entry = pipeline.graph.nodes.get(pipeline.graph.open_input or "")
    if entry and _is_binary(pipeline):
        return Sample(method="POST", headers=f"content-type: {entry.attempt.input_type or 'application/octet-stream'}")
    example = example_for(entry) if entry else None
    if takes(pipeline) != "request":
        return Sample("document", document=_shown(example) if example else "")
    fields = example if isinstance(example, dict) else {}
    query = fields.get("query")
    path = f"/?{urlencode(dict.fromkeys(query, 1))}" if query and isinstance(query, dict) else "/"
    return (
        Sample(method="POST", path=path, body=_shown(fields["content"])) if "content" in fields else Sample(path=path)
    )


def _from_file(file: Path, is_binary: bool) -> Sample:
    with file.open("rb") as stream:
        data = stream.read(_LARGEST_TYPED_BODY + 1 if is_binary else -1)
    if is_binary:
        text = data.decode(errors="replace")
        is_typed = len(data) <= _LARGEST_TYPED_BODY and text.encode() == data
        headers, upload = f"content-type: {type_of(file.name)}", None if is_typed else Upload(file.name)
        return Sample(method="POST", headers=headers, body=text if is_typed else "", upload=upload)
    text = data.decode(json.detect_encoding(data), "replace")
    if file.suffix.lower() in (".ndjson", ".jsonl"):
        text = "[\n" + ",\n".join(line for line in text.split("\n") if line.strip()) + "\n]"
    return Sample("document", document=text)


def _shown(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _is_binary(pipeline: Pipeline) -> bool:
    return pipeline.task_settings.get("view") == "binary"
