"""The types of account. A step says which type it needs, and the file's `accounts` give the settings."""

from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, TypeVar

from ultra_asgi.registry import Registry
from ultra_asgi.settings.conversion import Settings


class Account(Settings):
    """Typed connection settings, with their `${VAR}` filled in."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"

    def secrets(self) -> Iterable[str]:
        """Give the values to hide in errors and logs, in each form that is sent."""
        return ()

    def open(self, folder: Path) -> AbstractAsyncContextManager[Any]:
        """Make the client that the account's steps share. Relative paths start at `folder`."""
        raise NotImplementedError


A = TypeVar("A", bound=type[Account])

ACCOUNT_TYPES: Registry[type[Account]] = Registry(
    "account type",
    "ultra_asgi.accounts",
    {
        "http": "ultra_asgi.connectors.http.account",
        "sql": "ultra_asgi.connectors.sql.account",
        "broker": "ultra_asgi.steps.queues.settings",
    },
)


def account_type(name: str) -> Callable[[A], A]:
    """Declare a subclass of `Account`, which any kind can then ask for by `name`."""

    def declare(settings: A) -> A:
        ACCOUNT_TYPES.add(name, settings)
        return settings

    return declare
