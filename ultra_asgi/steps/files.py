"""The kinds that read and write files: `file_reader` and `file_writer`."""

import errno
import mimetypes
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import aclosing, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path, PurePath
from typing import Annotated, Any, BinaryIO, Literal

from msgspec import Meta

from ultra_asgi._runtime.threads import in_thread
from ultra_asgi.document import Binary, Document
from ultra_asgi.errors import HTTPError
from ultra_asgi.expressions import Expression, quote, to_text, type_name
from ultra_asgi.expressions.text import FilePath
from ultra_asgi.settings.variables import CAPITAL_VARIABLE, expand_variables
from ultra_asgi.steps.contract import Action, Setup, Step, step

_BLOCK = 1 << 18
_WRITE_BLOCK = 1 << 20
# Python's own table, so that a type does not depend on the machine.
_TYPES = mimetypes.MimeTypes().types_map[True] | dict.fromkeys((".ndjson", ".jsonl"), "application/x-ndjson")
_MISPLACED_VALUE = re.compile(r"[/{]\$|\$\{")
_OF_THE_APP = re.compile(
    r"(?:^|/)\.|\.(?:py[cdiw]?|pth|so|ya?ml|slp|toml|ini|env|sql|pem|key|(?:db|sqlite3?)(?:-\w+)?)\Z", re.IGNORECASE
)
_BAD_NAME = (errno.ENAMETOOLONG, errno.EISDIR, errno.ENOTDIR, errno.EEXIST)

PathSetting = Annotated[FilePath, Meta(description="A path from `root`, or an expression that gives one.")]
Root = Annotated[str | None, Meta(description="The folder that no path may leave. By default the pipeline's.")]

files_read: ContextVar[list[Path] | None] = ContextVar("files_read", default=None)
"""Where a list is set, it gets each file that a reader looks for. A path may come from a document."""


def type_of(name: str) -> str:
    return _TYPES.get(os.path.splitext(name)[1].lower(), "application/octet-stream")


class _ConfinedPath:
    """Where a step may read or write: a path, as written or computed, that cannot leave its root folder."""

    def __init__(self, setup: Setup, path: FilePath, root: str | None) -> None:
        self._root = Path(os.path.realpath(setup.folder / expand_variables(root or ".", setup.secrets)))
        self._path = _with_variables(path, setup)
        self.is_from_data = self._path.reads != frozenset()
        self._guards_app = root is None and self.is_from_data
        """The pipeline's folder also holds its code, secrets and databases, which no client may choose."""
        self.known: Path | None = None
        """The file, where the params at load decide it."""
        if not self.is_from_data and self._path.is_deterministic:
            try:
                self.known = self.confine(self.name({}, setup.params))
            except HTTPError as error:
                if not self._path.params:
                    setup.mistake(f"{error}; set `root` to a folder that holds it", "path")

    def name(self, document: Document, params: Mapping[str, Any]) -> str:
        name = self._path.evaluate(document, params)
        if not isinstance(name, str | int) or isinstance(name, bool):
            raise HTTPError(400, f"a file's path must be text, not {type_name(name)}")
        return to_text(name)

    def confine(self, name: str) -> Path:
        """Follow links, and refuse a file that lies outside the root."""
        # `..` could leave the folder that the author put before a value, and still be inside the root.
        climbs = not self._path.is_constant and ".." in PurePath(name).parts
        if not name or "\0" in name or len(name) > 4096 or name.endswith("/"):
            raise HTTPError(400, f'"{name[:100]}" is not the path of a file')
        path = Path(os.path.realpath(self._root / name))
        if climbs or path == self._root or not path.is_relative_to(self._root):
            raise HTTPError(403, f'the path "{name[:100]}" leads outside its folder')
        if self._guards_app and _OF_THE_APP.search(self.relative(path)):
            raise HTTPError(403, f'"{name[:100]}" may be one of the app\'s own files; the step needs a `root` for it')
        return path

    def relative(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()


def _with_variables(path: FilePath, setup: Setup) -> Expression:
    if not path.is_plain:
        return path
    if not path.source or _MISPLACED_VALUE.search(CAPITAL_VARIABLE.sub("_", path.source)):
        setup.mistake("expected a path; to put a value in one, write an expression: \"'out/' + $name\"", "path")
        return Expression(quote("_"))
    return Expression(quote(expand_variables(path.source, setup.secrets)))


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

    path: PathSetting
    root: Root = None

    def build(self, setup: Setup) -> Action:
        place = _ConfinedPath(setup, self.path, self.root)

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


def _body(place: _ConfinedPath, name: str) -> bytes | Iterator[bytes]:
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

    path: PathSetting
    root: Root = None
    if_exists: Annotated[
        Literal["overwrite", "append", "skip", "fail"], Meta(description="What to do where the file is there already.")
    ] = "overwrite"
    write_empty: Annotated[bool, Meta(description="Whether a stream without bytes makes a file.")] = True

    def build(self, setup: Setup) -> Action:
        place = _ConfinedPath(setup, self.path, self.root)
        write = partial(self._write, place)
        return Action(
            write, mode="async", second="params", takes="binary", mutates=False, shares="nothing", means="reply"
        )

    async def _write(self, place: _ConfinedPath, binary: Binary, params: Mapping[str, Any]) -> Document:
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
