"""What the commands that preview share: their options, the sample, and the event loop."""

import asyncio
from collections.abc import Awaitable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from ultra_asgi.cli.loading import note
from ultra_asgi.cli.run import read_inputs
from ultra_asgi.pipeline import Pipeline
from ultra_asgi.preview.preview import MAX_LIMIT

T = TypeVar("T")

Input = Annotated[
    Path | None,
    typer.Option(
        "--input",
        metavar="FILE",
        help="The sample: JSON, or any file for a pipeline that takes binary data. By default NAME.sample.json.",
    ),
]
Environment = Annotated[str, typer.Option("--env", metavar="NAME", help="Another one than last time runs every step.")]
Limit = Annotated[int, typer.Option("--limit", min=1, max=MAX_LIMIT, help="Documents for each step.")]
Show = Annotated[int, typer.Option("--show", min=0, help="Documents to print for each step.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")]


def origin_of(sample: Path | None) -> str:
    return str(sample.resolve()) if sample and sample.is_file() else ""


def note_no_sample(pipeline: Pipeline, file: Path) -> None:
    if pipeline.graph.open_input is not None or pipeline.triggers:
        suffix = "csv (or .xml...)" if pipeline.task_settings.get("view") == "binary" else "json"
        note(f"the input was empty; give a sample with --input FILE, or save one as {file.stem}.sample.{suffix}")


def read_sample(pipeline: Pipeline, file: Path | None) -> Any:
    if file is None:
        return None
    inputs = read_inputs(pipeline, file)
    is_stream = pipeline.task_settings.get("type") == "triggered" and pipeline.task_settings.get("view") != "binary"
    if not is_stream and len(inputs) != 1:
        advice = "give one, or make the pipeline take a stream with `task: {type: triggered}`"
        raise typer.BadParameter(f"{file} holds {len(inputs)} documents; {advice}", param_hint="--input")
    return list(inputs) if is_stream else inputs[0]


def run_and_close(pipeline: Pipeline, work: Awaitable[T]) -> T:
    async def closing() -> T:
        try:
            return await work
        finally:
            await pipeline.aclose()

    return asyncio.run(closing())
