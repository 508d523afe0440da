"""The calls that the page makes. Each is what its body decodes to, and knows its answer."""

import asyncio
import secrets
from contextlib import aclosing, nullcontext
from copy import copy
from time import monotonic
from typing import Any

from msgspec import Struct

from ultra_asgi.errors import HTTPError
from ultra_asgi.steps.mapping import Mapper
from ultra_asgi.studio.drafts import Change, rewritten
from ultra_asgi.studio.outlines import result_of, shown_report, shown_step
from ultra_asgi.studio.samples import SampleForm, input_for
from ultra_asgi.studio.session import Studio
from ultra_asgi.studio.workspace import stamp_of

_LOOK_EVERY = 0.1
_LIST_EVERY = 1.0
_LONGEST_WAIT = 25.0
_SETTLE = 0.05
_GONE_AFTER = 0.5


class PageCall(Struct, forbid_unknown_fields=True):
    async def answer(self, studio: Studio) -> Any:
        raise NotImplementedError


class WaitForEdit(PageCall):
    """Wait until `file`, or the list of files, is not as the page has it.

    Looking at a few files' times works on every file system, and through links and editors' renames.
    """

    file: str | None = None
    files: list[str] | None = None
    stamp: str | None = None

    async def answer(self, studio: Studio) -> Any:
        began = monotonic()
        while True:
            names = await asyncio.to_thread(studio.workspace.names)
            name = self.file if self.file and studio.workspace.knows(self.file) else next(iter(names), None)
            is_edited = await self._is_edited(studio, name, 0 if names != self.files else _LIST_EVERY)
            if is_edited or names != self.files or monotonic() - began > _LONGEST_WAIT:
                return await _view(studio, name, is_edited)

    async def _is_edited(self, studio: Studio, name: str | None, seconds: float) -> bool:
        if name is None:
            await asyncio.sleep(seconds)
            return False
        file, deadline = studio.workspace.file(name), monotonic() + seconds
        while (stamp := await asyncio.to_thread(studio.stamp, file)) == self.stamp:
            if monotonic() >= deadline:
                return False
            await asyncio.sleep(_LOOK_EVERY)
        # An editor may empty or remove the file on its way to saving it, which must not show as a mistake.
        deadline = monotonic() + _GONE_AFTER
        while self.stamp and monotonic() < deadline:
            await asyncio.sleep(_SETTLE)
            last, stamp = stamp, await asyncio.to_thread(studio.stamp, file)
            if last == stamp and stamp_of(file)[0]:
                break
        if not file.exists():
            studio.preview.delete(file)
        return True


async def _view(studio: Studio, name: str | None, loads: bool) -> dict[str, Any]:
    return {
        "files": await asyncio.to_thread(studio.workspace.names),
        "file": name,
        "environment": studio.preview.environment,
        "opened": await asyncio.to_thread(studio.opened, studio.workspace.file(name)) if name and loads else None,
    }


class RunPreview(PageCall):
    """Preview the file with the changes that are not saved yet."""

    file: str
    sample: SampleForm
    environment: str = ""
    changes: tuple[Change, ...] = ()
    retry: bool = False

    async def answer(self, studio: Studio) -> Any:
        file = studio.workspace.file(self.file)
        pipeline = await asyncio.to_thread(studio.loader.load, file, self.changes)
        preview = copy(studio.preview)
        preview.environment = self.environment.strip() or preview.environment
        sample_file = studio.sample_for(file)
        async with aclosing(pipeline):
            with sample_file.open("rb") if sample_file else nullcontext() as stream:
                report = await preview.run(pipeline, input_for(pipeline, self.sample, stream), self.retry)
        studio.remember(name := secrets.token_hex(8), pipeline.graph, report)
        return {"id": name, "report": await asyncio.to_thread(shown_report, report)}


class Inspect(PageCall):
    """Give one step's data from a preview."""

    run: str
    step: str

    async def answer(self, studio: Studio) -> Any:
        return await asyncio.to_thread(shown_step, *studio.recall(self.run, self.step), self.step)


class Evaluate(PageCall):
    """Give the value of each target and expression in `rows`, on the mapper's input at `index`."""

    run: str
    step: str
    index: int
    rows: list[tuple[str, str]]

    async def answer(self, studio: Studio) -> Any:
        graph, report = studio.recall(self.run, self.step)
        if not isinstance(mapper := graph.nodes[self.step].settings, Mapper):
            raise HTTPError(404, f'"{self.step}" is no mapper')
        documents = report[self.step].inputs[self.index : self.index + 1]
        return await asyncio.to_thread(lambda: [result_of(graph, mapper, documents, *row) for row in self.rows])


class Save(PageCall):
    file: str
    changes: tuple[Change, ...]

    async def answer(self, studio: Studio) -> Any:
        await asyncio.to_thread(self._save, studio)
        return await _view(studio, self.file, loads=True)

    def _save(self, studio: Studio) -> None:
        file = studio.workspace.file(self.file)
        with studio.saving:
            if refusal := studio.workspace.refusal(file):
                raise HTTPError(403, refusal)
            old = file.read_bytes()
            studio.loader.load(file, self.changes)  # What would not load is not saved.
            if (new := rewritten(old, file.name, self.changes)) != old:
                studio.workspace.replace(file, old, new)


class Delete(PageCall):
    """Remove a pipeline's preview data."""

    file: str

    async def answer(self, studio: Studio) -> Any:
        studio.preview.delete(studio.workspace.file(self.file))
        studio.runs.clear()


class Logout(PageCall):
    async def answer(self, studio: Studio) -> Any:
        studio.preview.logout()
        studio.ended.set()


CALLS: dict[str, type[PageCall]] = {
    "watch": WaitForEdit,
    "run": RunPreview,
    "inspect": Inspect,
    "evaluate": Evaluate,
    "save": Save,
    "delete": Delete,
    "logout": Logout,
}
