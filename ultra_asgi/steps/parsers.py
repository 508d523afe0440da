"""The kinds that turn a binary stream into documents: `csv_parser`, `json_parser` and `xml_parser`."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Annotated

from msgspec import Meta

from ultra_asgi.document import Binary
from ultra_asgi.formats.csv_reader import MAX_ROW, CsvOptions, CsvReader
from ultra_asgi.formats.json_reader import JsonReader
from ultra_asgi.formats.reading import Batch, Reader
from ultra_asgi.formats.xml_reader import XmlReader
from ultra_asgi.http.content import charset, media_type
from ultra_asgi.steps.contract import Action, Setup, Step, step
from ultra_asgi.steps.spellings import characters, codec, column_names
from ultra_asgi.steps.uploads import MAX_HELD, content_type, fed, files, parsing

MaxDocument = Annotated[int, Meta(ge=1, description="Bytes in one document.")]


def _parser(reader_for: Callable[[str], Reader], input_type: str) -> Action:
    """`reader_for` takes the content-type of each file."""

    async def parse(binary: Binary) -> AsyncGenerator[Batch, None]:
        async with aclosing(files(binary)) as each:
            async for file in each:
                async with aclosing(fed(file, reader_for(content_type(file)).feed)) as batches:
                    async for batch in batches:
                        yield batch

    return parsing(parse, input_type)


@step("csv_parser")
class CsvParser(Step):
    """Give each row of a CSV file as a document of text cells. The file may come in a multipart form.

    ```yaml
    rows:
      kind: csv_parser
    ```
    """

    delimiter: Annotated[str | None, Meta(description="By default `,` `;` `|` or a tab, as the file shows.")] = None
    charset: Annotated[str | None, Meta(description="By default the content-type's, or else UTF-8.")] = None
    header: Annotated[
        bool | list[str] | None, Meta(description="Whether a row holds the names. By default, unless `columns` does.")
    ] = None
    columns: Annotated[list[str], Meta(description="The names to use, in order.")] = []
    quote: Annotated[str | None, Meta(description="The character around a cell; null for none.")] = '"'
    escape: Annotated[str | None, Meta(description="A character that makes the next one plain text.")] = None
    skip_lines: Annotated[
        Annotated[int, Meta(ge=0)] | None, Meta(description="Lines above the table. By default a title is found.")
    ] = None
    trim: Annotated[bool, Meta(description="Remove the spaces around each cell.")] = False
    pad: Annotated[bool, Meta(description="Fill a short row with empty cells, instead of failing it.")] = False
    max_row: Annotated[int, Meta(ge=1, le=1 << 30, description="Characters in one row.")] = MAX_ROW

    def build(self, setup: Setup) -> Action:
        escape = None if self.escape == self.quote else self.escape  # A doubled quote is always understood.
        delimiter, quote, escape = characters(setup, delimiter=self.delimiter, quote=self.quote, escape=escape)
        given_codec = codec(setup, self.charset)
        options = CsvOptions(
            delimiter=delimiter,
            header=None if isinstance(self.header, list) else self.header,
            columns=column_names(setup, self.header, self.columns),
            quote=quote,
            escape=escape,
            skip_lines=self.skip_lines,
            trim=self.trim,
            pad=self.pad,
            max_row=self.max_row,
        )
        return _parser(
            lambda declared: CsvReader(options._replace(charset=given_codec or charset(declared))), "text/csv"
        )


@step("json_parser")
class JsonParser(Step):
    """Give each element of a JSON array, or each line of JSON lines, as a document. Any other value is one document.

    ```yaml
    events:
      kind: json_parser
    ```
    """

    lines: Annotated[bool | None, Meta(description="Whether each line is a value. By default the text shows.")] = None
    max_document: MaxDocument = MAX_HELD

    def build(self, setup: Setup) -> Action:
        return _parser(self._reader, "application/x-ndjson" if self.lines else "application/json")

    def _reader(self, declared: str) -> Reader:
        says_lines = media_type(declared).endswith(("ndjson", "jsonl", "jsonlines", "json-lines")) or None
        return JsonReader(says_lines if self.lines is None else self.lines, self.max_document)


@step("xml_parser")
class XmlParser(Step):
    """Give each `element` of an XML file as a document, or else the whole file as one. No entity is expanded.

    ```yaml
    orders:
      kind: xml_parser
      element: order
    ```
    """

    element: Annotated[str | None, Meta(description="The name of the elements to stream, at any depth.")] = None
    lists: Annotated[list[str], Meta(description="Elements that give a list even where there is one.")] = []
    max_document: MaxDocument = MAX_HELD

    def build(self, setup: Setup) -> Action:
        if self.element is not None and (not self.element or any(each in self.element for each in "/$<> ")):
            setup.mistake("expected an element's name alone, such as `order`", "element")
        return _parser(self._reader, "application/xml")

    def _reader(self, declared: str) -> Reader:
        encoding = charset(declared) if "charset" in declared.lower() else None
        if encoding and encoding.startswith("utf_"):
            encoding = encoding.upper().replace("_", "-", 1).replace("_", "")  # As expat spells them.
        return XmlReader(self.element, frozenset(self.lists), encoding, self.max_document)
