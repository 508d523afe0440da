"""Turn rows of cells into documents. No cell is ever shifted or dropped: a row that does not fit is an error."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

from ultra_asgi.document import Document
from ultra_asgi.document.streams import Failed, Rows
from ultra_asgi.errors import HTTPError
from ultra_asgi.formats.reading import bad_row

MAX_COLUMNS = 16_384
MAX_NAME = 1024  # Every document repeats each name, so a long one would multiply a small file.
_MAX_COMPILED_WIDTH = 128


class Table:
    """The columns of one file. `names` has "" for a column that has no name, and so must stay empty."""

    def __init__(self, names: Sequence[str], row: int, padded_width: int, pad: bool) -> None:
        if len(names) > MAX_COLUMNS:
            raise HTTPError(413, f"CSV row {row} has more than {MAX_COLUMNS:,} columns")
        for name, count in Counter(names).items():
            if len(name) > MAX_NAME:
                raise HTTPError(413, f"CSV row {row} has a column name of more than {MAX_NAME:,} characters")
            if name and count > 1:
                raise HTTPError(400, f'CSV row {row} names two columns "{name[:100]}"; rename one, or set `columns`')
        self._names = names
        self._named = [(name, place) for place, name in enumerate(names) if name]
        self._unnamed = [place for place, name in enumerate(names) if not name]
        self._narrowest = 1 if pad else self._named[-1][1] + 1
        self._widest = max(len(names), padded_width)
        is_plain = not self._unnamed and 1 < len(names) <= _MAX_COMPILED_WIDTH
        self._build = _builder(len(names)) if is_plain else None

    def regular(self, rows: list[list[str]], first_row: int) -> Rows | None:
        """Give the documents of `rows` quickly, or `None` where some row needs a closer look."""
        try:
            documents = self._build(rows, *self._names) if self._build else []
        except ValueError:
            return None
        return Rows(documents, range(first_row, first_row + len(rows))) if len(documents) == len(rows) else None

    def document(self, cells: list[str], row: int) -> Document | Failed:
        count, width = len(cells), len(self._names)
        if not self._narrowest <= count <= self._widest or any(cells[width:]):
            hint = "; a cell that holds the delimiter needs quotes" if count > width else ""
            cause = f"has {count} cell{'s' * (count > 1)}, but the table has {width} column{'s' * (width > 1)}{hint}"
            return bad_row(row, f"CSV row {row} {cause}", cells)
        for place in self._unnamed[: bisect_left(self._unnamed, count)]:
            if cells[place].strip():
                return bad_row(row, f"CSV row {row} has a value in column {place + 1}, which has no name", cells)
        return {name: cells[place] if place < count else "" for name, place in self._named}


@lru_cache(maxsize=_MAX_COMPILED_WIDTH)
def _builder(width: int) -> Callable[..., list[Document]]:
    """A dict display is far faster than `dict(zip())`, and unpacking a row checks its width for free."""
    cells = [f"cell_{place}" for place in range(width)]
    names = [f"name_{place}" for place in range(width)]
    display = ", ".join(map("{}: {}".format, names, cells))
    source = f"lambda rows, {', '.join(names)}: [{{{display}}} for {', '.join(cells)} in rows if {' or '.join(cells)}]"
    builder: Callable[..., list[Document]] = eval(source, {})
    return builder
