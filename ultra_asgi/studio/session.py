"""What one run of the studio holds: its files, what each was last loaded from, and the latest previews."""

import asyncio
import importlib
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from ultra_asgi.definition.files import SUFFIXES
from ultra_asgi.definition.importers import read_definition
from ultra_asgi.engine.building import Kinds
from ultra_asgi.engine.model import Graph
from ultra_asgi.errors import DefinitionError, HTTPError
from ultra_asgi.pipeline import Pipeline
from ultra_asgi.preview import Preview, Report
from ultra_asgi.preview.fingerprints import files_of, rewritable_files
from ultra_asgi.preview.modules import is_in_project
from ultra_asgi.preview.samples import sample_beside
from ultra_asgi.redaction import Secrets
from ultra_asgi.studio.drafts import Change, drafted
from ultra_asgi.studio.outlines import outline_of, shown_mistakes
from ultra_asgi.studio.samples import first_sample, takes
from ultra_asgi.studio.workspace import Stamp, Workspace, stamp_of

Arguments = Callable[[Path], tuple[Mapping[str, Any], Kinds]]
"""Gives the params and kinds to load a file with."""

_CLOCK_SLACK = 0.05  # A file's times lag behind the clock by up to a tick of the kernel.
_KEPT_RUNS = 8
_NEAR_SUFFIXES = (*SUFFIXES, ".py", ".sql")


class PipelineLoader:
    """Loads pipelines again and again in one process, each time with the code as it is on disk."""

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


@dataclass
class Studio:
    workspace: Workspace
    loader: PipelineLoader
    preview: Preview
    sample_file: Path | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    saving: threading.Lock = field(default_factory=threading.Lock)
    runs: dict[str, tuple[Graph, Report]] = field(default_factory=dict)
    _sources: dict[Path, set[Path]] = field(default_factory=dict)
    _broken: set[Path] = field(default_factory=set)
    _secrets: dict[Path, Secrets] = field(default_factory=dict)
    """Each file's, as of its last load that worked. A mistake may quote them."""

    def stamp(self, file: Path) -> str:
        """Give what differs once anything that the pipeline is made of has been edited."""
        return _digest(self._stamps(file))

    def opened(self, file: Path) -> dict[str, Any]:
        """Load a file for the page. Files are stamped before they are read, so that no edit goes unnoticed."""
        before = self._stamps(file)
        shown: dict[str, Any]
        try:
            pipeline = self.loader.load(file)
            shown = {"outline": self._outline(file, pipeline), "mistakes": []}
            self._sources[file] = files_of(pipeline.graph) - rewritable_files(pipeline.graph)
            self._secrets[file] = pipeline.secrets
            self._broken.discard(file)
        except DefinitionError as error:
            secrets = self._secrets.setdefault(file, Secrets())
            shown = {"outline": None, "mistakes": shown_mistakes(error.mistakes, file, self.workspace.folder, secrets)}
            named = {Path(each.file) for each in error.mistakes if each.file}
            self._sources[file] = self._sources.get(file, set()) | named | set(project_modules().values())
            self._broken.add(file)
        return shown | {"stamp": _digest({each: before.get(each, now) for each, now in self._stamps(file).items()})}

    def sample_for(self, file: Path) -> Path | None:
        return self.sample_file or sample_beside(file)

    def remember(self, name: str, graph: Graph, report: Report) -> None:
        self.runs = dict([*self.runs.items(), (name, (graph, report))][-_KEPT_RUNS:])

    def recall(self, name: str, step: str) -> tuple[Graph, Report]:
        if name not in self.runs or step not in self.runs[name][1]:
            raise HTTPError(404, "that preview is no longer held; run the sample again")
        return self.runs[name]

    def _outline(self, file: Path, pipeline: Pipeline) -> dict[str, Any]:
        return outline_of(pipeline.graph) | {
            "takes": takes(pipeline),
            "sample": first_sample(pipeline, self.sample_for(file)),
            "refusal": self.workspace.refusal(file),
        }

    def _stamps(self, file: Path) -> dict[Path, Stamp]:
        files = {file, self.sample_for(file) or file, *self._sources.get(file, ())}
        if file in self._broken:  # The cure may be in a file that no load has got as far as.
            files.update(each for each in file.parent.glob("*") if each.suffix in _NEAR_SUFFIXES)
        return {each: stamp_of(each) for each in files}


def _digest(stamps: dict[Path, Stamp]) -> str:
    return sha256(repr(sorted(stamps.items())).encode()).hexdigest()
