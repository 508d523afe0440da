"""`ultra schema`"""

import json
from typing import Annotated

import typer

from ultra_asgi.definition.reference import steps_page
from ultra_asgi.definition.schema import file_schema
from ultra_asgi.steps.contract import KINDS, POLICIES


def command(
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the reference of the steps instead.")] = False,
) -> None:
    """Print the JSON Schema of pipeline files."""
    kinds, policies = KINDS.load(), POLICIES.load()
    print(steps_page(kinds, policies) if markdown else json.dumps(file_schema(kinds, policies), indent=2))
