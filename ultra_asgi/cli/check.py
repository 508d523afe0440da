"""`ultra check`"""

import typer

from ultra_asgi.cli.environment import EnvFile
from ultra_asgi.cli.loading import Kinds, Params, Paths, load_all, pipeline_files, task_of
from ultra_asgi.cli.site import check_clashes
from ultra_asgi.errors import DefinitionError


def command(paths: Paths, params: Params = None, kinds: Kinds = None, env_file: EnvFile = None) -> None:
    """List every mistake in pipeline files; exit 1 if there is any."""
    try:
        pipelines = load_all(pipeline_files(paths), params, kinds)
        check_clashes([task_of(each) for each in pipelines.values() if each.graph.open_input is not None])
    except DefinitionError as error:
        print(error)
        raise typer.Exit(1) from None
    for file in pipelines:
        print(f"{file}: OK")
