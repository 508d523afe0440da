"""What `ultra serve` serves: each pipeline at /<name>, beside the server's own paths."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ultra_asgi.cli.loading import Loader, load_all, note, pipeline_files, task_of
from ultra_asgi.document import Document, inline
from ultra_asgi.errors import DefinitionError, HTTPError, Mistake
from ultra_asgi.pipeline import Pipeline
from ultra_asgi.serving import openapi
from ultra_asgi.serving.metrics import Metrics
from ultra_asgi.serving.middleware import UltraMiddleware
from ultra_asgi.serving.task import UltraTask

OWN_PATHS = {"/healthz": "the health check", "/metrics": "the metrics", "/openapi.json": "the OpenAPI document"}


def load_tasks(
    paths: list[Path], params: list[str] | None, kinds: list[str] | None, loader: Loader = Pipeline.load
) -> dict[str, UltraTask]:
    """Make a task for each pipeline that takes requests, by its path."""
    tasks: dict[str, UltraTask] = {}
    mistakes: list[Mistake] = []
    for file, pipeline in load_all(pipeline_files(paths), params, kinds, loader).items():
        if pipeline.graph.open_input is None and file not in paths:
            note(f"{file}: skipped, since it takes no requests; start it with `ultra run`")
            continue
        try:
            task = task_of(pipeline)
            tasks[free_path(task, tasks)] = task
        except DefinitionError as error:
            mistakes += [mistake._replace(file=mistake.file or str(file)) for mistake in error.mistakes]
    if mistakes or not tasks:
        raise DefinitionError(*mistakes or [Mistake("none of these pipelines takes requests")])
    return tasks


def free_path(task: UltraTask, others: Mapping[str, UltraTask]) -> str:
    path = f"/{task.name}"
    if owner := others[path].pipeline.file if path in others else OWN_PATHS.get(path):
        raise DefinitionError(f"{path} is taken by {owner}; give this pipeline another `name`")
    return path


class _Unobserved(UltraTask):
    is_observed = False


class Site:
    """`front` makes what answers for a task, where that is not the task itself."""

    def __init__(self, tasks: Mapping[str, UltraTask], front: Callable[[UltraTask], UltraTask] | None = None) -> None:
        self._front = front
        self._metrics = Metrics()
        self.app = UltraMiddleware(_Unobserved(self._other_paths, name="site", view="binary"), {})
        self.serve(tasks)

    def serve(self, tasks: Mapping[str, UltraTask]) -> None:
        self.tasks = dict(tasks)
        self._described: Document = None
        answering = {path: self._front(task) if self._front else task for path, task in tasks.items()}
        self.app.route({**answering, "/metrics": self._metrics})

    @inline
    def _other_paths(self, request: Any) -> Document:
        if request.header["path_info"] == "/healthz":
            return {"content": "OK", "content-type": "text/plain; charset=utf-8"}
        if request.header["path_info"] == "/openapi.json":
            self._described = self._described or openapi.document(self.tasks)
            return {"content": self._described}
        raise HTTPError(404, "no pipeline is served at this path")
