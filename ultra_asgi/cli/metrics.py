"""Metrics for the commands that keep running."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

MetricsPort = Annotated[
    str | None, typer.Option(metavar="[HOST:]PORT", help="Serve /metrics there, on loopback unless told.")
]


@contextmanager
def shared_by_children() -> Iterator[None]:
    """Give the processes that start in the block a folder in which to add up their metrics."""
    from ultra_asgi.observe.exposition import FOLDER_VARIABLE

    with TemporaryDirectory(prefix="ultra-metrics-", ignore_cleanup_errors=True) as folder:
        os.environ.setdefault(FOLDER_VARIABLE, folder)
        yield


def serve_metrics(address: str | None, listens: bool = True) -> None:
    """Begin to count, if there is an `address`. A process that does not listen leaves that to its parent."""
    if address is None:
        return
    from prometheus_client import start_http_server

    from ultra_asgi.serving.metrics import Metrics

    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise typer.BadParameter("expected a port, such as 9100 or 0.0.0.0:9100", param_hint="--metrics-port")
    metrics = Metrics()
    if listens:
        start_http_server(int(port), host.strip("[]") or "127.0.0.1", metrics.registry)
