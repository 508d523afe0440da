"""A graph's linked code, and how one run of it ends: well, or through the failed step's error routes."""

from collections.abc import Callable, Container, Mapping
from functools import cached_property
from typing import Any

from ultra_asgi.document import Binary, Context, Document
from ultra_asgi.document.copies import copy_output
from ultra_asgi.engine.link import Linked, error_documents, link
from ultra_asgi.engine.model import Graph
from ultra_asgi.engine.plan import Plan, Targets, error_targets, plan_recoveries, plan_run
from ultra_asgi.engine.runtime.failures import Failure
from ultra_asgi.engine.runtime.run import Run
from ultra_asgi.errors import HTTPError, PipelineError, is_refusal


class Held(Run):
    """Keeps every output until the run has ended."""

    def __init__(self, params: Mapping[str, Any], context: Context | None) -> None:
        super().__init__(params, context)
        self._by_step: dict[int, list[Document]] = {}

    def emit(self, number: int, output: Document) -> None:
        self._by_step.setdefault(number, []).append(output)
        if type(output) is Binary:
            self.release_pipes()

    def outputs(self, steps: Container[int] | None = None) -> list[Document]:
        """List them, or those of some `steps`, in the order that their steps are written."""
        outputs: list[Document] = []
        for number in sorted(self._by_step):
            if steps is None or number in steps:
                outputs += self._by_step[number]
        return outputs


class Program:
    """Runs `graph` on inputs that go to the step `entry`. Each function is generated at its first use."""

    def __init__(self, graph: Graph, entry: str | None) -> None:
        self.graph = graph
        self.entry = entry
        self.plan = plan_run(graph, entry)
        self._recoveries: dict[Targets, Linked] = {}
        self._copies_outputs = any(isinstance(each, dict | list) for each in graph.params.values())
        """An output may hold a param's list, and whoever gets it may change it."""
        actions = [node.action for node in graph.nodes.values()]
        self.takes_context = any(action.second == "context" for action in actions)
        self.is_inline = all(action.mode == "inline" and action.shape in ("one", "route") for action in actions)
        if self.is_inline:
            plans = (self.plan, *self._recovery_plans.values())
            self.is_inline = not any(scope.is_driven for plan in plans for scope in plan.scopes[1:])

    @cached_property
    def _recovery_plans(self) -> dict[Targets, Plan]:
        return plan_recoveries(self.graph)

    @cached_property
    def needs_stream(self) -> bool:
        """Whether several inputs must go through as one stream, instead of as one run each."""
        return any(each.continues for each in self.graph.connections) or any(
            node.action.shape not in ("one", "route") or node.action.source for node in self.graph.nodes.values()
        )

    @cached_property
    def main(self) -> Linked:
        return link(self.plan, "run_steps")

    @cached_property
    def for_many(self) -> Linked | None:
        """The function that takes a stream of inputs as its document, where the graph's joins allow one."""
        plan = plan_run(self.graph, self.entry, many=True)
        return None if plan.mistakes else link(plan, "run_steps")

    @property
    def source(self) -> str:
        return "\n\n".join([self.main.source, *(self._recovery(targets).source for targets in self._recovery_plans)])

    async def execute(self, call: Callable[..., Any], document: Document, run: Run, error_routes: bool = True) -> None:
        """Run to the end, or raise `PipelineError`. Without `error_routes`, only a refusal's fire."""
        try:
            if (waiting := call(document, run)) is not None:
                await waiting
            return
        except Failure as caught:
            failure = caught
        raise await self.recover(failure, run.params, run.context, error_routes or is_refusal(failure.error))

    async def run(self, document: Document, params: Mapping[str, Any], context: Context | None) -> list[Document]:
        held = Held(params, context)
        try:
            if (waiting := self.main.call(document, held)) is not None:
                await waiting
            return self._for_caller(held.outputs())
        except Failure as caught:
            failure = caught
        error = await self.recover(failure, params, context)
        error.outputs = self._for_caller(held.outputs() + error.outputs)
        raise error

    def _for_caller(self, outputs: list[Document]) -> list[Document]:
        return list(map(copy_output, outputs)) if self._copies_outputs else outputs

    async def recover(
        self, first: Failure, params: Mapping[str, Any], context: Context | None, error_routes: bool = True
    ) -> PipelineError:
        """Follow the error routes of a failure, and of any failure on them. Give the run's error."""
        outputs: list[Document] = []
        answers: list[Document] = []
        failures = [first]
        for failure in failures if error_routes else ():
            if not any(targets := error_targets(self.graph, self._step(failure))):
                continue
            held, errors = Held(params, context), list(error_documents(self.graph, failure).values())
            try:
                if (waiting := self._recovery(targets).call(errors, held)) is not None:
                    await waiting
            except Failure as another:
                failures.append(another)
            outputs += held.outputs()
            answers += held.outputs(self._recovery_plans[targets].steps_whose_output_is("response"))
        error = first.as_error(self._step(first), self.graph.secrets)
        error.outputs, error.answer = outputs, self._answer(answers, failures)
        for failure in failures:
            self.graph.report(failure.number)
        for failure in failures[1:]:
            error.add_note(f"Then, on an error route, {failure.as_error(self._step(failure), self.graph.secrets)}")
        return error

    def _answer(self, outputs: list[Document], failures: list[Failure]) -> Any:
        """Give what the author chose to answer a failed run with. What a notifying step gets or meets is no answer."""
        for output in outputs:
            if isinstance(output, dict) and "content" in output:
                return output
        first, last = failures[0], failures[-1]
        if isinstance(first.error, PipelineError) and first.error.answer is not None:  # A child pipeline's.
            return first.error.answer
        is_chosen = last is not first and self.graph.numbered[last.number].action.chooses_errors
        return last.error if is_chosen and type(last.error) is HTTPError else None

    def _step(self, failure: Failure) -> str:
        return self.graph.numbered[failure.number].name

    def _recovery(self, targets: Targets) -> Linked:
        if targets not in self._recoveries:
            name = f"error_routes_{list(self._recovery_plans).index(targets) + 1}"
            self._recoveries[targets] = link(self._recovery_plans[targets], name)
        return self._recoveries[targets]
