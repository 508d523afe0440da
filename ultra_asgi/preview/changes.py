"""Decide which steps must run, and say why."""

from collections.abc import Mapping
from pathlib import Path

from ultra_asgi.engine.model import Graph, Node
from ultra_asgi.preview.digests import digest_of_file
from ultra_asgi.preview.fingerprints import Fingerprint, is_subpipeline
from ultra_asgi.preview.records import Digests, RunRecord, StepRecord

FAILED_BEFORE = "it failed last time, and the cause may be gone"


def why_all_run(last: RunRecord | None, conditions: Digests, retry: bool) -> str:
    if retry:
        return "Retry deleted the cache"
    if last is None:
        return "no earlier preview is in the cache"
    return next((reason for reason, now in conditions.items() if last.conditions.get(reason, now) != now), "")


def feeders(graph: Graph, step: str) -> list[str]:
    return list(dict.fromkeys(name for edge in graph.inlets[step] for name in edge.connection.sources))


def why_it_runs(node: Node, now: Fingerprint, last: StepRecord | None, editions: Mapping[str, bytes]) -> str:
    """Give the reason, or nothing if its calls may come from the cache. `editions` are those of its feeders."""
    if last is None:
        return "it has not been previewed before"
    if changed := [name for name, value in now.facets.items() if last.facets.get(name) != value]:
        return f"{' and '.join(changed[:2])} changed"
    if any(last.variables.get(name, value) != value for name, value in now.variables.items() if name not in last.state):
        return "code or a value that its function uses changed"
    for file, known in last.files.items():
        if digest_of_file(Path(file)) != known:
            return f"the file {Path(file).name} changed"
    if is_subpipeline(node):
        return "a subpipeline is never cached"
    if last.may_recover and last.gave_binary:  # Later steps cannot compare binary input, so they must all run.
        return FAILED_BEFORE
    for name, edition in editions.items():
        if last.feeders.get(name) != edition:
            return f'it is downstream of "{name}", which changed or ran again'
    return f"its data holds a {last.unstorable}, which cannot be stored" if last.unstorable else ""
