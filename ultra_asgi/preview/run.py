"""One preview: decide which steps must run, run the graph, and make the report and the next preview's cache."""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import msgpack

from ultra_asgi.definition.model import ERROR
from ultra_asgi.document import Binary, Context, Document
from ultra_asgi.document.frozen import Unstorable, freeze, thaw
from ultra_asgi.errors import PipelineError
from ultra_asgi.http.problems import failure_output
from ultra_asgi.http.response import Responder
from ultra_asgi.pipeline import Pipeline
from ultra_asgi.preview.binaries import peek
from ultra_asgi.preview.credentials import Redactor
from ultra_asgi.preview.digests import digest, digest_of_file
from ultra_asgi.preview.fingerprints import Fingerprints, is_subpipeline
from ultra_asgi.preview.recording import Recording
from ultra_asgi.preview.report import Report, ResponseReport, Status, StepReport
from ultra_asgi.preview.roles import Role, assign_roles, depends_on, feeders, last_steps
from ultra_asgi.preview.samples import Sample
from ultra_asgi.preview.schemas import as_json
from ultra_asgi.preview.step_log import NeedsBytes, StepLog, message_of
from ultra_asgi.preview.store import CachedCall, CachedRun, CachedStep, Digests
from ultra_asgi.redaction import serving
from ultra_asgi.steps.files import UNCOMPARABLE

_FAILED_BEFORE = "it failed last time, and the cause may be gone"


