"""Evaluate the expressions of the steps that a preview skipped because they write, and send nothing.

A step that calls another system makes a request and then sends it. Here the sending is replaced, so what is left can
only compute. A step that does not declare those two parts is not called at all.
"""

from contextlib import aclosing, suppress
from dataclasses import replace
from typing import NoReturn

from ultra_asgi.document import Binary, Context, Document
from ultra_asgi.engine.runtime.run import Failure
from ultra_asgi.errors import describe_error
from ultra_asgi.pipeline import Pipeline
from ultra_asgi.preview.report import Report
from ultra_asgi.steps.contract import Action
from ultra_asgi.steps.contract.calls import as_async, as_batches


class _Unsent(Exception):
    """The request is made, and goes no further."""


async def rehearse(pipeline: Pipeline, report: Report) -> None:
    """Where a skipped step could not make its request, put that failure in the `report` of a run that had none."""
    graph = pipeline.graph
    context = Context(pipeline.params)
    second = {"params": (graph.start(pipeline.params, context),), "context": (context,), None: ()}
    for name in graph.order if report.error is None else ():
        node, step = graph.nodes[name], report[name]
        if step.status != "skipped" or node.attempt.each_call is None:
            continue
        action = node.attempt.each_call(lambda send: replace(send, call=_refuse))
        try:
            for document in step.inputs:
                if not isinstance(document, Binary):  # A report has only the head of one.
                    await _make_request(action, document, *second[action.second])
        except Exception as error:
            step.status, step.reason = "failed", "it was not run, but its expressions were evaluated"
            step.errors.append(graph.secrets.hide(describe_error(error)))
            report.error, report.failed_step = str(Failure(node.number, error).as_error(name, graph.secrets)), name
            return


async def _refuse(*_: object) -> NoReturn:
    raise _Unsent


async def _make_request(action: Action, document: Document, *more: object) -> None:
    with suppress(_Unsent):
        if action.is_stream:
            async with aclosing(as_batches(action)(document, *more)) as batches:
                await anext(batches, None)
        else:
            await as_async(action)(document, *more)
