"""The settings of the Excel steps, which can be described without the library that reads workbooks."""

from typing import Annotated

from msgspec import Meta

from ultra_asgi.formats.csv_writer import WriteEmpty
from ultra_asgi.settings.conversion import Settings

MAX_ROWS = 1_048_576
MAX_TEXT = 32_767
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


class ExcelOptions(Settings):
    sheet: Annotated[
        str | Annotated[int, Meta(ge=1)] | None,
        Meta(description="A sheet's name, or its position from 1. By default the first that is not hidden."),
    ] = None
    header: Annotated[
        bool | None, Meta(description="Whether a row holds the names. By default, unless `columns` does.")
    ] = None
    columns: Annotated[list[str], Meta(description="The names to use, in order.")] = []
    skip_rows: Annotated[
        Annotated[int, Meta(ge=0)] | None, Meta(description="Rows above the table. By default a title is found.")
    ] = None
    max_size: Annotated[int, Meta(ge=1, description="Bytes in the workbook, packed or unpacked.")] = 256 << 20


class ExcelStyle(Settings):
    sheet: Annotated[str, Meta(description="The sheet's name.")] = "Sheet1"
    title: Annotated[str | None, Meta(description="A line above the table.")] = None
    header: Annotated[bool, Meta(description="Whether a row holds the names.")] = True
    columns: Annotated[list[str], Meta(description="The fields to write. By default the first document's.")] = []
    write_empty: WriteEmpty = True
