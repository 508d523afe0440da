"""Write documents as a JSON array or as JSON lines."""

from collections.abc import Iterable

import msgspec

from ultra_asgi.document import Document
from ultra_asgi.document.streams import Gatherer
from ultra_asgi.redaction import to_json, to_json_each


class JsonLinesWriter(Gatherer):
    def add(self, documents: list[Document], source: str) -> Iterable[bytes]:
        return (to_json_each(documents, b"\n"),)


class JsonArrayWriter(Gatherer):
    def __init__(self, indent: int, write_empty: bool = True) -> None:
        self._if_empty = (b"[]",) if write_empty else ()
        self._indent = indent
        self._before = b"["

    def add(self, documents: list[Document], source: str) -> Iterable[bytes]:
        if not documents:
            return ()
        text = to_json(documents)
        elements = msgspec.json.format(text, indent=self._indent)[1:-2] if self._indent else text[1:-1]
        before, self._before = self._before, b","
        return (before + elements,)

    def finish(self) -> Iterable[bytes]:
        return self._if_empty if self._before == b"[" else (b"\n]\n" if self._indent else b"]",)
