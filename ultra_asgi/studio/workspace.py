"""The pipeline files that the studio was opened on. It writes to no others."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ultra_asgi.definition.files import SUFFIXES, read_file
from ultra_asgi.definition.importers import read_definition
from ultra_asgi.errors import DefinitionError, HTTPError
from ultra_asgi.preview.modules import is_searched

MAX_FOLDERS = 200

_OUTSIDE = "is a link to a file outside the path that the studio was opened on, so it is not saved"

Stamp = tuple[int, ...]


def stamp_of(file: Path) -> Stamp:
    """Give what differs once a file has been edited, replaced or removed. The first number is its size."""
    try:
        found = file.stat()
    except OSError:
        return (0,)
    return found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns


class Workspace:
    """One file, or those in a folder and the folders under it. Each is known by its path from that folder."""

    def __init__(self, path: Path) -> None:
        self._root = path.resolve()
        self._only = None if path.is_dir() else path.name
        self.folder = path.absolute().parent if self._only else self._root
        self._pipelines: set[Path] = set()
        self._examined: dict[Path, Stamp] = {}

    def names(self) -> list[str]:
        if self._only:
            return [self._only]
        files = (file for folder in islice(self._folders(), MAX_FOLDERS) for file in _listed(folder))
        return [file.relative_to(self.folder).as_posix() for file in files if self._is_pipeline(file)]

    def knows(self, name: str) -> bool:
        """Whether a pipeline is listed, or once was."""
        return name == self._only or self.folder / name in self._pipelines

    def file(self, name: str) -> Path:
        if not self.knows(name):
            raise HTTPError(404, f'no pipeline "{name}" is here')
        return self.folder / name

    def refusal(self, file: Path) -> str | None:
        """Say why a file that loads cannot be saved, if it cannot."""
        real = file.resolve()
        if not self._holds(real):
            return f"{file.name} {_OUTSIDE}"
        if not _is_own(file):
            return (
                f"{file.name} is imported from another tool's format, so the studio does not save it; "
                "try a change here and make it in that tool, or turn the file into YAML with `ultra convert`"
            )
        if not (os.access(real, os.W_OK) and real.stat().st_mode & 0o222):
            return f"{file.name} is read-only"
        return None

    def replace(self, file: Path, old: bytes, new: bytes) -> None:
        """Put `new` in the place of `old`, in one step."""
        real = file.resolve()
        if not self._holds(real):
            raise HTTPError(403, f"{file.name} {_OUTSIDE}")
        descriptor, draft = tempfile.mkstemp(prefix=".ultra-", dir=real.parent)
        try:
            with open(descriptor, "wb") as stream:
                stream.write(new)
                stream.flush()
                os.fsync(descriptor)
            with suppress(AttributeError, PermissionError):  # Only some users, on some systems, may give a file away.
                os.chown(draft, real.stat().st_uid, real.stat().st_gid)
            shutil.copymode(real, draft)
            if real.read_bytes() != old:
                raise HTTPError(409, f"{file.name} was changed meanwhile; save again")
            os.replace(draft, real)
        finally:
            Path(draft).unlink(missing_ok=True)

    def _holds(self, real: Path) -> bool:
        return real == self._root if self._only else real.is_relative_to(self._root)

    def _folders(self) -> Iterator[Path]:
        found = [self._root]
        for folder in found:
            yield folder
            found += [each for each in _listed(folder) if is_searched(each)]

    def _is_pipeline(self, file: Path) -> bool:
        """A pipeline stays one, whatever state its editor leaves it in."""
        if file.suffix.lower() not in SUFFIXES or not os.path.isfile(file):
            return False
        if file not in self._pipelines and self._examined.get(file) != (stamp := stamp_of(file)):
            if _holds_steps(file, file.parent == self._root):
                self._pipelines.add(file)
            self._examined[file] = stamp
        return file in self._pipelines


def _listed(folder: Path) -> Sequence[Path]:
    try:
        return sorted(each for each in folder.iterdir() if not each.name.startswith((".", "_")))
    except OSError:
        return ()


def _holds_steps(file: Path, is_at_top: bool) -> bool:
    """A file that cannot be read counts, so that its mistakes show, unless it is likely some other program's."""
    try:
        data = read_definition(file).data
    except DefinitionError:
        with suppress(OSError), file.open("rb") as stream:
            return b"steps" in stream.read(1 << 16) or (is_at_top and file.suffix.lower() != ".json")
        return False
    return isinstance(data, Mapping) and "steps" in data


def _is_own(file: Path) -> bool:
    data = None if file.suffix.lower() == ".slp" else read_file(file).data
    return isinstance(data, Mapping) and "steps" in data
