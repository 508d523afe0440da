"""Read a statement's result, in the transaction's thread."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from ultra_asgi.connectors.sql.values import Convert

Row = dict[str, Any]

BATCH = 1000
MAX_SPOOL = 1 << 30
_SPOOL_IN_MEMORY = 1 << 20


def row_maker(result: Any, converters: Mapping[str, Convert]) -> Callable[[Sequence[Any]], list[Row]]:
    names = tuple(result.keys())
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f'the result has two columns named "{twice}"; rename one with AS')
    typed = [(name, convert) for name, convert in converters.items() if name in names]

    def make(records: Sequence[Any]) -> list[Row]:
        rows = [dict(zip(names, record)) for record in records]  # noqa: B905
        for name, convert in typed:
            for row in rows:
                row[name] = convert(row[name])
        return rows

    return make


def spool_rows(result: Any, converters: Mapping[str, Convert], check: Callable[[], None]) -> Iterator[list[Row]]:
    """Set the rows aside before any is given out.

    So a slow reader holds no connection or lock, and the steps that follow can write to the same database.
    """
    make = row_maker(result, converters)
    spool = SpooledTemporaryFile(_SPOOL_IN_MEMORY)  # noqa: SIM115  # `_replay` closes it.
    try:
        for records in result.partitions(BATCH):
            check()
            pickle.dump(make(records), spool)
            if spool.tell() > MAX_SPOOL:
                raise ValueError(f"the rows take more than {MAX_SPOOL >> 20} MiB; select them in pages")
    except BaseException:
        spool.close()
        raise
    return _replay(spool)


def _replay(spool: IO[bytes]) -> Iterator[list[Row]]:
    with spool:
        end = spool.tell()
        spool.seek(0)
        while spool.tell() < end:
            yield pickle.load(spool)
