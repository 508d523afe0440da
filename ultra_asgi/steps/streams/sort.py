"""Sort a stream in short pieces of work, so that other requests are served meanwhile."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from struct import Struct
from typing import Annotated, ClassVar, Literal, NamedTuple

from msgspec import Meta

from ultra_asgi.document import Document
from ultra_asgi.expressions import Expression
from ultra_asgi.steps.contract import Action, Gatherer, Setup, Step, step
from ultra_asgi.steps.streams.keys import (
    MAX_DOCUMENTS,
    Evaluate,
    MaxDocuments,
    NullSafe,
    Params,
    check_held,
    each_key,
    gathering,
)
from ultra_asgi.steps.streams.ordering import INVERTED, NULL, encode

Order = Literal["ascending", "descending", "asc", "desc"]
Nulls = Literal["first", "last"]

_RUN = 16384
_SAMPLE_EVERY = 64
_POSITION = Struct(">Q")


class _Column(NamedTuple):
    evaluate: Evaluate
    is_descending: bool
    null: bytes


@step("sort")
class Sort(Step):
    """End a stream, and give its documents again in order. Equal ones keep their order.

    ```yaml
    best_first:
      kind: sort
      by: [$score, $name]
      order: [descending, ascending]
    ```
    """

    aliases: ClassVar = {"key": "by", "keys": "by", "reverse": "descending"}

    by: Annotated[Expression, Meta(description="The key, or a list of keys.")]
    order: Annotated[Order | list[Order], Meta(description="The direction, for all keys or for each.")] = "ascending"
    descending: Annotated[bool, Meta(description="Short for `order: descending`.")] = False
    nulls: Annotated[Nulls | list[Nulls], Meta(description="Where null goes, for all keys or for each.")] = "last"
    null_safe: NullSafe = False
    max_documents: MaxDocuments = MAX_DOCUMENTS

    def build(self, setup: Setup) -> Action:
        keys = each_key(self.by, self.null_safe)
        if not keys or any(isinstance(key.source, dict) for key in keys):
            setup.mistake("expected expressions, such as [$score, $name]; their directions go in `order`", "by")
        if self.descending and self.order != "ascending":
            setup.mistake("give the direction once, in `order`", "descending")
        given = ("descending" if self.descending else self.order, self.nulls)
        orders, nulls = ([each] * len(keys) if isinstance(each, str) else each for each in given)
        for name, choices in (("order", orders), ("nulls", nulls)):
            if len(choices) != len(keys):
                setup.mistake(f"expected one word, or a list of {len(keys)}: one for each key in `by`", name)
        columns = [
            _Column(key.evaluate, order.startswith("desc"), b"\x00" if place == "first" else b"\xff")
            for key, order, place in zip(keys, orders, nulls, strict=False)
        ]
        return gathering(partial(_Sorter, columns, self.max_documents), "after", means="input")


class _Sorter(Gatherer):
    """An entry is a document's encoded keys and then its position, which settles every tie."""

    def __init__(self, columns: list[_Column], limit: int, params: Params) -> None:
        self._columns = columns
        self._limit = limit
        self._params = params
        self._documents: list[Document] = []
        self._runs: list[list[bytes]] = []
        self._unsorted: list[bytes] = []

    def add(self, documents: list[Document], source: str) -> Iterable[Document]:
        start = len(self._documents)
        check_held(end := start + len(documents), self._limit)
        keys = [self._encoded(column, documents) for column in self._columns]
        self._unsorted += map(b"".join, zip(*keys, map(_POSITION.pack, range(start, end)), strict=True))
        self._documents += documents
        if len(self._unsorted) >= _RUN:
            self._runs.append(sorted(self._unsorted))
            self._unsorted = []
        return ()

    def _encoded(self, column: _Column, documents: list[Document]) -> list[bytes]:
        evaluate, is_descending, null = column
        keys = [encode(evaluate(document, self._params)) for document in documents]
        if is_descending:
            return [null if key is NULL else key.translate(INVERTED) for key in keys]
        return [null if key is NULL else key for key in keys]

    def finish(self) -> Iterator[Document]:
        documents, position_in = self._documents, _POSITION.unpack_from
        for block in _merged_blocks([*self._runs, sorted(self._unsorted)]):
            yield from [documents[position_in(entry, -_POSITION.size)[0]] for entry in block]


def _merged_blocks(runs: list[list[bytes]]) -> Iterator[list[bytes]]:
    """Merge sorted runs a block at a time. `heapq.merge` would take each entry through Python."""
    samples = sorted(entry for run in runs for entry in run[::_SAMPLE_EVERY])
    stride = _RUN // _SAMPLE_EVERY
    for bound in samples[stride::stride]:
        block = []
        for run in runs:
            end = bisect_right(run, bound)
            block += run[:end]
            del run[:end]
        yield sorted(block)
    yield sorted(chain.from_iterable(runs))
