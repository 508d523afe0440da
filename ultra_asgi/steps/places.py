"""Where a file step may read and write: a path, as written or computed, that is confined to a root folder."""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from ultra_asgi.document import Document
from ultra_asgi.errors import DefinitionError, HTTPError
from ultra_asgi.expressions import Expression, quote, to_text, type_name
from ultra_asgi.settings.conversion import unknown_params
from ultra_asgi.settings.variables import expand_variables
from ultra_asgi.steps.contract import Setup

_EXPRESSION = re.compile(r"""[$'"`(]|_\w+\s*(?:[+?|]|$)|_\w+\.\w+\(|[\w.]+\(.*\$|.*\+\s*['"$]""")
_MISPLACED_VALUE = re.compile(r"[/{]\$(?!\{)|\$\{(?![A-Z_][A-Z0-9_]*\})")
_OF_THE_APP = re.compile(
    r"(?:^|/)\.|\.(?:py[cdiw]?|pth|so|ya?ml|slp|toml|ini|env|sql|pem|key|(?:db|sqlite3?)(?:-\w+)?)\Z", re.IGNORECASE
)


class Place:
    def __init__(self, setup: Setup, path: str, root: str | None) -> None:
        self._root = Path(os.path.realpath(setup.folder / expand_variables(root or ".", setup.secrets)))
        self._path = _expression(setup, path)
        self.is_from_data = self._path.reads != frozenset()
        self._guards_app = root is None and self.is_from_data
        """The pipeline's folder also holds its code, secrets and databases, which no client may choose."""
        self.known: Path | None = None
        """The file, where the params at load decide it."""
        if not self.is_from_data and self._path.is_deterministic:
            try:
                self.known = self.confine(self.name({}, setup.params))
            except HTTPError as error:
                if not self._path.params:
                    setup.mistake(f"{error}; set `root` to a folder that holds it", "path")

    def name(self, document: Document, params: Mapping[str, Any]) -> str:
        name = self._path.evaluate(document, params)
        if not isinstance(name, str | int) or isinstance(name, bool):
            raise HTTPError(400, f"a file's path must be text, not {type_name(name)}")
        return to_text(name)

    def confine(self, name: str) -> Path:
        """Follow links, and refuse a file that lies outside the root."""
        # `..` could leave the folder that the author put before a value, and still be inside the root.
        climbs = not self._path.is_constant and ".." in PurePath(name).parts
        if not name or "\0" in name or len(name) > 4096 or name.endswith("/"):
            raise HTTPError(400, f'"{name[:100]}" is not the path of a file')
        path = Path(os.path.realpath(self._root / name))
        if climbs or path == self._root or not path.is_relative_to(self._root):
            raise HTTPError(403, f'the path "{name[:100]}" leads outside its folder')
        if self._guards_app and _OF_THE_APP.search(self.relative(path)):
            raise HTTPError(403, f'"{name[:100]}" may be one of the app\'s own files; the step needs a `root` for it')
        return path

    def relative(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()


def _expression(setup: Setup, path: str) -> Expression:
    """A path is plain text, unless it begins as an expression does or adds quoted text."""
    if path.startswith("${") or not _EXPRESSION.match(path):
        if _MISPLACED_VALUE.search(path):
            setup.mistake("to put a value in a path, write an expression: \"'out/' + $name\"", "path")
            return Expression(quote("_"))
        return Expression(quote(expand_variables(path, setup.secrets)))
    try:
        expression = Expression(path)
        if unknown := unknown_params(expression, setup.params):
            raise DefinitionError(*unknown)
    except DefinitionError as error:
        setup.mistake(f'{error}; if this is a file\'s name, begin it with "./"', "path")
        return Expression(quote("_"))
    return expression
