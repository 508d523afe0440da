"""Import modules from beside a pipeline file.

`sys.path` is left alone, since two folders may each hold a `shop.py`. A folder's modules go under a private package,
which is plain importlib. Once one of them is edited, the next load gets a new package, so pipelines that are already
running keep the code that they were loaded with. Two promises need more than that:

- A module's own `import rates` must find the one beside it, even inside a function that runs long after the load.
  Python has one table of modules and tells a finder nothing of the importer, so these get their own `__import__`.
- An edit must show at the next load, but cached bytecode misses a second edit within one second. So a loader compiles
  the source each time. It also sets that `__import__`, and the finder exists only to hand out this loader.
"""

import builtins
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from itertools import count, takewhile
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_numbers = count(1)
_by_package: dict[str, "_Folder"] = {}
_by_path: dict[Path, "_Folder"] = {}


def import_beside(name: str, folder: Path) -> ModuleType:
    """Import the module `name` from `folder` if it is there, and otherwise as Python would."""
    if finder := sys.path_importer_cache.get(str(folder)):
        finder.invalidate_caches()  # type: ignore[attr-defined]  # It may have listed the folder a moment too soon.
    if folder not in _by_path or _by_path[folder].is_stale():
        _by_path[folder] = _Folder(folder)
    return import_module(_by_path[folder].prefix(name) + name)


class _Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.package = f"_ultra_folder_{next(_numbers)}"
        self.builtins = {**vars(builtins), "__import__": self._import}
        self.sources: dict[str, bytes] = {}
        self._prefixes: dict[str, str] = {}
        spec = ModuleSpec(self.package, None, is_package=True)
        spec.submodule_search_locations = [str(path)]
        sys.modules[self.package] = module_from_spec(spec)
        _by_package[self.package] = self
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)

    def is_stale(self) -> bool:
        try:
            return any(Path(file).read_bytes() != source for file, source in list(self.sources.items()))
        except OSError:
            return True

    def prefix(self, name: str) -> str:
        """Give what must stand before the module `name` to import it from the right place."""
        top = name.partition(".")[0]
        if top not in self._prefixes:
            if (here := PathFinder.find_spec(top, [str(self.path)])) is None:
                return ""
            self._prefixes[top] = self._choose(top, here)
        return self._prefixes[top]

    def _choose(self, top: str, here: ModuleSpec) -> str:
        """Share the application's own copy of a module where it has one, as that may hold a pool or other state."""
        for start in range(len(self.path.parts), 0, -1):
            prefix = "".join(f"{part}." for part in self.path.parts[start:])
            module = sys.modules.get(prefix + top)
            if module and module.__name__ == prefix + top and _same(getattr(module, "__file__", None), here.origin):
                return prefix
        usual = PathFinder.find_spec(top, sys.path)
        is_package = here.submodule_search_locations is not None
        if top in sys.builtin_module_names or (here.origin is None and usual and usual.origin):
            return ""  # As for a script, a folder of data named "csv" hides no module.
        if prefix := _package_prefix(self.path):
            return prefix
        if is_package and usual and _same(usual.origin, here.origin) and top not in sys.modules:
            return ""
        return f"{self.package}."

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> ModuleType:
        prefix = "" if level else self.prefix(name)
        module = builtins.__import__(prefix + name, globals, locals, fromlist, level)
        return sys.modules[prefix + name.partition(".")[0]] if prefix and not fromlist else module


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        source = _folder_of(fullname).sources[self.path] = self.get_data(self.path)
        return self.source_to_code(source, self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = _folder_of(self.name).builtins
        super().exec_module(module)
        # Where the application's own `import` would find this file, let it find this module instead of a second copy.
        name = self.name.partition(".")[2]
        taken = sys.modules.get(name)
        is_free = taken is None or isinstance(getattr(taken, "__loader__", None), _Loader)
        usual = None if "." in name else PathFinder.find_spec(name, sys.path)
        if is_free and usual and _same(usual.origin, self.path):
            sys.modules[name] = module


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if path is None or name.partition(".")[0] not in _by_package:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


def _package_prefix(folder: Path) -> str:
    """Give the dotted name of a folder that is one of the application's packages, where relative imports must work."""
    packages = list(takewhile(lambda each: (each / "__init__.py").is_file(), (folder, *folder.parents)))
    if not packages or not all(each.name.isidentifier() for each in packages):
        return ""
    try:
        root = find_spec(packages[-1].name)
    except ValueError:  # A module of that name was made without a spec.
        return ""
    is_ours = root is not None and _same(root.origin, str(packages[-1] / "__init__.py"))
    return "".join(f"{each.name}." for each in reversed(packages)) if is_ours else ""


def _folder_of(module: str) -> _Folder:
    return _by_package[module.partition(".")[0]]


def _same(file: str | None, other: str | None) -> bool:
    return file is not None and other is not None and os.path.realpath(file) == os.path.realpath(other)
