"""Wrap each step, so that the engine's own run records it, replays it or skips it.

The graph runs in turn, with no branch beside another, so a replay takes the same path as the run that it repeats.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from ultra_asgi.definition.model import ERROR
from ultra_asgi.document import Binary, Document
from ultra_asgi.engine.model import Graph, Node
from ultra_asgi.errors import HTTPError
from ultra_asgi.preview.binaries import HEAD_BYTES, peek
from ultra_asgi.preview.fingerprints import functions_of
from ultra_asgi.preview.records import Call
from ultra_asgi.preview.roles import Role
from ultra_asgi.preview.stand_ins import giving, silent
from ultra_asgi.preview.tracks import Track, first_of, has_binary
from ultra_asgi.preview.values import thawed
from ultra_asgi.steps.contract import Action, Failed, Gatherer
from ultra_asgi.steps.contract.calls import as_async, as_batches

Batches = AsyncGenerator[Any, None]
Event = tuple[str, list[Document] | None]
"""What a gatherer hears from a step: one document, or that there are no more."""


class Replay:
    """One pass over a graph."""

    def __init__(
        self, graph: Graph, tracks: Mapping[str, Track], limit: int, timeout: float | None, cleanup: AsyncExitStack
    ) -> None:
        self._graph = graph
        self._tracks = tracks
        self._limit = limit
        self._timeout = timeout
        self._cleanup = cleanup
        self._held_back = {name for name, track in tracks.items() if track.role.lacks}
        """The steps whose silence may be the preview's doing."""
        self._keeps_originals = any(each.keep_original for each in graph.connections)
        self.graph = replace(graph.wrapped(self._wrap), in_turn=True)

    def _wrap(self, node: Node, action: Action) -> Action:
        track = self._tracks[node.name]
        action = self._permitted(track, node, track.role)
        if action.shape == "gather":
            return replace(action, call=partial(_Gathering, track, action, partial(self._admitted, track)))
        if action.shape in ("many", "batches"):
            stream = partial(self._stream, track, as_batches(action))
            return replace(action, call=stream, shape="batches", mode="async")
        work = as_async(action)
        if self._timeout and functions_of(node):
            work = partial(_in_time, self._timeout, work)
        return replace(action, call=partial(self._one, track, self._may_stay_frozen(node), work), mode="async")

    def takes_frozen(self, step: str) -> bool:
        """Whether its input goes only into its call, and is neither passed on nor put in an error's document."""
        return not self._keeps_originals and self._graph.nodes[step].action.shape not in ("route", "gather")

    def _may_stay_frozen(self, node: Node) -> bool:
        edges = [edge for edge in self._graph.outlets[node.name] if edge.route != ERROR]
        is_direct = all(len(edge.connection.sources) == 1 and self.takes_frozen(edge.target) for edge in edges)
        return node.action.shape == "one" and bool(edges) and is_direct

    def _permitted(self, track: Track, node: Node, role: Role) -> Action:
        """Give what may run for `node`, which is the step of `track` or lies inside it."""
        if role.part != "run":
            return silent(node.action) if role.part == "skip" else giving(node.action, node.options.sample)
        if node.child is None or node.attempt.with_child is None or (roles := role.inner) is None:
            return node.action
        child = node.child.wrapped(lambda each, _: self._inner(track, each, roles[each.name]))
        return node.with_child(child).action

    def _inner(self, track: Track, node: Node, role: Role) -> Action:
        action = self._permitted(track, node, role)
        if role.part != "run" or action.shape not in ("many", "batches"):
            return action
        call = as_batches(action)

        async def limited(*arguments: Any) -> Batches:
            room = self._limit
            async with aclosing(call(*arguments)) as batches:
                async for batch in batches:
                    yield first_of(batch, room)
                    room -= 1 if type(batch) is Failed else len(batch)
                    if room <= 0:
                        track.is_cut = True
                        return

        return replace(action, call=limited, shape="batches", mode="async")

    def _admitted(self, track: Track, documents: list[Document]) -> list[Document]:
        """Give the documents that a step is to work on, and note those that no call of it will."""
        whole = [each for each in documents if not self._is_half_joined(track.node, each)]
        is_working = bool(track.room) and track.role.part != "skip"
        if not is_working or track.node.action.shape == "gather":
            track.note_inputs(whole)
        if documents and not track.room:
            track.is_cut = True
            self._held_back |= self._graph.reach([track.node.name])
        return whole if is_working else []

    def _is_half_joined(self, node: Node, document: Document) -> bool:
        """Whether it is a join's, and lacks a source that a real run might have brought."""
        if type(document) is not dict or not self._held_back or node.action.keyed:
            return False
        joins = [set(edge.connection.sources) for edge in self._graph.inlets[node.name] if edge.route != ERROR]
        return bool(document) and any(
            document.keys() < sources and not self._held_back.isdisjoint(sources - document.keys()) for sources in joins
        )

    async def _one(
        self, track: Track, stays_frozen: bool, work: Callable[..., Any], document: Document, *more: Any
    ) -> Any:
        if not self._admitted(track, [document]):
            return None
        call, is_known = track.begin(document)
        if is_known:
            return next(iter([each for batch in track.replay(call, stays_frozen) for each in batch]), None)
        document = thawed(document)
        with track.working(call):
            output = await work(document, *more)
            if track.node.action.shape == "route":
                output = list(output)
            batch = [] if output is None else await self._recorded(track, call, [output])
        call.is_partial = track.is_cut
        track.calls.append(call)
        return batch[0] if batch else None

    def _stream(self, track: Track, work: Callable[..., Batches], document: Document, *more: Any) -> Batches | None:
        """Give no stream at all for a document that is held back, or an ender would take it for an empty one."""
        if not self._admitted(track, [document]):
            return None
        call, is_known = track.begin(document)
        if is_known:
            return _read_ahead(_in_turn(track.replay(call)))
        return _read_ahead(self._running(track, call, work(thawed(document), *more)))

    async def _running(self, track: Track, call: Call, batches: Batches) -> Batches:
        async with aclosing(batches):
            while track.room:
                with track.working(call):
                    if (whole := await anext(batches, None)) is None:
                        break
                    batch = await self._recorded(track, call, first_of(whole, track.room))
                try:
                    yield batch
                except GeneratorExit:
                    call.is_cut = True
                    track.calls.append(call)
                    raise
        call.is_cut = not track.room
        call.is_partial = track.is_cut = track.is_cut or call.is_cut
        track.calls.append(call)

    async def _recorded(self, track: Track, call: Call, batch: Any) -> Any:
        """Record a batch, and give the one that flows on."""
        if not has_binary(batch):
            track.record(call, batch)
            return batch
        kept, flowing = list(batch), list(batch)
        for at, output in enumerate(batch):
            if type(output) is Binary:
                head, flowing[at] = await peek(output, self._cleanup)
                kept[at] = Binary(output.header, head)
        track.record(call, kept)
        return flowing


