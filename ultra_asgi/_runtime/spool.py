"""Bytes that wait for a reader: in memory at first, and then in a temporary file."""

import weakref
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

MEMORY = 1 << 20
PIECE = 1 << 18


class Spool:
    """Use it as a queue, with `take`, or let any number of readers each keep a position of their own, with `read`."""

    def __init__(self) -> None:
        self.size = 0
        """How many bytes have been put, and not taken."""
        self._taken = 0
        self._file: SpooledTemporaryFile[bytes] | None = None

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.take, b"")

    def put(self, data: bytes) -> None:
        if not data:
            return
        if self._file is None:
            self._file = SpooledTemporaryFile(MEMORY)  # noqa: SIM115
            self._close_file = weakref.finalize(self, self._file.close)
        self._file.seek(self._taken + self.size)
        self.size += self._file.write(data)

    def read(self, position: int, size: int = PIECE) -> bytes:
        """Give the bytes from `position` on, or nothing at the end."""
        if self._file is None:
            return b""
        self._file.seek(self._taken + position)
        return self._file.read(size)

    def take(self, size: int = PIECE) -> bytes:
        """Remove the oldest bytes. A spool that has been emptied starts again in memory."""
        data = self.read(0, size)
        self._taken += len(data)
        self.size -= len(data)
        if not self.size:
            self.clear()
        return data

    def clear(self) -> None:
        if self._file is not None:
            self._close_file()
        self.size, self._taken, self._file = 0, 0, None
