"""Cut CSV text into rows of cells."""

import csv
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

_USUAL_LIMIT = 131_072
_limit_lock = threading.Lock()


class Dialect(NamedTuple):
    delimiter: str
    quote: str | None
    escape: str | None
    skip_spaces: bool = False


class Split(NamedTuple):
    cells: list[list[str]]
    """Each row's cells. A row in `misquoted` has none."""
    ends: list[int]
    """For each row, the number of lines up to its end."""
    misquoted: set[int]


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, end lines at CR and LF only."""
    return io.StringIO(text, newline="").readlines()


def is_blank(cells: list[str]) -> bool:
    return not any(cells) or (len(cells) == 1 and cells[0].isspace())


def split_rows(lines: list[str], dialect: Dialect, size: int) -> Split:
    """Give the whole rows in `lines`, which hold `size` characters. A last row whose quote is still open is left."""
    rows = Split([], [], set())
    add_cells, add_end = rows.cells.append, rows.ends.append
    source = (line for line in lines)
    reader = csv.reader(
        source,
        delimiter=dialect.delimiter,
        quotechar=dialect.quote,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape,
        skipinitialspace=dialect.skip_spaces,
        strict=True,
    )
    with _cells_up_to(size) if size > min(_USUAL_LIMIT, csv.field_size_limit()) else nullcontext():
        while True:
            try:
                for cells in reader:
                    add_cells(cells)
                    add_end(reader.line_num)
                return rows
            except csv.Error:
                if source.gi_frame is None:  # type: ignore[attr-defined]  # It ran out of lines.
                    return rows
                rows.misquoted.add(len(rows.cells))
                add_cells([])
                add_end(reader.line_num)


@contextmanager
def _cells_up_to(size: int) -> Iterator[None]:
    """The csv module's limit on a cell belongs to the whole process, so lift it only briefly."""
    with _limit_lock:
        usual = csv.field_size_limit()
        csv.field_size_limit(max(usual, size))
        try:
            yield
        finally:
            csv.field_size_limit(usual)
