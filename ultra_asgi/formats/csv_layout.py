"""Cut CSV text into rows of cells, and find a file's delimiter and header in its first lines.

A plain file shows both in two lines, so that its rows flow at once. Any other is judged on `SAMPLE_LINES` lines.
"""

import csv
import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from ultra_asgi.errors import HTTPError

MAX_COLUMNS = 16_384
DELIMITERS = ",;\t|"
SAMPLE_LINES = 32
MAX_TITLE_ROWS = 10

_NUMBER = re.compile(r"\s*[-+]?\d[\d.,:/-]*\s*")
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


class Layout(NamedTuple):
    dialect: Dialect
    first: int = 0
    """How many rows come before the header or, where there is none, before the first row of data."""
    padded_width: int = 0
    """The width of the data rows, where all of them end in more delimiters than the header does."""


class _Trial(NamedTuple):
    layout: Layout
    score: tuple[float, int, int]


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


def plain_layout(lines: list[str], dialects: list[Dialect]) -> Layout | None:
    """Give the layout where the first of two `lines` has only one kind of delimiter, and the second matches it."""
    used = [dialect for dialect in dialects if dialect.delimiter in lines[0]]
    if len(used) == 1:
        dialect, rows = _split(lines, used[0], 0)
        cells = rows.cells
        if len(cells) == 2 and len(cells[0]) == len(cells[1]) and _extent(cells[0]) > 1 and not is_blank(cells[1]):
            return Layout(dialect)
    return None


def sampled_layout(lines: list[str], dialects: list[Dialect], titled: bool) -> Layout:
    """Give the layout under which most of `lines` are as wide as the header. `titled` allows a title above it."""
    trials = [trial for dialect in dialects if (trial := _try(lines, dialect, titled))]
    trials.sort(key=lambda trial: trial.score, reverse=True)
    if len(trials) > 1 and trials[0].score == trials[1].score:
        one, other = (trial.layout.dialect.delimiter for trial in trials[:2])
        row = trials[0].layout.first + 1
        raise HTTPError(400, f"CSV row {row}: the delimiter could be {one!r} or {other!r}; set `delimiter`")
    if trials:
        return trials[0].layout
    filled = _filled(_split(lines, dialects[0])[1])
    return Layout(dialects[0], filled[0] if filled else 0)


def _split(lines: list[str], dialect: Dialect, header_line: int | None = None) -> tuple[Dialect, Split]:
    """Where the header has a space after each delimiter, those spaces belong to the file's style, not to its cells."""
    if header_line is not None and dialect.delimiter != " ":
        line = lines[header_line].rstrip().rstrip(dialect.delimiter)
        outside = "".join(line.split(dialect.quote)[::2]) if dialect.quote else line
        if 0 < outside.count(dialect.delimiter) == outside.count(dialect.delimiter + " "):
            dialect = dialect._replace(skip_spaces=True)
    return dialect, split_rows(lines, dialect, sum(map(len, lines)))


def _try(lines: list[str], dialect: Dialect, titled: bool) -> _Trial | None:
    rows = _split(lines, dialect)[1]
    if not (filled := _filled(rows)):
        return None
    first = _header_row(rows, filled) if titled else filled[0]
    dialect, rows = _split(lines, dialect, rows.ends[first - 1] if first else 0)
    if first >= len(rows.cells) or _extent(header := rows.cells[first]) < 2:
        return None
    data = [rows.cells[index] for index in _filled(rows) if index > first]
    widths = {len(cells) if _extent(cells) <= len(header) else 0 for cells in data}
    padded = widths.pop() if len(widths) == 1 else 0
    fitting = sum(_extent(header) <= len(cells) <= max(len(header), padded) for cells in data)
    return _Trial(Layout(dialect, first, padded), (fitting / len(data) if data else 0, -first, len(header)))


def _header_row(rows: Split, filled: list[int]) -> int:
    """Give the first row that holds anything, unless it begins a title above a wider table."""
    cells, header = rows.cells, filled[0]
    if header in rows.misquoted or (_extent(cells[header]) > 1 and header + 1 in filled):
        return header
    for count, index in enumerate(filled[1 : MAX_TITLE_ROWS + 1], 1):
        above = [cells[each] for each in filled[:count]]
        below = cells[filled[count + 1]] if count + 1 < len(filled) else None
        if _is_title(above, cells[index], below, apart=index - 1 not in filled):
            header = index
    return header


def _is_title(above: list[list[str]], names: list[str], below: list[str] | None, apart: bool) -> bool:
    widest = max(map(_extent, above))
    if widest > 2 or _extent(names) <= widest or _NUMBER.fullmatch(names[0]):
        return False
    if apart or all(len(row) == len(names) for row in above):  # A spreadsheet pads a title to the table's width.
        return below is None or len(below) >= _extent(names)
    if widest > 1 or below is None or len(below) != len(names):
        return False
    # Nothing sets it apart, so this may be one column of values such as "Smith, Ann".
    has_numbers = any(map(_NUMBER.fullmatch, below))
    is_phrase = " " in above[0][0].strip() and not names[1].startswith(" ")
    return len(above) <= 3 and (is_phrase or has_numbers or len(names) > 2)


def _filled(rows: Split) -> list[int]:
    return [index for index, cells in enumerate(rows.cells) if index in rows.misquoted or not is_blank(cells)]


def _extent(cells: list[str]) -> int:
    """Count the cells up to the last that holds anything."""
    return next((place for place in range(min(len(cells), MAX_COLUMNS), 0, -1) if cells[place - 1].strip()), 0)
