"""`ultra replay`"""

import sys
from collections.abc import Collection
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from msgspec import structs

from ultra_asgi.cli.case_tests import checks_signature, name_of, source_of_test
from ultra_asgi.cli.cases import Case, Search
from ultra_asgi.cli.loading import Kinds, Params, note
from ultra_asgi.cli.previewing import AsJson, Limit, Show, run_and_close
from ultra_asgi.cli.reports import print_json, print_report, printable
from ultra_asgi.engine.model import Node
from ultra_asgi.errors import DefinitionError, UltraError, suggest
from ultra_asgi.pipeline import Pipeline
from ultra_asgi.preview import Preview
from ultra_asgi.preview.preview import DEFAULT_LIMIT
from ultra_asgi.preview.schemas import as_json as plain_json


def command(
    id: Annotated[str, typer.Argument(metavar="ID", help="A failed request's id, or a dead letter's.")],
    origin: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="The pipeline, where it has moved or is a dead letter's.")
    ] = None,
    as_test: Annotated[bool, typer.Option("--as-test", help="Write a pytest case instead.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Where the test goes; - is standard output.")
    ] = None,
    folder: Annotated[Path | None, typer.Option("--from", metavar="FOLDER", help="The folder of captures.")] = None,
    run: Annotated[list[str] | None, typer.Option(metavar="STEP", help="Run this step, though it may write.")] = None,
    run_all: Annotated[bool, typer.Option("--run-all", help="Run every step, though some may write.")] = False,
    as_json: AsJson = False,
    show: Show = 3,
    limit: Limit = DEFAULT_LIMIT,
    params: Params = None,
    kinds: Kinds = None,
) -> None:
    """Preview a captured request or a dead letter on the pipeline as it is now, or write a test from it."""
    if as_test and output is None and origin and origin.endswith(".py"):
        output = Path(origin)
        origin = None
    with redirect_stdout(sys.stderr):  # A step's own `print` must not land in the report.
        case = Search(origin, folder, params, kinds).find(id.strip())
    if case.request and not case.request.is_whole:
        note(f"only the first {len(case.body):,} bytes of the body were captured")
    if as_test or output:
        return _write_test(case, output or Path(f"test_{name_of(case)}.py"))
    story = [case.title, f"{f'step {case.step}: ' if case.step else ''}{case.error}"]
    if not as_json:
        print(*map(printable, story), "", sep="\n", flush=True)
    pipeline = _prepared(case, case.pipeline.graph.nodes if run_all else run or ())
    with redirect_stdout(sys.stderr), TemporaryDirectory() as empty:
        sample = case.sample()
        report = run_and_close(pipeline, Preview(empty, limit=limit).run(pipeline, sample, save=False))
    if as_json:
        failure = {"id": case.id, "title": case.title, "step": case.step, "error": case.error}
        print_json({"failure": failure, "input": plain_json(case.sample()), **report.as_json()})
    else:
        print_report(report, show)
    if report.error:
        raise typer.Exit(1)
    if not (as_json or run_all) and any("`preview: true`" in step.reason for step in report.values()):
        note("to run steps that may write, add --run STEP or --run-all")


def _prepared(case: Case, allowed: Collection[str]) -> Pipeline:
    graph = case.pipeline.graph
    for name in set(allowed) - graph.nodes.keys():
        raise DefinitionError(f'--run: no step "{name}"{suggest(name, graph.nodes)}')

    def prepared(node: Node) -> Node:
        if checks_signature(node) and node.name != case.step:  # It passed, but its time has run out since.
            return node.with_attempt(replace(node.attempt, call=lambda request, *_: request, mode="inline"))
        return replace(node, options=structs.replace(node.options, preview=True)) if node.name in allowed else node

    pipeline = Pipeline.from_graph(replace(graph, nodes={name: prepared(node) for name, node in graph.nodes.items()}))
    pipeline.task_settings = case.pipeline.task_settings
    return pipeline


def _write_test(case: Case, file: Path) -> None:
    if str(file) == "-":
        return print(source_of_test(case, Path.cwd()), end="")
    file = file / f"test_{name_of(case)}.py" if file.is_dir() else file
    source = source_of_test(case, file.absolute().parent)
    if file.exists() and file.read_bytes() != source.encode():
        raise UltraError(f"{file} exists already; remove it, or name another file with --output")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(source.encode())
    print(file)
    note("it holds the body in the clear, so read it before you commit it")
