"""Turn a finished trial into its report."""

from typing import Any

from ultra_asgi.definition.model import ERROR
from ultra_asgi.document import Binary, Document
from ultra_asgi.http.problems import failure_output
from ultra_asgi.http.response import Responder
from ultra_asgi.preview.report import Report, Response, Status, StepReport
from ultra_asgi.preview.roles import depends_on, last_steps
from ultra_asgi.preview.schemas import as_json
from ultra_asgi.preview.tracks import Track, message_of
from ultra_asgi.preview.trial import Trial


def report_of(trial: Trial, environment: str, seconds: float) -> Report:
    graph, error, conceal = trial.pipeline.graph, trial.error, trial.secrets.conceal
    cut = [name for name, track in trial.tracks.items() if track.is_cut]
    partial = graph.reach(cut + ([trial.entry] if trial.sample.is_cut and trial.entry else []))
    steps = {name: _step(trial, trial.tracks[name], name in partial) for name in graph.nodes}
    outputs = [conceal(each) for each in trial.outputs]
    message, step = (conceal(str(error)), error.step) if error else (None, None)
    return Report(graph.name, environment, seconds, steps, outputs, message, step, _response(trial, outputs))


def _step(trial: Trial, track: Track, is_partial: bool) -> StepReport:
    conceal, node = trial.secrets.conceal, track.node
    arrivals, batches = track.inputs, track.batches

    def inputs() -> list[Document]:
        return [conceal(snapshot()) for snapshot in arrivals]

    def outputs() -> list[Document]:
        return [conceal(each) for snapshot in batches for each in snapshot()]

    status, reason = _status(trial, track)
    errors = [conceal(message_of(error)) for error in track.errors]
    seconds, ran = sum(call.seconds for call in track.calls), track.ran and track.role.part == "run"
    return StepReport(node.name, node.kind, status, ran, conceal(reason), seconds, is_partial, errors, inputs, outputs)


def _status(trial: Trial, track: Track) -> tuple[Status, str]:
    role = track.role
    if role.part == "skip" or (role.part == "sample" and track.calls):
        return "skipped", role.reason
    if not track.calls and not track.ran:
        return "skipped", _why_unreached(trial, track)
    reason = (track.reason or track.why_a_call_runs) if track.ran else "it and all that feeds it are unchanged"
    if excused := next((call.excused for call in track.calls if call.excused), ""):
        reason += f"; a fallback stood in for {excused}"
    if role.lacks:
        reason += f"; {role.reason}" if role.reason else f'; nothing came by way of "{role.lacks}", which is skipped'
    return "failed" if track.errors else "ran" if track.ran else "cached", reason


def _why_unreached(trial: Trial, track: Track) -> str:
    edges = trial.pipeline.graph.inlets[track.node.name]
    if edges and all(edge.route == ERROR for edge in edges):
        return "no failure took its error route"
    if trial.error is not None:
        return f'the run failed at "{trial.error.step}" before any document reached it'
    return depends_on(track.role.lacks) if track.role.lacks else "no document reached it"


def _response(trial: Trial, outputs: list[Document]) -> Response | None:
    pipeline, error, conceal = trial.pipeline, trial.error, trial.secrets.conceal
    if pipeline.graph.open_input is None or (error is None and _is_answer_skipped(trial)):
        return None
    request = conceal(dict(next(iter(trial.sample.requests), {})))
    responder = Responder(False, lambda _: request, pipeline.task_settings.get("echo_headers", ()))
    binary = next((each for each in outputs if isinstance(each, Binary)), None)
    answer: Any = next(iter(outputs), None)
    if error is not None:
        answer = conceal(failure_output(error, "preview"))
    elif trial.sample.is_triggered:
        answer = binary or {"content": as_json(outputs)}
    elif binary is not None and any(each.continues for each in pipeline.graph.connections):
        answer = binary  # A bad row's report does not take the place of the stream that it is about.
    try:
        status, headers, body = responder.respond(answer, None)
    except Exception as unsendable:
        status, headers, body = responder.respond(failure_output(unsendable, "preview"), None)
    return Response(status, headers, body if isinstance(body, bytes) else b"".join(body))


def _is_answer_skipped(trial: Trial) -> bool:
    for name in last_steps(trial.pipeline.graph):
        track = trial.tracks[name]
        if track.batches and not trial.sample.is_triggered:
            return False
        if track.role.lacks:
            return True
    return False
