"""Load pipelines again and again in one process, each time with the code as it is on disk."""

import importlib
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ultra_asgi.definition.importers import read_definition
from ultra_asgi.engine.building import Kinds
from ultra_asgi.pipeline import Pipeline
from ultra_asgi.preview.modules import is_in_project
from ultra_asgi.studio.drafts import Change, drafted

Arguments = Callable[[Path], tuple[Mapping[str, Any], Kinds]]
"""Gives the params and kinds to load a file with."""

_CLOCK_SLACK = 0.05  # A file's times lag behind the clock by up to a tick of the kernel.


class Loader:
    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._lock = threading.Lock()
        self._imported_since = time.time()
        sys.dont_write_bytecode = True  # Bytecode would hide a second edit within one second.

    def load(self, file: Path, changes: Sequence[Change] = ()) -> Pipeline:
        with self._lock:
            self._forget_edited_code()
            params, kinds = self._arguments(file)
            definition = read_definition(file, params)
            if changes:
                definition = replace(definition, data=drafted(definition.data, changes))
            return Pipeline.from_definition(definition, params, kinds)

    def _forget_edited_code(self) -> None:
        """All of the project's modules go, since any of them may hold a name from the edited one."""
        now, modules = time.time(), project_modules()
        importlib.invalidate_caches()
        with suppress(OSError):
            if all(file.stat().st_ctime < self._imported_since - _CLOCK_SLACK for file in modules.values()):
                return
        self._imported_since = now
        for name in modules:
            package, _, member = name.rpartition(".")
            if getattr(sys.modules.get(package), member, None) is sys.modules.pop(name, ...):
                delattr(sys.modules[package], member)


def project_modules() -> dict[str, Path]:
    """Give the files of the imported modules that are neither Python's own nor installed."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.copy().items()}
    return {
        name: Path(file)
        for name, file in files.items()
        if isinstance(file, str) and file.endswith(".py") and not name.startswith("__") and is_in_project(file)
    }
