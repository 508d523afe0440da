"""What every reader shares. A reader's results never depend on how its bytes were cut into chunks."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from ultra_asgi.document import Document
from ultra_asgi.document.streams import Failed, Rows
from ultra_asgi.errors import HTTPError

MAX_ORIGINAL = 4096
_LONGEST_BATCH = 64  # Short rows that are padded can be far larger than their text.

Batch = list[Document] | Failed
"""Documents, or one bad item. An error after which reading cannot go on is raised instead."""


class Reader(Protocol):
    def feed(self, data: bytes, ended: bool = False) -> Iterator[Batch]: ...


def bad_row(row: int, message: str, original: Document = None) -> Failed:
    return Failed(HTTPError(400, message), original, {"row": row})


def in_batches(items: Iterable[tuple[int, Document | Failed]]) -> Iterator[Batch]:
    """Group numbered items. What came before an error is given before it is raised."""
    documents: list[Document] = []
    numbers: list[int] = []
    try:
        for number, item in items:
            is_bad = isinstance(item, Failed)
            if documents and (is_bad or len(documents) == _LONGEST_BATCH):
                yield Rows(documents, numbers)
                documents, numbers = [], []
            if is_bad:
                yield item
            else:
                documents.append(item)
                numbers.append(number)
    except HTTPError:
        if documents:
            yield Rows(documents, numbers)
        raise
    if documents:
        yield Rows(documents, numbers)


def worth_retrying(unfinished: int, added: int) -> bool:
    """Whether to scan an unfinished item again. A long one waits until it has grown, which keeps the time linear."""
    return added > 0 and (unfinished < 1024 or added * 4 >= unfinished)


def too_large(what: str, limit: int, setting: str, hint: str = "") -> HTTPError:
    return HTTPError(413, f"{what} is over the limit of {limit:,} (`{setting}`){hint}")
