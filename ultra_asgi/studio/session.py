"""What one run of the studio holds: its files, what each was last loaded from, and the latest previews."""

import asyncio
import threading
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

from ultra_asgi.definition.files import SUFFIXES
from ultra_asgi.engine.model import Graph
from ultra_asgi.errors import DefinitionError, HTTPError
from ultra_asgi.pipeline import Pipeline
from ultra_asgi.preview import Preview, Report
from ultra_asgi.preview.fingerprints import files_of, rewritable_files
from ultra_asgi.preview.samples import sample_beside
from ultra_asgi.studio.loading import Loader, project_modules
from ultra_asgi.studio.outlines import outline_of, shown_mistakes
from ultra_asgi.studio.samples import first_sample, takes
from ultra_asgi.studio.workspace import Stamp, Workspace, stamp_of

_KEPT_RUNS = 8
_NEAR_SUFFIXES = (*SUFFIXES, ".py", ".sql")


@dataclass
class Studio:
    workspace: Workspace
    loader: Loader
    preview: Preview
    sample_file: Path | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    saving: threading.Lock = field(default_factory=threading.Lock)
    runs: dict[str, tuple[Graph, Report]] = field(default_factory=dict)
    _sources: dict[Path, set[Path]] = field(default_factory=dict)
    _broken: set[Path] = field(default_factory=set)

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
            self._broken.discard(file)
        except DefinitionError as error:
            shown = {"outline": None, "mistakes": shown_mistakes(error.mistakes, file, self.workspace.folder)}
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
