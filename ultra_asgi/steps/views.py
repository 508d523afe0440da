"""The kinds between the two views, `to_document` and `to_binary`, and `multipart_parser`, which gives either."""

import base64
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from importlib import import_module
from typing import Annotated, Any, Literal

from msgspec import Meta

from ultra_asgi import jsonio
from ultra_asgi.document import Binary, Document, is_request
from ultra_asgi.errors import HTTPError
from ultra_asgi.http.content import FORM, charset, is_json, media_type, parse_content
from ultra_asgi.redaction import to_json
from ultra_asgi.steps.contract import Action, Setup, Step, step
from ultra_asgi.steps.uploads import MAX_HELD, MAX_PARTS, content_type, no_file, parsing, parts, read_whole


def _by_type(body: bytes, declared: str) -> Any:
    return None if not body and is_json(media_type(declared)) else parse_content(body, declared)


def parse_as(format_: str, body: bytes, declared: str) -> Any:
    """Make `content` of a body whose content-type is `declared`."""
    if format_ == "text":
        return parse_content(body, f"text/plain; charset={charset(declared)}")
    if format_ == "json":
        return jsonio.decode(body)
    if format_ == "base64":
        return base64.b64encode(body).decode()
    return body if format_ == "bytes" else _by_type(body, declared)


@step("to_document")
class ToDocument(Step):
    """Read a whole binary stream, and give its header as a document with the body in `content`.

    ```yaml
    whole:
      kind: to_document
    ```
    """

    format: Annotated[
        Literal["auto", "bytes", "text", "json", "base64"],
        Meta(description="What `content` holds. `auto` goes by the content-type, as a request does."),
    ] = "auto"
    max_size: Annotated[int, Meta(ge=0, description="Bytes in the body.")] = MAX_HELD

    def build(self, setup: Setup) -> Action:
        return Action(
            self._convert, mode="async", takes="binary", writes=False, mutates=False, shares="input", means="response"
        )

    async def _convert(self, binary: Binary) -> Document:
        body, declared = await read_whole(binary, self.max_size, "the body", "max_size"), content_type(binary)
        return {**binary.header, "content": parse_as(self.format, body, declared)}


@step("to_binary")
class ToBinary(Step):
    """Give a document's `content` as a binary stream, under its other fields. A document without one goes as JSON.

    ```yaml
    as_file:
      kind: to_binary
    ```
    """

    format: Annotated[
        Literal["auto", "json", "base64"],
        Meta(description="`auto` keeps bytes and text, and writes all else as JSON; `base64` decodes text."),
    ] = "auto"

    def build(self, setup: Setup) -> Action:
        return Action(self._convert, gives="binary", pure=True, shares="input", means="response")

    def _convert(self, document: Document) -> Binary:
        has_content = isinstance(document, Mapping) and "content" in document
        header = dict(document) if has_content else {}
        content = header.pop("content", document)
        declared = content_type(Binary(header))
        if isinstance(content, Binary):
            return Binary({**content.header, **header}, content.body)
        if self.format == "base64":
            return Binary(header, _from_base64(content))
        if self.format == "auto" and isinstance(content, bytes | bytearray | memoryview):
            return Binary(header, bytes(content))
        # A request's type describes the body that came, which was parsed, and not what is written now.
        media = media_type(declared)
        if is_request(header) and (is_json(media) or media == FORM or not isinstance(content, str)):
            declared = ""
        if self.format == "auto" and isinstance(content, str):
            body, usual = content.encode(charset(declared)), "text/plain; charset=utf-8"
        else:
            body, usual = to_json(content), "application/json"
        return Binary(header if declared else {**header, "content-type": usual}, body)


def _from_base64(text: Any) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except (AttributeError, TypeError, ValueError):
        raise HTTPError(400, "`content` is not base64 text") from None


@step("multipart_parser")
class MultipartParser(Step):
    """Give the parts of a multipart form. A binary step after it gets each file as a stream; any other gets each part
    as a document with `name`, `filename`, `content-type` and `content`.

    ```yaml
    form:
      kind: multipart_parser
      field: upload
    ```
    """

    field: Annotated[str | None, Meta(description="Give only the parts of this name, of which there must be one.")] = (
        None
    )
    max_parts: Annotated[int, Meta(ge=1, description="Parts in one body.")] = MAX_PARTS
    max_size: Annotated[int, Meta(ge=0, description="Bytes in a part that is held whole.")] = MAX_HELD

    def build(self, setup: Setup) -> Action:
        import_module("ultra_asgi.formats.multipart")  # A missing extra shows at load.
        documents = parsing(self._documents, "multipart/form-data")
        return replace(documents, call=self._files, gives="binary", for_documents=documents)

    async def _documents(self, binary: Binary) -> AsyncGenerator[list[Document], None]:
        found = False
        async with aclosing(parts(binary, self.max_parts)) as each:
            async for part, body in each:
                if self.field in (None, part.name):
                    found = True
                    data = await read_whole(body, self.max_size, "a part", "max_size")
                    declared = part.content_type or ("text/plain" if part.filename is None else "")
                    yield [{**body.header, "content": _by_type(data, declared)}]
        if self.field and not found:
            raise no_file(self.field)

    async def _files(self, binary: Binary) -> AsyncGenerator[list[Binary], None]:
        fields: dict[str, list[str]] = {}
        room, found = self.max_size, False
        async with aclosing(parts(binary, self.max_parts)) as each:
            async for part, body in each:
                if part.name == self.field if self.field else part.filename:
                    found = True
                    if fields:
                        body.header["fields"] = {name: values[:] for name, values in fields.items()}
                    yield [body]
                elif part.name and part.filename is None:
                    data = await read_whole(body, room, "the form's text fields", "max_size")
                    room -= len(data)
                    fields.setdefault(part.name, []).append(parse_as("text", data, part.content_type or ""))
        if not found:
            raise no_file(self.field)
