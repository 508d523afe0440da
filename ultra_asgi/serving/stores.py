"""The key store in which a task shares its rates or its responses with other processes."""

from hashlib import sha256
from typing import Any

from ultra_asgi import jsonio
from ultra_asgi._runtime.resources import Resource
from ultra_asgi.connectors.brokers.address import Address
from ultra_asgi.connectors.brokers.contract import Keys
from ultra_asgi.connectors.stores import open_store, store_type
from ultra_asgi.errors import DefinitionError, Mistake


def store_for(setting: str, url: str, folder: str, lease: float, retention: float) -> Resource[Keys[Any]]:
    """A relative path starts at `folder`. NATS has one lifetime for the keys under a name, so the name says which."""
    try:
        address = Address(url, folder)
        store_type(address)
    except DefinitionError as error:
        raise DefinitionError(Mistake(str(error), f"{setting}.store")) from None
    name = f"ultra-{setting}-{round(lease * 1000)}-{round(retention * 1000)}"
    return Resource(lambda: open_store(address, name, lease, retention))


def key_of(*parts: Any) -> str:
    return sha256(jsonio.encode(parts)).hexdigest()
