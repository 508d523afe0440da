"""Throwaway MariaDB and PgBouncer servers on loopback, and a proxy whose connections can be made to stop answering."""

import asyncio
import os
import shutil
import subprocess
import tempfile
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from tests.steps.postgres import PASSWORD
from tests.support import free_port, missing, running

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def _program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or missing(f"install {name} to run this test")


def _on_port(url, port):
    return url.replace(f":{urlsplit(url).port}/", f":{port}/")


@contextmanager
def mariadb():
    """Give the URL of a new, empty database, on a server whose own zone is not UTC."""
    server, port = _program("mariadbd"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data").mkdir()
        Path(folder, "start.sql").write_text("CREATE DATABASE shop CHARACTER SET utf8mb4;")
        options = f"""--no-defaults --datadir={folder}/data --socket={folder}/socket --port={port} --skip-grant-tables
            --bind-address=127.0.0.1 --init-file={folder}/start.sql --default-time-zone=+03:00 --innodb-log-file-size=8M
            --innodb-flush-log-at-trx-commit=0 {"--user=root" if os.geteuid() == 0 else ""}"""
        with running([server, *options.split()], port, **QUIET):
            yield f"mariadb+pymysql://shop@127.0.0.1:{port}/shop"


@contextmanager
def pgbouncer(url):
    """Give the URL of a pooler in transaction mode, which hands each transaction to another server process."""
    program, port = _program("pgbouncer"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text(f'"shop" "{PASSWORD}"')
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={urlsplit(url).port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\npool_mode = transaction\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.
        with running([program, "pgbouncer.ini"], port, cwd=folder, **user, **QUIET):
            yield _on_port(url, port)


class Proxy:
    def __init__(self):
        self.url = ""
        self.generation = 0
        self.freezes_after = None
        """Bytes that, once a client has sent them, get no answer."""
        self.cuts_after = None
        """Bytes that, once a client has sent them, end its connection before the answer."""

    def freeze(self):
        """Have the connections that are open pass nothing on. New ones work."""
        self.generation += 1


@asynccontextmanager
async def proxied(url):
    proxy, writers, tasks = Proxy(), [], []

    async def pump(reader, writer, back, generation):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                if generation == proxy.generation:
                    writer.write(data)
                if proxy.freezes_after and proxy.freezes_after in data:
                    proxy.freeze()
                if proxy.cuts_after and proxy.cuts_after in data:
                    back.close()
        writer.close()

    async def serve(from_client, to_client):
        tasks.append(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        writers.extend((to_client, to_server))
        upward = pump(from_client, to_server, to_client, proxy.generation)
        await asyncio.gather(upward, pump(from_server, to_client, to_server, proxy.generation))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    proxy.url = _on_port(url, server.sockets[0].getsockname()[1])
    try:
        yield proxy
    finally:
        server.close()
        for writer in writers:
            writer.close()
        await asyncio.gather(*tasks)
