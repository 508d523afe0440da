"""The one way to extend the package: kinds, account types, brokers, triggers and policies each have a `Registry`.

A decorator adds a declaration as its module is imported. Packages name those modules in entry points, and the built-in
ones stand in a table of the same form, so a module is imported only once a pipeline uses a name from it.
"""

import sys
from collections.abc import Container, Mapping
from functools import cached_property
from importlib import import_module
from typing import Generic, TypeVar

from ultra_asgi.errors import DefinitionError

T = TypeVar("T")


class Registry(Generic[T]):
    def __init__(self, noun: str, group: str, built_in: Mapping[str, str], yielding: Container[str] = ()) -> None:
        """`group` is the group of entry points, and `built_in` gives the module of each name that we declare.

        The `yielding` names were added after a release, when a program may have had them. Its own declaration wins.
        """
        self._noun = noun
        self._group = group
        self._built_in = built_in
        self._yielding = yielding
        self._declared: dict[str, T] = {}
        self._origins: dict[str, str] = {}

    def add(self, name: str, value: T, declared: object = None) -> None:
        """Give `name` to `value`, which was made from the class or function `declared`, if it is not itself one.

        A name has one owner. Only the same declaration may take it again, as when its module is reloaded.
        """
        if not isinstance(name, str):
            raise DefinitionError(f"the {self._noun} needs a name, as the decorator's first argument")
        self._import_owners(name)
        origin = _origin(declared or value)
        if name in self._yielding and getattr(declared or value, "__module__", "") == self._built_in[name]:
            self._declared.setdefault(name, value)
            return
        if self._origins.setdefault(name, origin) != origin:
            owner = (
                "built in"
                if name in self._built_in and name not in self._yielding
                else f"declared by {self._origins[name]}"
            )
            raise DefinitionError(f'the {self._noun} "{name}" is already {owner}; give {origin} another name')
        self._declared[name] = value

    def find(self, name: str) -> T | None:
        if name not in self._declared and (modules := self._import_owners(name)) and name not in self._declared:
            raise DefinitionError(f'{modules[0]} does not declare the {self._noun} "{name}", as its entry point says')
        return self._declared.get(name)

    def names(self) -> list[str]:
        """List every name without importing anything: the built-in ones in their order, and then the others."""
        return [*self._built_in, *sorted({*self._offered, *self._declared}.difference(self._built_in))]

    def load(self, *, built_in_only: bool = False) -> dict[str, T]:
        names = self._built_in if built_in_only else self.names()
        return {name: value for name in names if (value := self.find(name)) is not None}

    @cached_property
    def _offered(self) -> dict[str, list[str]]:
        from importlib.metadata import entry_points  # Slow to import, and an app of plain functions never needs it.

        modules = {name: [module] for name, module in self._built_in.items()}
        for entry in entry_points(group=self._group):
            modules.setdefault(entry.name, []).append(entry.module)
        return modules

    def _import_owners(self, name: str) -> list[str]:
        modules = self._offered.get(name, [])
        for module in modules:
            try:
                import_module(module)
            except DefinitionError:
                raise
            except Exception as error:
                raise DefinitionError(f'the {self._noun} "{name}" failed to load from {module}: {error!r}') from error
        return modules


def _origin(declared: object) -> str:
    """Name a declaration by its file, since a module beside a pipeline gets a new name each time that it is edited."""
    module = getattr(declared, "__module__", "")
    file = getattr(sys.modules.get(module), "__file__", module)
    return f"{getattr(declared, '__qualname__', type(declared).__qualname__)} in {file}"
