"""The kinds that read and write Excel workbooks: `excel_parser` and `excel_formatter`."""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from functools import partial
from importlib import import_module
from typing import IO, ClassVar, cast

from ultra_asgi._runtime.spool import Spool
from ultra_asgi._runtime.threads import batches_in_thread, in_thread
from ultra_asgi.document import Binary
from ultra_asgi.formats.excel_options import XLSX, ExcelOptions, ExcelStyle
from ultra_asgi.formats.reading import Batch, too_large
from ultra_asgi.steps.binary.containers import ArchiveFile
from ultra_asgi.steps.binary.formats import formatting
from ultra_asgi.steps.binary.reading import files, parsing
from ultra_asgi.steps.contract import Action, Setup, Step, step

_SHEET_NAME = re.compile(r"(?!')[^\\/?*:\[\]\x00-\x1f]{1,31}(?<!')")


@step("excel_parser")
class ExcelParser(ExcelOptions, Step):
    """Give each row of a sheet in an .xlsx workbook as a document. The file may come in a multipart form.

    ```yaml
    rows:
      kind: excel_parser
      sheet: Orders
    ```
    """

    aliases: ClassVar = {"sheet_name": "sheet", "skip_lines": "skip_rows"}

    def build(self, setup: Setup) -> Action:
        import_module("ultra_asgi.formats.excel_reader")  # A missing extra shows at load.
        _check_columns(self.columns, setup)
        return parsing(self._parse, XLSX)

    async def _parse(self, binary: Binary) -> AsyncGenerator[Batch, None]:
        async with aclosing(files(binary)) as uploads:
            async for upload in uploads:
                spool = Spool()  # A workbook is a zip archive, whose directory is at its end.
                async with aclosing(aiter(upload)) as chunks:
                    async for chunk in chunks:
                        if spool.size + len(chunk) > self.max_size:
                            raise too_large("the size of the workbook", self.max_size, "max_size")
                        await in_thread(spool.put, chunk)
                async with aclosing(batches_in_thread(self._read(spool))) as ready:
                    async for batches in ready:
                        for batch in batches:
                            yield batch

    def _read(self, spool: Spool) -> Iterator[Batch]:
        from ultra_asgi.formats.excel_reader import read_sheet

        try:
            yield from read_sheet(cast(IO[bytes], ArchiveFile(spool)), self)
        finally:
            spool.clear()


@step("excel_formatter")
class ExcelFormatter(ExcelStyle, Step):
    """Write a stream as an .xlsx workbook. Numbers and dates keep their types, and text is never a formula.

    ```yaml
    report:
      kind: excel_formatter
      sheet: Orders
    ```
    """

    aliases: ClassVar = {"sheet_name": "sheet"}

    def build(self, setup: Setup) -> Action:
        from ultra_asgi.formats.excel_writer import ExcelWriter, Template

        _check_columns(self.columns, setup)
        name = self.sheet
        if not _SHEET_NAME.fullmatch(name):
            setup.mistake("a sheet's name has 1 to 31 characters, none of \\ / ? * : [ ], and no ' at an end", "sheet")
            name = "Sheet1"
        return formatting(partial(ExcelWriter, self, Template(name)), XLSX)


def _check_columns(names: list[str], setup: Setup) -> None:
    if len(set(names)) < len(names) or not all(names):
        setup.mistake("each column needs a name of its own", "columns")