class PreviewRun:
    """Call `plan` and then `execute`. The steps that are `left_out` do not run, and keep what the cache has of them."""

    def __init__(
        self, pipeline: Pipeline, sample: Sample, environment: str, limit: int, left_out: Collection[str]
    ) -> None:
        self._pipeline = pipeline
        self._graph = graph = pipeline.graph
        self._sample = sample
        self._environment = environment
        self._limit = limit
        self._left_out = left_out
        self._entry = graph.open_input or next(iter(pipeline.triggers), None)
        self._redactor = Redactor(pipeline.secrets, sample.requests)
        self._fingerprints = Fingerprints(graph)
        self._conditions = self._fingerprints.of_run(environment, limit)
        # `run_params` keep their values, so that cached steps and those that run again see one id or time.
        self._run_params_source = digest((graph.definition.data.get("run_params"), dict(graph.params)))
        self._run_params: dict[str, Any] = {}
        self._run_params_edition = os.urandom(8)
        self._cached: dict[str, CachedStep] = {}
        self._logs: dict[str, StepLog] = {}
        self._outputs: list[Document] = []
        self._error: PipelineError | None = None

    def plan(self, last: CachedRun | None, retry: bool) -> None:
        """Give each step a log, which holds its earlier calls unless the step has changed."""
        why_all_run = "Retry deleted the cache" if retry else _why_all_run(last, self._conditions)
        if last is not None and not why_all_run:
            self._cached = last.steps
            if last.run_params_source == self._run_params_source and (data := self._redactor.put_back(last.run_params)):
                self._run_params_edition, self._run_params = thaw(data)
        for name, role in assign_roles(self._graph, self._left_out).items():
            if name in self._pipeline.triggers and role.does == "sample" and self._sample.is_given:
                role = Role("run")
            edges = [edge for edge in self._graph.inlets[name] if edge.route != ERROR]
            before = [self._logs[each] for edge in edges for each in edge.connection.sources]
            self._logs[name] = StepLog(self._graph.nodes[name], role, self._limit, before)
            if name not in self._left_out:
                self._restore(self._logs[name], why_all_run)
        for log in self._logs.values():
            if log.reason and log.role.does != "skip" and any(each.gave_binary for each in log.feeders):
                log.stop_replaying(log.reason)

    def _restore(self, log: StepLog, why_all_run: str) -> None:
        node, last = log.node, self._cached.get(log.node.name)
        log.fingerprint = self._fingerprints.of_step(node, self._run_params_edition) | {
            "the sample changed": self._sample.digest if node.name == self._entry else b"",
            "what the preview may run changed": digest(_plain_role(log.role)),
        }
        if last is None:
            log.reason = why_all_run or "it has not been previewed before"
        elif reason := self._why_it_runs(log, last):
            log.reason = reason
        elif (calls := self._redactor.put_back(last.calls)) is None:
            log.reason = "a secret in its documents changed"
        else:
            log.restore(last, msgpack.decode(calls, type=list[CachedCall]))
            if last.may_recover:
                log.why_a_call_runs = _FAILED_BEFORE

    def _why_it_runs(self, log: StepLog, last: CachedStep) -> str:
        """Give the reason, or nothing if its calls may come from the cache."""
        for reason, now in log.fingerprint.items():
            if now not in (last.fingerprint.get(reason), last.afterwards.get(reason)):
                return reason
        if str(UNCOMPARABLE) in last.files:
            return "it reads remote files or lists a folder, which may have changed"
        for file, known in last.files.items():
            if digest_of_file(file) != known:
                return f"the file {os.path.basename(file)} changed"
        if is_subpipeline(log.node):
            return "a subpipeline is never cached"
        if last.may_recover and last.gave_binary:  # Later steps cannot compare binary input, so they must all run.
            return _FAILED_BEFORE
        for name, edition in self._editions_before(log).items():
            if last.feeders.get(name) != edition:
                return f'it is downstream of "{name}", which changed or ran again'
        return f"its data holds a {last.unstorable}, which cannot be stored" if last.unstorable else ""

    def _editions_before(self, log: StepLog) -> dict[str, bytes]:
        return {each: self._logs[each].edition for each in feeders(self._graph, log.node.name)}

    async def execute(self) -> None:
        """Each further pass replays fewer steps from the cache, and replays what the passes before it did."""
        while True:
            try:
                async with AsyncExitStack() as cleanup:
                    cleanup.enter_context(serving(next(iter(self._sample.requests), None)))
                    return await self._pass(cleanup)
            except NeedsBytes as need:
                need.log.stop_replaying("")
            for log in self._logs.values():
                log.rewind()

    async def _pass(self, cleanup: AsyncExitStack) -> None:
        recording = Recording(self._graph, self._logs, self._pipeline.task_settings.get("timeout"), cleanup)
        run_params = {name: partial(self._run_param, name, compute) for name, compute in self._graph.run_params.items()}
        pipeline = Pipeline.from_graph(replace(recording.graph, run_params=run_params))
        inputs = self._sample.inputs(cleanup, self._entry is not None and recording.takes_packed(self._entry))
        context = Context(pipeline.params, raw_body=self._sample.raw_body)
        self._outputs = []

        async def keep(outputs: list[Document]) -> None:
            for output in outputs:
                if isinstance(output, Binary):
                    head, _ = await peek(output, cleanup)
                    output = Binary(output.header, head)
                self._outputs.append(output)

        try:
            if self._sample.is_triggered:
                async with aclosing(pipeline.all_outputs(inputs, context)) as outputs:
                    async for output in outputs:
                        await keep([output])
            else:
                await keep(await pipeline.run(inputs[0], context))
        except PipelineError as error:
            self._error = error
            await keep(error.outputs)
            if self._sample.is_triggered:  # How much of a body was read before the failure is a matter of timing.
                self._outputs = [Binary(each.header) if isinstance(each, Binary) else each for each in self._outputs]

    def _run_param(self, name: str, compute: Callable[..., Any], *arguments: Any) -> Any:
        if name not in self._run_params:
            self._run_params[name] = compute(*arguments)
        return self._run_params[name]

    def to_cache(self, origin: str) -> CachedRun:
        steps = {name: self._cached[name] for name in self._left_out if name in self._cached}
        has_run = any(log.ran for log in self._logs.values())
        afterwards = Fingerprints(self._graph) if has_run else self._fingerprints
        for name, log in self._logs.items():
            if name not in self._left_out:
                steps[name] = self._cached_step(log, afterwards.of_surroundings(log.node))
        run_params = []
        with suppress(Unstorable):
            run_params = self._redactor.cut_out(freeze((self._run_params_edition, self._run_params)))
        return CachedRun(self._conditions, steps, self._run_params_source, run_params, os.fsencode(origin))

    def _cached_step(self, log: StepLog, afterwards: Digests) -> CachedStep:
        # What this run did not get to stays as good as it was.
        calls = log.known_calls() if self._error or self._left_out else log.calls
        lasting = [call for call in calls if not call.may_recover]
        return CachedStep(
            fingerprint=log.fingerprint,
            afterwards=afterwards,
            edition=log.edition,
            feeders=self._editions_before(log),
            files=log.files(),
            calls=self._redactor.cut_out(msgpack.encode([] if log.unstorable else lasting)),
            gave_binary=log.gave_binary,
            may_recover=len(lasting) < len(calls),
            unstorable=log.unstorable,
        )

    def report(self, seconds: float) -> Report:
        graph, error, conceal = self._graph, self._error, self._redactor.conceal
        cut = [name for name, log in self._logs.items() if log.is_cut or (name == self._entry and self._sample.is_cut)]
        after_a_cut = graph.reach(cut)
        steps = {name: self._step_report(self._logs[name], name in after_a_cut) for name in graph.nodes}
        outputs = [conceal(each) for each in self._outputs]
        message, step = (conceal(str(error)), error.step) if error else (None, None)
        return Report(graph.name, self._environment, seconds, steps, outputs, message, step, self._response(outputs))

    def _step_report(self, log: StepLog, is_partial: bool) -> StepReport:
        conceal = self._redactor.conceal
        status, reason = self._status(log)
        return StepReport(
            name=log.node.name,
            kind=log.node.kind,
            status=status,
            ran=log.ran and log.role.runs,
            reason=conceal(reason),
            seconds=sum(call.seconds for call in log.calls),
            partial=is_partial,
            errors=[conceal(message_of(error)) for error in log.errors],
            _inputs=lambda: [conceal(snapshot()) for snapshot in log.inputs],
            _outputs=lambda: [conceal(each) for snapshot in log.batches for each in snapshot()],
        )

    def _status(self, log: StepLog) -> tuple[Status, str]:
        role = log.role
        if role.does == "skip" or (role.does == "sample" and log.calls):
            return "skipped", role.reason
        if not log.calls and not log.ran:
            return "skipped", self._why_unreached(log)
        reason = (log.reason or log.why_a_call_runs) if log.ran else "it and all that feeds it are unchanged"
        if covered := [call.covered_failure for call in log.calls if call.covered_failure]:
            reason += f"; a fallback stood in for {covered[0]}"
        if role.lacks:
            reason += (
                f"; {role.reason}" if role.reason else f'; nothing came by way of "{role.lacks}", which is skipped'
            )
        if log.errors:
            return "failed", reason
        return "ran" if log.ran else "cached", reason

    def _why_unreached(self, log: StepLog) -> str:
        edges = self._graph.inlets[log.node.name]
        if edges and all(edge.route == ERROR for edge in edges):
            return "no failure took its error route"
        if self._error is not None:
            return f'the run failed at "{self._error.step}" before any document reached it'
        return depends_on(log.role.lacks) if log.role.lacks else "no document reached it"

    def _response(self, outputs: list[Document]) -> ResponseReport | None:
        if self._graph.open_input is None or (self._error is None and self._is_answer_skipped()):
            return None
        request = self._redactor.conceal(dict(next(iter(self._sample.requests), {})))
        responder = Responder(False, lambda _: request, self._pipeline.task_settings.get("echo_headers", ()))
        try:
            status, headers, body = responder.respond(self._answer(outputs), None)
        except Exception as unsendable:
            status, headers, body = responder.respond(failure_output(unsendable, "preview"), None)
        return ResponseReport(status, headers, body if isinstance(body, bytes) else b"".join(body))

    def _answer(self, outputs: list[Document]) -> Document:
        if self._error is not None:
            return self._redactor.conceal(failure_output(self._error, "preview"))
        binary = next((each for each in outputs if isinstance(each, Binary)), None)
        if self._sample.is_triggered:
            return binary or {"content": as_json(outputs)}
        if binary is not None and any(each.continues for each in self._graph.connections):
            return binary  # A bad row's report does not take the place of the stream that it is about.
        if not outputs:
            return None
        # Outputs are in the order that their steps are written.
        ends = {op.node.name for op in self._pipeline.plan.outputs if op.node and self._logs[op.node.name].batches}
        first = next((name for name in self._graph.nodes if name in ends), None)
        return outputs[0] if first is None else self._pipeline.as_response(first, outputs[0])

    def _is_answer_skipped(self) -> bool:
        for name in last_steps(self._graph):
            if self._logs[name].batches and not self._sample.is_triggered:
                return False
            if self._logs[name].role.lacks:
                return True
        return False


def _why_all_run(last: CachedRun | None, conditions: Mapping[str, bytes]) -> str:
    if last is None:
        return "no earlier preview is in the cache"
    return next((reason for reason, now in conditions.items() if last.conditions.get(reason, now) != now), "")


def _plain_role(role: Role) -> object:
    return role.does, bool(role.lacks), [_plain_role(each) for each in (role.inner or {}).values()]
