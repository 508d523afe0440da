"""What a stream of documents carries besides them, and what takes one in."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ultra_asgi.document import Document


class Failed(NamedTuple):
    """One document of a stream that could not be made. The stream goes on if the step's error route says `continue`."""

    error: Exception
    original: Document = None
    details: Mapping[str, Any] | None = None
    """More fields for the error route's document, such as `{"row": 7}`."""


class Rows(list[Document]):
    """A batch that knows each document's row in its file, so that a later step's failure can name the row."""

    __slots__ = ("numbers",)

    def __init__(self, documents: Iterable[Document], numbers: Sequence[int]) -> None:
        super().__init__(documents)
        self.numbers = numbers


class Gatherer:
    """Takes in one whole stream. The methods run on the event loop, and none is called after `finish`.

    Each gives the outputs that are ready: documents, or chunks of bytes where the action gives `binary`.
    """

    done = False
    """Set it once no more input is wanted: the stream stops early, unless other steps need it."""
    wanted = 1
    """Where the action `stops`: how many more documents it is sure to take."""

    def add(self, documents: list[Document], source: str) -> Iterable[Any]:
        """Take the next documents, which came from the step named `source`. The list is the gatherer's to keep."""
        raise NotImplementedError

    def end(self, source: str) -> Iterable[Any]:
        """Hear that `source` has no more. Called only where the action is `keyed`."""
        return ()

    def finish(self) -> Iterable[Any]:
        """Give the rest. A generator is read a little at a time."""
        return ()
