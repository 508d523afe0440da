"""The kinds that turn documents into one binary stream: `csv_formatter`, `json_formatter` and `xml_formatter`."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from msgspec import Meta

from ultra_asgi.errors import suggest
from ultra_asgi.formats.csv_writer import CsvStyle, CsvWriter, Quoting
from ultra_asgi.formats.json_writer import JsonArrayWriter, JsonLinesWriter
from ultra_asgi.steps.contract import Action, Gatherer, Setup, Step, step
from ultra_asgi.steps.spellings import characters, codec, column_names

_NEWLINES = {"crlf": "\r\n", "lf": "\n", "cr": "\r"}
_NEWLINE_SPELLINGS = _NEWLINES | {each: end for end in _NEWLINES.values() for each in (end, repr(end)[1:-1])}


WriteEmpty = Annotated[bool, Meta(description="Whether a stream without documents gives any bytes.")]


def _formatter(writer: Callable[[], Gatherer], content_type: str) -> Action:
    header = {"content-type": content_type}
    return Action(
        writer,
        shape="gather",
        gathers="during",
        gives="binary",
        header=header,
        pure=True,
        shares="nothing",
        means="response",
    )


@step("csv_formatter")
class CsvFormatter(Step):
    """Write a stream as CSV. Text that a spreadsheet would run as a formula gets a `'` before it.

    ```yaml
    table:
      kind: csv_formatter
      columns: [id, name]
    ```
    """

    delimiter: Annotated[str, Meta(min_length=1, description="The character between cells.")] = ","
    charset: Annotated[str, Meta(description="The text's encoding.")] = "utf-8"
    header: Annotated[bool | list[str], Meta(description="Whether the first row holds the names.")] = True
    columns: Annotated[list[str], Meta(description="The fields to write. By default the first document's.")] = []
    quoting: Annotated[Quoting, Meta(description="Which cells get quotes.")] = "minimal"
    quote: Annotated[str, Meta(min_length=1, description="The character around a cell.")] = '"'
    escape: Annotated[str | None, Meta(description="What goes before a delimiter where `quoting` is none.")] = None
    newline: Annotated[str, Meta(description="`crlf`, `lf` or `cr`.")] = "crlf"
    bom: Annotated[bool, Meta(description="Begin with a byte-order mark, by which Excel knows UTF-8.")] = False
    formulas: Annotated[bool, Meta(description="Leave formulas as they are. Only for text that you trust.")] = False
    write_empty: WriteEmpty = True

    def build(self, setup: Setup) -> Action:
        escape = None if self.escape == self.quote else self.escape  # A quote in a cell is always doubled.
        delimiter, quote, escape = characters(setup, delimiter=self.delimiter, quote=self.quote, escape=escape)
        charset = codec(setup, self.charset) or "utf_8"
        if not (newline := _NEWLINE_SPELLINGS.get(self.newline.lower(), "")):
            setup.mistake(f'"{self.newline}" is not a line end{suggest(self.newline, _NEWLINES)}', "newline")
        if self.bom and not charset.startswith("utf_"):
            setup.mistake(f"{self.charset} has no byte-order mark; remove `bom`", "bom")
        style = CsvStyle(
            delimiter=str(delimiter),
            charset=charset,
            header=self.header is not False,
            columns=column_names(setup, self.header, self.columns),
            quoting=self.quoting,
            quote=str(quote),
            escape=escape,
            newline=newline,
            bom=self.bom,
            formulas=self.formulas,
            write_empty=self.write_empty,
        )
        label = "utf-8" if charset.startswith("utf_8") else self.charset.lower()
        return _formatter(partial(CsvWriter, style), f"text/csv; charset={label}")


@step("json_formatter")
class JsonFormatter(Step):
    """Write a stream as a JSON array, or as JSON lines.

    ```yaml
    ndjson:
      kind: json_formatter
      lines: true
    ```
    """

    lines: Annotated[bool, Meta(description="Write each document on a line of its own (NDJSON).")] = False
    indent: Annotated[int, Meta(ge=0, le=16, description="Spaces for each level of an array.")] = 0
    write_empty: WriteEmpty = True

    def build(self, setup: Setup) -> Action:
        if not self.lines:
            return _formatter(partial(JsonArrayWriter, self.indent, self.write_empty), "application/json")
        if self.indent:
            setup.mistake("JSON lines cannot be indented; remove `indent` or `lines`", "indent")
        return _formatter(JsonLinesWriter, "application/x-ndjson")


@step("xml_formatter")
class XmlFormatter(Step):
    """Write a stream as XML. A field named `@x` is an attribute, `#text` is text, and a list repeats its element.

    ```yaml
    feed:
      kind: xml_formatter
      root: orders
      element: order
    ```
    """

    root: Annotated[str | None, Meta(description="The outer element; null where one document names its own.")] = (
        "documents"
    )
    element: Annotated[str, Meta(description="The element around each document.")] = "document"

    def build(self, setup: Setup) -> Action:
        from ultra_asgi.formats.xml_writer import XmlWriter, xml_name

        for setting, name in (("root", self.root), ("element", self.element)):
            if name is not None and name != xml_name(name):
                setup.mistake(f'"{name}" is not an XML name; try "{xml_name(name)}"', setting)
        return _formatter(partial(XmlWriter, self.root, self.element), "application/xml")
