"""Make documents of a driver's records, and set many of them aside."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from ultra_asgi._runtime.spool import Spool

Row = dict[str, Any]
MakeRows = Callable[[Sequence[Any]], list[Row]]

BATCH_ROWS = 1000
BATCH_BYTES = 1 << 20
MAX_SPOOL = 1 << 30


@lru_cache(maxsize=1024)
def row_maker(names: tuple[str, ...]) -> MakeRows:
    """Give the function that makes rows with these columns. It is generated, as `dict(zip())` takes thrice as long."""
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f'the result has two columns named "{twice}"; rename one with AS')
    namespace = {f"name{index}": name for index, name in enumerate(names)}
    members = ", ".join(f"{symbol}: record[{index}]" for index, symbol in enumerate(namespace))
    make: MakeRows = eval(f"lambda records: [{{{members}}} for record in records]", namespace)
    return make


class SpooledRows:
    """Documents that wait on disk, and come back in batches of a bounded size.

    So a slow reader holds no connection or lock, and the steps that follow can write to the same database.
    """

    def __init__(self, convert: Callable[[list[Row]], object] | None = None) -> None:
        self.count = 0
        self.wanted = 4
        """How many rows to fetch next. It follows their size, so that a fetch of large rows stays small."""
        self._convert = convert
        self._spool = Spool()
        self._pieces: list[int | list[Any]] = []

    def add(self, rows: list[Any]) -> None:
        if self._convert:
            self._convert(rows)
        data = pickle.dumps(rows)
        if self._spool.size + len(data) > MAX_SPOOL:
            raise ValueError(f"the rows take more than {MAX_SPOOL >> 20} MiB; work in pages")
        self._spool.put(data)
        self._pieces.append(len(data))
        self.count += len(rows)
        self.wanted = max(1, min(self.wanted * 4, BATCH_BYTES * len(rows) // len(data)))

    def keep(self, documents: list[Any]) -> None:
        """Add documents that stay in memory."""
        self._pieces.append(documents)
        self.count += len(documents)

    def __iter__(self) -> Iterator[list[Any]]:
        batch: list[Any] = []
        size = 0
        for piece in self._pieces:
            if isinstance(piece, list):
                yield from filter(None, (batch, piece))
                batch, size = [], 0
                continue
            batch += pickle.loads(self._spool.take(piece))
            size += piece
            if size >= BATCH_BYTES or len(batch) >= BATCH_ROWS:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch
