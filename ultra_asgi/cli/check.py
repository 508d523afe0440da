"""`ultra check`"""

import typer

from ultra_asgi.cli.environment import EnvFile
from ultra_asgi.cli.loading import Kinds, Params, Paths, load_all, pipeline_files, task_of
from ultra_asgi.errors import DefinitionError


def command(paths: Paths, params: Params = None, kinds: Kinds = None, env_file: EnvFile = None) -> None:
    """List every mistake in pipeline files; exit 1 if there is any."""
    try:
        pipelines = load_all(pipeline_files(paths), params, kinds)
        for pipeline in pipelines.values():
            if pipeline.graph.open_input is not None:
                task_of(pipeline)
    except DefinitionError as error:
        print(error)
        raise typer.Exit(1) from None
    for file in pipelines:
        print(f"{file}: OK")
