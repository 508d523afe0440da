"""Files on this machine's disks. Everything here blocks."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ultra_asgi.connectors.files.server import Entry

_BLOCK = 1 << 18


def local_blocks(path: Path) -> bytes | Iterator[bytes]:
    with path.open("rb") as file:  # Opened now, so that the caller is the one that fails.
        return file.read() if os.fstat(file.fileno()).st_size <= _BLOCK else _blocks(path)


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _BLOCK), b"")


def local_entries(folder: Path) -> Iterator[Entry]:
    """List a folder's files and folders by name, without links."""
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda each: each.name)
    for each in entries:
        if each.is_dir(follow_symlinks=False):
            yield Entry(each.name, True)
        elif each.is_file(follow_symlinks=False):
            try:
                status = each.stat()
            except FileNotFoundError:
                continue
            yield Entry(each.name, False, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))


class LocalDraft:
    """A hidden file beside the target, which takes the target's name only when it is whole."""

    def __init__(self, target: Path) -> None:
        self.target = target
        self.size = 0
        self._path = target.with_name(f".{os.urandom(8).hex()}.part")
        self._file: BinaryIO | None = None
        self._is_discarded = False

    def write(self, block: bytearray) -> BinaryIO:
        if self._file is None:
            self.target.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("xb+")
            with suppress(FileNotFoundError):
                shutil.copymode(self.target, self._path)
        if self._is_discarded:  # The run was cancelled while this thread opened the file.
            self.discard()
        self.size += self._file.write(block)
        return self._file

    def publish(self, last_block: bytearray, if_exists: str) -> bool:
        """Say whether the target took the bytes."""
        file = self.write(last_block)
        file.flush()
        if if_exists == "append":
            _append(self._path, self.target)
            return True
        os.fsync(file.fileno())
        file.close()
        if if_exists == "overwrite":
            os.replace(self._path, self.target)
            return True
        try:
            os.link(self._path, self.target)  # Unlike a check and a rename, this cannot lose a race.
        except FileExistsError:
            return False
        return True

    def discard(self) -> None:
        self._is_discarded = True
        if self._file is not None:
            with suppress(OSError):  # What could not be flushed is not wanted.
                self._file.close()
            self._path.unlink(missing_ok=True)


def _append(draft: Path, target: Path) -> None:
    import fcntl  # Only on POSIX, and only this needs it.

    with draft.open("rb") as source, target.open("ab", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        size = file.seek(0, os.SEEK_END)
        try:
            with open(file.fileno(), "ab", closefd=False) as buffered:
                shutil.copyfileobj(source, buffered)
            os.fsync(file.fileno())
        except OSError:
            file.truncate(size)
            raise
