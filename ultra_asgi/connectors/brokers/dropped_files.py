"""Which of the files that other programs drop into a folder are whole, and fit to be messages."""

import os
import signal
import sys

MAX_FILE = 256 << 20
UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".swp", "~")


def message_files(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [each.name for each in entries if _is_final(each.name) and each.is_file(follow_symlinks=False)]
    except FileNotFoundError:
        return []


def _is_final(name: str) -> bool:
    return not (name.startswith((".", "~$")) or name.lower().endswith(UNFINISHED))


def why_unusable(path: str) -> str | None:
    try:
        if os.stat(path).st_size > MAX_FILE:
            return f"it is larger than {MAX_FILE >> 20} MiB"
    except FileNotFoundError:  # Another consumer was quicker.
        return None
    return None if os.access(path, os.R_OK) or not os.path.exists(path) else "it cannot be read"


def is_being_written(path: str) -> bool:
    """Whether the system tells that a program has the file open for writing."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with open(path, "rb", buffering=0) as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The default, SIGIO, would end the process.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:  # Only a file's owner may ask, and only on some file systems.
        return isinstance(error, BlockingIOError)
    return False
