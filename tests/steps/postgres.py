"""A throwaway PostgreSQL server on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import free_port, missing, running, wait_until

PASSWORD = "p@ss/word"
QUOTED_PASSWORD = "p%40ss%2Fword"


def _programs():
    """Debian keeps the server's programs off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else missing("install postgresql to run this test")


@contextmanager
def postgres():
    """Give the URL of a new, empty database."""
    programs, port = _programs(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        Path(folder, "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            options["user"] = "nobody"
            for path in (folder, Path(folder, "password")):
                shutil.chown(path, "nobody")
        initdb = "-D data -U shop -A scram-sha-256 --pwfile password -E UTF8 --locale C --no-sync"
        subprocess.run([programs / "initdb", *initdb.split()], check=True, **options)
        address = ["-h", "127.0.0.1", "-p", str(port)]
        with running([programs / "postgres", "-D", "data", "-k", "", "-F", *address], port, **options) as server:
            wait_until(lambda: subprocess.run([programs / "pg_isready", "-q", *address]).returncode == 0)
            try:
                yield f"postgresql://shop:{QUOTED_PASSWORD}@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)  # On SIGTERM it would wait for its clients.
