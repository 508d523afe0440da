"""Random graphs, and a model of the graph's rules that shares no code with the engine.

Each step writes its name around its input, so a document spells out its whole history. The model works a step at a
time, on all of that step's documents together, each tagged with its position in every stream around it.
"""

import asyncio
import zlib
from dataclasses import dataclass, field

from ultra_asgi import connect, inline

LOST = object()  # Stands for a document that a failure keeps from ever being made.


def text(document):
    if isinstance(document, list):
        return f"[{','.join(map(text, document))}]"
    if "history" in document:
        return "".join(document["history"])
    if "error" in document:
        return f"<{document['step']}:{document['type']}:{len(document)}>"
    return "{" + ",".join(f"{name}={text(value)}" for name, value in document.items()) + "}"


def luck(name, seen, sides):
    return zlib.crc32(f"{name}{seen}".encode()) % sides


def spoil(document):
    """Change a document in place, at every depth."""
    for member in document.values() if isinstance(document, dict) else document:
        if isinstance(member, dict | list):
            spoil(member)
    document.clear()


@dataclass
class Step:
    name: str
    does: str  # map, filter, fail, stream or collect
    mode: str
    pauses: int
    inlets: list = field(default_factory=list)  # (sources, route)
    may_repeat: bool = False

    def outputs(self, seen):
        if self.does == "fail" and luck(self.name, seen, 3) == 0:
            raise ValueError("unlucky")
        count = {"stream": luck(self.name, seen, 4), "filter": luck(self.name, seen, 2)}.get(self.does, 1)
        digest = f"{zlib.crc32(seen.encode()):x}"
        return [{"history": [f"{self.name}.{index}({digest})"]} for index in range(count)]

    def definition(self, calls):
        def work(document):
            seen = text(document)
            calls.append((self.name, seen))
            spoil(document)
            return self.outputs(seen)

        async def pause():
            for _ in range(self.pauses):
                await asyncio.sleep(0)

        def one(document):
            return next(iter(work(document)), None)

        async def one_at_once(document):
            return one(document)

        async def one_later(document):
            await pause()
            return one(document)

        def many(document):
            yield from work(document)

        async def many_later(document):
            for output in work(document):
                await pause()
                yield output

        if self.does == "collect":
            return {"kind": "collect"}
        plain, waiting = (many, many_later) if self.does == "stream" else (one, one_later)
        at_once = waiting if self.does == "stream" else one_at_once
        return (
            inline(plain)
            if self.mode == "inline"
            else {"thread": plain, "async": waiting, "at once": at_once}[self.mode]
        )


def random_steps(random, failing=True):
    steps = []
    for index in range(random.randint(1, 12)):
        does = random.choice(["map", "map", "map", "filter", "stream", "collect", "fail" if failing else "map"])
        mode = random.choice(["inline", "inline", "async", "async", "async", "at once", "thread"])
        step = Step(f"s{index}", does, mode, random.randint(0, 4))
        single = [each for each in steps if not each.may_repeat]
        shape = random.choice(["one", "one", "one", "join", "join", "several", "error"]) if steps else None
        if shape == "join" and len(single) > 1:
            step.inlets = [(random.sample(single, random.randint(2, min(3, len(single)))), "success")]
        elif shape == "several" and len(steps) > 1:
            step.inlets = [([source], "success") for source in random.sample(steps, 2)]
        elif shape == "error":
            likely = [each for each in steps if each.does == "fail"] or steps
            step.inlets = [(random.sample(likely, random.randint(1, min(2, len(likely)))), "error")]
        elif steps:
            step.inlets = [([random.choice(steps[-4:])], "success")]
        sources = [source for sources, route in step.inlets if route == "success" for source in sources]
        step.may_repeat = len(step.inlets) > 1 or any(source.may_repeat for source in sources)
        if step.may_repeat and does == "collect":
            step.does = "map"  # The order of arrivals is open, so their list would be too.
        steps.append(step)
    return steps


def connections(steps, **options):
    return [
        connect([source.name for source in sources], **{route: step.name}, **(options if route == "error" else {}))
        for step in steps
        for sources, route in step.inlets
    ]


@dataclass
class Outcome:
    calls: list = field(default_factory=list)
    outputs: list = field(default_factory=list)  # (step, text)
    failures: set = field(default_factory=set)


def expected(steps, starts):
    """Say what a run does, where `starts` gives some steps their input. Where steps fail, say all that it may do."""
    outcome = Outcome()
    streams, given, opened = {}, {}, {}  # By step: the streams around its outputs; (tag, document); where it began one.
    for step in steps:
        around, arrivals = (), [((), starts[step.name])] if step.name in starts else []
        is_reached = bool(arrivals)
        for sources, route in step.inlets:
            if route == "success" and (present := [each.name for each in sources if each.name in given]):
                is_reached = True
                around = _shared([streams[name] for name in present])
                arrivals += _join(present, len(around), streams, given, opened) if sources[1:] else given[present[0]]
        if not is_reached:
            continue
        if step.does == "collect":
            lists = _lists(arrivals, around, max(len(around) - 1, 0), opened)
            results = [(tag, LOST if each is LOST else {"items": each}) for tag, each in lists.items()]
            around = around[:-1]
        else:
            results = [each for tag, document in arrivals for each in _call(step, tag, document, outcome)]
        if step.does == "stream":
            around, opened[step.name] = (*around, step.name), arrivals
        streams[step.name], given[step.name] = around, results
        if not any(step in sources and route == "success" for each in steps for sources, route in each.inlets):
            outcome.outputs += [(step.name, text(each)) for _, each in results if each is not LOST]
    return outcome


def _shared(nests):
    """Give the streams that are around all of several steps."""
    return tuple(name for name in nests[0] if all(name in nest for nest in nests))


def _call(step, tag, document, outcome):
    tags = (lambda index: (*tag, index)) if step.does == "stream" else (lambda index: tag)
    if document is not LOST:
        outcome.calls.append((step.name, text(document)))
        try:
            return [(tags(index), each) for index, each in enumerate(step.outputs(text(document)))]
        except ValueError:
            outcome.failures.add(step.name)
    return [(tags(0), LOST)]


def _lists(documents, around, depth, opened):
    """List `documents` for each stream that began at `depth`, even an empty one."""
    lists = {tag: [] for name in around[depth : depth + 1] for tag, _ in opened[name]} if around else {(): []}
    for tag, document in documents:
        lists[tag[:depth]].append(document)
    return {tag: LOST if LOST in each else each for tag, each in sorted(lists.items())}


def _join(names, depth, streams, given, opened):
    joined = {}
    for name in names:
        is_deeper = len(streams[name]) > depth
        for tag, value in _lists(given[name], streams[name], depth, opened).items() if is_deeper else given[name]:
            joined.setdefault(tag, {})[name] = value
    return [(tag, LOST if LOST in each.values() else each) for tag, each in sorted(joined.items())]
