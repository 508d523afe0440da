"""Read `${NAME}` from the environment. No other module knows how a variable is written."""

import os
import re

from ultra_asgi.errors import DefinitionError
from ultra_asgi.redaction import Secrets

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
CAPITAL_VARIABLE = re.compile(r"\$\{[A-Z_][A-Z0-9_]*\}")
"""Where `${...}` may also hold an expression, as in a URL, only a name in capitals is a variable."""

_MISSPELLED = re.compile(r"\$\{(?![A-Za-z_]\w*\})\s*([A-Za-z_]\w*)[^}]*\}|^\$([A-Z]+_[A-Z0-9_]+)$")


def expand_variables(text: str, secrets: Secrets | None = None, setting: str = "") -> str:
    """Replace each `${NAME}`. One that is unset or empty is a mistake.

    `secrets` learns what must be hidden from now on, of the variables and of the `setting` that `text` is given for.
    """

    def read(found: re.Match[str]) -> str:
        if not (value := os.environ.get(found[1])):
            raise DefinitionError(f"the environment variable {found[1]} is not set; set it before loading the pipeline")
        if secrets is not None:
            secrets.add_variable(found[1], value)
        return value

    expanded = VARIABLE.sub(read, text)
    if secrets is not None:
        secrets.add_setting(setting, expanded)
    return expanded


def check_spelling(text: str) -> None:
    """Refuse what was meant as a variable, but would be taken as text."""
    if found := _MISSPELLED.search(text):
        raise DefinitionError(f"write a variable as ${{{found[1] or found[2]}}}, with no spaces or default")
