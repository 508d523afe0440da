"""What `ultra replay` opens: a captured request or a dead letter, with the pipeline that it belongs to."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ultra_asgi.cli.loading import arguments_for, check_params
from ultra_asgi.connectors.brokers.documents import to_document
from ultra_asgi.connectors.brokers.registry import queue_type
from ultra_asgi.definition.files import SUFFIXES
from ultra_asgi.definition.importers import read_definition
from ultra_asgi.document import Binary, Document
from ultra_asgi.engine.servable import Relay
from ultra_asgi.errors import DefinitionError, HTTPError, UltraError
from ultra_asgi.http.body import MAX_STREAM_BODY, add_content, inflate, take_gzip
from ultra_asgi.messaging.dead_letters import DeadLetter, DeadLetters
from ultra_asgi.observe import captures
from ultra_asgi.pipeline import Pipeline
from ultra_asgi.serving.triggered import posted_inputs
from ultra_asgi.steps.queues import Source
from ultra_asgi.testing import load_object


@dataclass
class Case:
    id: str
    title: str
    """What it is, and when it failed."""
    step: str
    error: str
    body: bytes
    pipeline: Pipeline
    origin: str
    """The pipeline's file, or `FILE.py:NAME`."""
    params: dict[str, Any]
    request: captures.Record | None = None
    message: Document = None

    def sample(self) -> Any:
        if self.request is None:
            return self.message
        fields, settings = dict(self.request.request), self.request.settings
        is_raw = settings["body"] == "raw"
        if settings["view"] == "binary":
            return Binary(
                fields, inflate(self.body, MAX_STREAM_BODY) if not is_raw and take_gzip(fields) else self.body
            )
        if is_raw or self.pipeline.needs_raw_body:  # For the latter, a preview parses the bytes itself.
            return fields | ({"content": self.body} if self.body else {})
        document = add_content(fields, self.body, MAX_STREAM_BODY)
        return list(posted_inputs(document)) if settings["type"] == "triggered" else document


@dataclass
class Search:
    """Where to look, and how to load what is found. `origin` is a pipeline's file, or `MODULE:NAME`."""

    origin: str | None
    folder: Path | None
    params: list[str] | None
    kinds: list[str] | None

    def find(self, id: str) -> Case:
        if file := captures.find(id, self.folder) or (Path(id) if Path(id).is_file() else None):
            return self._request(captures.Capture.read(file))
        for origin in [self.origin] if self.origin else _consumers_here():
            pipeline, params = self._load(origin, {})
            for source in pipeline.triggers.values():
                if letter := asyncio.run(_dead_letter(source, id)):
                    return _message(letter, source, pipeline, origin, params)
        raise UltraError(
            f'no captured request or dead letter has the id "{id}". A request is kept only by a task with `capture`; '
            "name its folder with --from. For a dead letter, name its pipeline: ultra replay ID FILE"
        )

    def _request(self, capture: captures.Capture) -> Case:
        record = capture.record
        if not (origin := self.origin or record.file or record.reference):
            raise UltraError(f'name the pipeline of the task "{record.task}": ultra replay ID FILE, or MODULE:NAME')
        pipeline, params = self._load(origin, record.params)
        pipeline.task_settings = {**pipeline.task_settings, **record.settings}
        line = f"{record.request['method']} {record.request['uri']}"
        title = f"{line} to the task {record.task} got {record.status} at {record.time}"
        error = f"{record.type}: {record.error}"
        return Case(record.request_id, title, record.step, error, capture.body, pipeline, origin, params, record)

    def _load(self, origin: str, params: dict[str, Any]) -> tuple[Pipeline, dict[str, Any]]:
        if is_file(origin):
            given, kinds = arguments_for(Path(origin), self.params, self.kinds)
            check_params([Path(origin)], self.params)
            return Pipeline.load(origin, params | given, kinds), params | given
        found = load_object(origin, Path.cwd())
        if isinstance(found, Relay):
            raise UltraError(f'"{found.name}" runs on workers; name their pipeline: ultra replay ID FILE')
        if not isinstance(found, Pipeline):
            found = Pipeline([found])
        return Pipeline.from_graph(replace(found.graph, params={**found.params, **params})), params


def is_file(origin: str) -> bool:
    return ":" not in origin or origin.lower().endswith(tuple(SUFFIXES))


def _consumers_here() -> Iterator[str]:
    """Give the files in the working folder that begin with `consume`. Others are only read, and never loaded."""
    for file in sorted(each for each in Path().iterdir() if each.suffix.lower() in SUFFIXES):
        with suppress(DefinitionError, AttributeError):
            if any(step.get("kind") == "consume" for step in read_definition(file).data.get("steps", {}).values()):
                yield str(file)


async def _dead_letter(source: Source, id: str) -> DeadLetter | None:
    """Find one by its own id, or the latest with that message's id."""
    found = None
    async with queue_type(source.address)(source.address, source.queue) as queue, aclosing(DeadLetters(queue)) as dead:
        async for letter in dead:
            found = letter if id in (letter.record.id, letter.record.message_id) else found
    return found


def _message(letter: DeadLetter, source: Source, pipeline: Pipeline, origin: str, params: dict[str, Any]) -> Case:
    record, settings = letter.record, source.settings
    title = f"message {record.message_id} of the queue {source.queue} became a dead letter at {record.time}"
    try:
        content_type = settings.content_type if settings.body == "parsed" else None
        document = to_document(letter.message, max(record.attempts, 1), content_type)
    except HTTPError as error:
        raise UltraError(f"{title}, and no step can run on it: {error}; `ultra queue dead` shows it") from None
    error_text = f"{record.type}: {record.error}"
    return Case(record.id, title, record.step or "", error_text, letter.body, pipeline, origin, params, None, document)
