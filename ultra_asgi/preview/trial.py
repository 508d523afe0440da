"""One preview: decide what runs, run the graph, and make the records that the next one starts from."""

import os
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace

from msgspec import msgpack

from ultra_asgi.definition.model import ERROR
from ultra_asgi.document import Binary, Context, Document
from ultra_asgi.errors import PipelineError
from ultra_asgi.pipeline import Pipeline
from ultra_asgi.preview.binaries import peek
from ultra_asgi.preview.changes import FAILED_BEFORE, feeders, why_it_runs
from ultra_asgi.preview.credentials import Secrets
from ultra_asgi.preview.digests import digest
from ultra_asgi.preview.fingerprints import Fingerprint, Fingerprints
from ultra_asgi.preview.records import Call, RunRecord, StepRecord
from ultra_asgi.preview.replay import Replay
from ultra_asgi.preview.roles import Leave, Role, cast
from ultra_asgi.preview.run_params import RunParams
from ultra_asgi.preview.samples import Sample
from ultra_asgi.preview.tracks import NeedsBytes, Track


class Trial:
    def __init__(self, pipeline: Pipeline, sample: Sample, limit: int, left_out: Collection[str]) -> None:
        self.pipeline = pipeline
        self.sample = sample
        self.secrets = Secrets(pipeline.secrets.texts, sample.requests)
        self.fingerprints = Fingerprints(pipeline.graph)
        self.entry = pipeline.graph.open_input or next(iter(pipeline.triggers), None)
        self.tracks: dict[str, Track] = {}
        self.outputs: list[Document] = []
        self.error: PipelineError | None = None
        self._limit = limit
        self._left_out = left_out
        self._last: Mapping[str, StepRecord] = {}
        self._prints: dict[str, Fingerprint] = {}
        self._editions: dict[str, bytes] = {}

    def prepare(self, last: RunRecord | None, why_all_run: str) -> None:
        graph, last = self.pipeline.graph, None if why_all_run else last
        self._last = last.steps if last else {}
        self.run_params = RunParams(graph, last.run_params if last else None, self.secrets)
        for name, role in cast(graph, Leave(), self._left_out).items():
            if name in self.pipeline.triggers and role.part == "sample" and self.sample.is_given:
                role = Role()
            edges = [edge for edge in graph.inlets[name] if edge.route != ERROR]
            before = [self.tracks[each] for edge in edges for each in edge.connection.sources]
            if name in self._left_out:
                self.tracks[name] = Track(graph.nodes[name], role, self._limit, before, ())
            else:
                self.tracks[name] = self._track(name, role, before, why_all_run)
        for track in self.tracks.values():
            if track.reason and track.role.part != "skip" and any(each.gave_binary for each in track.feeders):
                track.go_live(track.reason)

    def _track(self, name: str, role: Role, before: list[Track], reason: str) -> Track:
        node, last = self.pipeline.graph.nodes[name], self._last.get(name)
        now = self._prints[name] = self.fingerprints.of_step(node, self.run_params.edition)
        now.facets["the sample"] = self.sample.digest if name == self.entry else b""
        now.facets["what the preview may run"] = digest(_parts(role))
        reason = reason or why_it_runs(node, now, last, self._editions_before(name))
        stored = None if reason or last is None else self.secrets.put_back(last.calls)
        track = Track(node, role, self._limit, before, msgpack.decode(stored, type=list[Call]) if stored else ())
        if stored is None or last is None:
            track.reason, self._editions[name] = reason or "a secret in its documents changed", os.urandom(8)
        else:
            track.gave_binary, track.earlier_files, self._editions[name] = last.gave_binary, last.files, last.edition
            track.why_a_call_runs = FAILED_BEFORE if last.may_recover else track.why_a_call_runs
        return track

    def _editions_before(self, name: str) -> dict[str, bytes]:
        return {each: self._editions[each] for each in feeders(self.pipeline.graph, name)}

    async def run(self) -> None:
        """Each further pass has more steps live, and replays what the passes before it did."""
        while True:
            try:
                async with AsyncExitStack() as cleanup:
                    return await self._pass(cleanup)
            except NeedsBytes as need:
                need.track.go_live("")
            for track in self.tracks.values():
                track.rewind()

    async def _pass(self, cleanup: AsyncExitStack) -> None:
        replay = Replay(
            self.pipeline.graph, self.tracks, self._limit, self.pipeline.task_settings.get("timeout"), cleanup
        )
        pipeline = Pipeline.from_graph(replace(replay.graph, run_params=self.run_params.computes))
        inputs = self.sample.inputs(cleanup, self.entry is not None and replay.takes_frozen(self.entry))
        context = Context(pipeline.params, raw_body=self.sample.raw_body)
        self.outputs = []

        async def keep(outputs: list[Document]) -> None:
            for output in outputs:
                is_binary = isinstance(output, Binary)
                self.outputs.append(Binary(output.header, (await peek(output, cleanup))[0]) if is_binary else output)

        try:
            if self.sample.is_triggered:
                async with aclosing(pipeline.all_outputs(inputs, context)) as outputs:
                    async for output in outputs:
                        await keep([output])
            else:
                await keep(await pipeline.run(inputs[0], context))
        except PipelineError as error:
            self.error = error
            await keep(error.outputs)
            if self.sample.is_triggered:  # How much of a body was read before the failure is a matter of timing.
                self.outputs = [Binary(each.header) if isinstance(each, Binary) else each for each in self.outputs]

    def records(self) -> dict[str, StepRecord]:
        kept = {name: self._last[name] for name in self._left_out if name in self._last}
        return kept | {name: self._record(self.tracks[name], now) for name, now in self._prints.items()}

    def _record(self, track: Track, now: Fingerprint) -> StepRecord:
        name = track.node.name
        after = self.fingerprints.variables(track.node) if now.variables else {}
        state = {each for each, _ in now.variables.items() ^ after.items()}
        # What this run did not get to stays as good as it was.
        calls = track.known_calls() if self.error or self._left_out else track.calls
        lasting = [call for call in calls if not call.may_recover]
        return StepRecord(
            facets=now.facets,
            edition=self._editions[name],
            feeders=self._editions_before(name),
            variables=now.variables,
            state=state | (self._last[name].state if name in self._last else set()),
            files=track.files(),
            calls=self.secrets.cut_out(msgpack.encode([] if track.unstorable else lasting)),
            gave_binary=track.gave_binary,
            may_recover=len(lasting) < len(calls),
            unstorable=track.unstorable,
        )


def _parts(role: Role) -> object:
    return role.part, bool(role.lacks), [_parts(each) for each in (role.inner or {}).values()]
