"""Find the broker for a URL."""

import re
from importlib import import_module
from typing import Any

from ultra_asgi.connectors.brokers.address import Address
from ultra_asgi.connectors.brokers.contract import Keys, Queue
from ultra_asgi.errors import DefinitionError, needs_extra

KEY_STORES = ("sqlite", "nats", "redis")

_NAME = re.compile(r"[^\s\x00-\x1f\x7f*>,?\\./]+(?:[./][^\s\x00-\x1f\x7f*>,?\\./]+)*")


def queue_type(address: Address) -> type[Queue[Any]]:
    return _module(address).QUEUE  # type: ignore[no-any-return]


def keys_type(address: Address) -> type[Keys[Any]]:
    if address.broker not in KEY_STORES:
        raise DefinitionError(
            f"{address.scheme}:// cannot hold keys; set `dedupe_store` to a sqlite://, nats:// or redis:// URL"
        )
    return _module(address).KEYS  # type: ignore[no-any-return]


def _module(address: Address) -> Any:
    with needs_extra(address.broker):
        return import_module(f"ultra_asgi.connectors.brokers.{address.broker}")


def queue_name(address: Address, name: str) -> str:
    """Refuse a name that some broker would read as a pattern, a list or a way out of its folder."""
    if address.broker == "stomp":
        name = name.removeprefix("/queue/")
    if not _NAME.fullmatch(name) or len(name.encode()) > 200:
        raise DefinitionError(
            f'"{name[:200]}" cannot name a queue: use up to 200 bytes without spaces or any of * > , ? \\, '
            "and put . and / only between words"
        )
    return name
