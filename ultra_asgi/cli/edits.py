"""Notice that files have been edited."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ultra_asgi.definition.files import SUFFIXES

Stamps = dict[Path, tuple[int, int, int]]
"""Each file's time of change, size and inode. One that does not exist is absent."""


def stamps(files: Iterable[Path], folders: Iterable[Path] = ()) -> Stamps:
    """Stamp `files`, and whatever in `folders` a pipeline could be made of."""
    others = [each for folder in folders for each in folder.glob("*") if each.suffix in (*SUFFIXES, ".py", ".sql")]
    found = {}
    for file in (*files, *others):
        with suppress(OSError):
            status = os.stat(file)
            found[file] = (status.st_mtime_ns, status.st_size, status.st_ino)
    return found
