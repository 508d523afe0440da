"""Deadlines for a WSGI server's blocking reads and writes.

gunicorn lends its socket, but waits for ever on it. A socket's own timeout starts again with each byte, so a client
that trickles never meets it. Instead, one thread shuts down the sockets whose deadline has passed, which ends the call
that waits. A request pays for an entry in a dict. `tests/serving/test_load.py` has the trials.
"""

import os
import socket
import threading
import time
from contextlib import suppress

LOOK_SECONDS = 0.1

_deadlines: dict[socket.socket, tuple[float, int]] = {}
_started = threading.Lock()


def limit(connection: socket.socket, deadline: float, how: int) -> None:
    """Call `shutdown(how)` on `connection` at `deadline`, unless `lift` comes first."""
    _deadlines[connection] = deadline, how
    if not _started.locked() and _started.acquire(blocking=False):
        threading.Thread(target=_watch, name="ultra-deadlines", daemon=True).start()


def lift(connection: socket.socket) -> bool:
    """Say whether that was in time."""
    return _deadlines.pop(connection, None) is not None


def _watch() -> None:
    while True:
        time.sleep(LOOK_SECONDS)
        for connection, (deadline, how) in _deadlines.copy().items():
            if time.monotonic() > deadline and lift(connection):
                # Through a copy, since a TLS socket's own `shutdown` would send the answer that follows in the clear.
                with suppress(OSError), socket.fromfd(connection.fileno(), connection.family, connection.type) as copy:
                    copy.shutdown(how)


def _forget() -> None:
    global _started
    _deadlines.clear()
    _started = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