async def _in_time(timeout: float, work: Callable[..., Any], *arguments: Any) -> Any:
    """Steps that a task runs side by side take turns here, so each call gets the task's whole timeout."""
    try:
        async with asyncio.timeout(timeout) as limit:
            return await work(*arguments)
    except TimeoutError:
        if limit.expired():
            raise HTTPError(504, f"the step took longer than the task's timeout of {timeout:g} s") from None
        raise


async def _in_turn(batches: Iterator[Any]) -> Batches:
    for batch in batches:
        yield batch


async def _read_ahead(batches: Batches) -> Batches:
    """Read up to the limit before giving anything, so that a later step's failure leaves this step's record whole."""
    ready: list[Any] = []
    try:
        async with aclosing(batches):
            async for batch in batches:
                ready.append(batch)
                while has_binary(batch) and ready:  # A binary must be read before the next is made.
                    yield ready.pop(0)
    except Exception:
        for batch in ready:
            yield batch
        raise
    for batch in ready:
        yield batch


class _Gathering(Gatherer):
    """Holds a stream, which is short, until its end: only then is it known whether the cache has the outputs."""

    def __init__(self, track: Track, action: Action, admitted: Callable[[list[Any]], list[Any]], *more: Any) -> None:
        self._track = track
        self._action = action
        self._admitted = admitted
        self._make: Callable[[], Gatherer] = partial(action.call, *more)
        self._events: list[Event] = []
        # A spare one tells when a real run would stop reading. Being pure, it may be fed twice.
        self._spare = self._make() if action.stops and action.pure else None
        self.done = self._spare is not None and self._spare.done

    def add(self, documents: list[Document], source: str) -> Iterable[Any]:
        documents = self._admitted(documents)
        self._events += [(source, [document]) for document in documents]
        if self._spare is not None:
            with suppress(Exception):  # The real one fails in the same way.
                list(self._spare.add(list(documents), source))
            self.done = self._spare.done
        return ()

    def end(self, source: str) -> Iterable[Any]:
        self._events.append((source, None))
        return ()

    def finish(self) -> Iterable[Any]:
        track, is_binary = self._track, self._action.gives == "binary"
        if track.role.part == "skip" or not track.room:
            return ()
        call, is_known = track.begin(self._events)
        if is_known:
            return [each.body if is_binary else each for batch in track.replay(call) for each in batch]
        with track.working(call):
            if is_binary:
                outputs = [b"".join(Binary({}, list(self._outputs())))]
                track.record(call, [Binary(dict(self._action.header or {}), outputs[0][:HEAD_BYTES])])
            else:
                outputs = list(islice(self._outputs(), track.room + 1))
                call.is_partial = track.is_cut = track.is_cut or len(outputs) > track.room
                track.record(call, outputs := outputs[: track.room])
        track.calls.append(call)
        return outputs

    def _outputs(self) -> Iterator[Any]:
        gatherer = self._make()
        for source, documents in self._events:
            if not gatherer.done:
                yield from gatherer.end(source) if documents is None else gatherer.add(documents, source)
        yield from gatherer.finish()
