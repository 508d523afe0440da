"""Send a stream to a server, so that its file appears whole or not at all."""

import threading
from contextlib import suppress

from ultra_asgi.connectors.files.server import BLOCK, Upload
from ultra_asgi.errors import CallError


class RemoteDraft:
    """Its methods run in threads. A cancelled run discards it while another thread may still be writing."""

    def __init__(self, upload: Upload) -> None:
        self.size = 0
        self.is_discarded = False
        """Set it at once when the run ends, so that a thread that is still sending does not go on to publish."""
        self._upload = upload
        self._pending = bytearray()
        self._lock = threading.Lock()

    def write(self, data: bytearray) -> None:
        with self._lock:
            self._pending += data
            self.size += len(data)
            while len(self._pending) > BLOCK and not self.is_discarded:
                self._upload.write(bytes(self._pending[:BLOCK]), False)
                del self._pending[:BLOCK]

    def publish(self, last_block: bytearray, if_exists: str) -> bool:
        """Say whether the target took the bytes."""
        self.write(last_block)
        with self._lock:
            if not self.is_discarded:
                self._upload.write(bytes(self._pending), True)
            return not self.is_discarded and self._upload.publish(if_exists == "overwrite")

    def discard(self) -> None:
        with self._lock, suppress(CallError, FileNotFoundError):  # The failure that led here is the one to report.
            self._upload.discard()
