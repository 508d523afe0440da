"""The kinds that read and write files: `file_reader` and `file_writer`."""

import errno
import mimetypes
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import aclosing, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal

from msgspec import Meta

from ultra_asgi._runtime.threads import in_thread
from ultra_asgi.document import Binary, Document
from ultra_asgi.errors import HTTPError
from ultra_asgi.steps.contract import Action, Setup, Step, step
from ultra_asgi.steps.places import Place

_BLOCK = 1 << 18
_WRITE_BLOCK = 1 << 20
# Python's own table, so that a type does not depend on the machine.
_TYPES = mimetypes.MimeTypes().types_map[True] | dict.fromkeys((".ndjson", ".jsonl"), "application/x-ndjson")

FilePath = Annotated[str, Meta(min_length=1, description="A path from `root`, or an expression that gives one.")]
Root = Annotated[str | None, Meta(description="The folder that no path may leave. By default the pipeline's.")]

files_read: ContextVar[list[Path] | None] = ContextVar("files_read", default=None)
"""Where a list is set, it gets each file that a reader looks for. A path may come from a document."""


def type_of(name: str) -> str:
    return _TYPES.get(os.path.splitext(name)[1].lower(), "application/octet-stream")


@step("file_reader")
class FileReader(Step):
    """Give a file as a binary stream. Where nothing leads to it and its path reads no field, it starts the run.

    ```yaml
    prices:
      kind: file_reader
      path: data/prices.csv
    ```
    """

    is_source = True

    path: FilePath
    root: Root = None

    def build(self, setup: Setup) -> Action:
        place = Place(setup, self.path, self.root)

        async def read(document: Document, params: Mapping[str, Any]) -> Binary:
            name = place.name(document, params)
            return Binary({"content-type": type_of(name)}, await in_thread(_body, place, name))

        return Action(
            read,
            mode="async",
            second="params",
            gives="binary",
            writes=False,
            mutates=False,
            shares="nothing",
            means="response",
            source=not place.is_from_data,
            files=(place.known,) if place.known else (),
        )


def _body(place: Place, name: str) -> bytes | Iterator[bytes]:
    path = place.confine(name)
    if (noted := files_read.get()) is not None:
        noted.append(path)
    if not os.path.isfile(path):
        message = f'there is no file "{name[:100]}"'
        raise HTTPError(404, message) if place.is_from_data else FileNotFoundError(message)
    with path.open("rb") as file:  # Opened now, so that this step is the one that fails.
        return file.read() if os.fstat(file.fileno()).st_size <= _BLOCK else _blocks(path)


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _BLOCK), b"")


@step("file_writer")
class FileWriter(Step):
    """Write a binary stream to a file, whole or not at all, and give its `path` and `size`. `$` is the stream's header.

    ```yaml
    save:
      kind: file_writer
      root: uploads
      path: $filename
    ```
    """

    path: FilePath
    root: Root = None
    if_exists: Annotated[
        Literal["overwrite", "append", "skip", "fail"], Meta(description="What to do where the file is there already.")
    ] = "overwrite"
    write_empty: Annotated[bool, Meta(description="Whether a stream without bytes makes a file.")] = True

    def build(self, setup: Setup) -> Action:
        place = Place(setup, self.path, self.root)
        write = partial(self._write, place)
        return Action(
            write, mode="async", second="params", takes="binary", mutates=False, shares="nothing", means="reply"
        )

    async def _write(self, place: Place, binary: Binary, params: Mapping[str, Any]) -> Document:
        name = place.name(binary.header, params)
        draft = _Draft(await in_thread(place.confine, name))
        try:
            block = bytearray()
            async with aclosing(aiter(binary)) as chunks:
                async for chunk in chunks:
                    block += chunk
                    if len(block) >= _WRITE_BLOCK:
                        await in_thread(draft.write, block)
                        block = bytearray()
            is_wanted = bool(self.write_empty or block or draft.size)
            written = is_wanted and await in_thread(draft.publish, block, self.if_exists)
        except OSError as error:
            if place.is_from_data and error.errno in _BAD_NAME:
                raise HTTPError(400, f'"{name[:100]}" cannot be a file: {error.strerror}') from None
            raise
        finally:
            draft.discard()
        if is_wanted and not written and self.if_exists == "fail":
            raise HTTPError(409, f'the file "{name[:100]}" exists already')
        return {"path": place.relative(draft.target), "size": draft.size if written else 0}


_BAD_NAME = (errno.ENAMETOOLONG, errno.EISDIR, errno.ENOTDIR, errno.EEXIST)


class _Draft:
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
