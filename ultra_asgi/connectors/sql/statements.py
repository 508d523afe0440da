"""Read SQL text just far enough to split it, find its parameters and tell a query from a write."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ultra_asgi.errors import DefinitionError

_TOKEN = re.compile(
    r"""
      (?P<comment> --[^\n]* | /\*.*?\*/ )
    | (?P<placeholder> '?%?\$\{[$_][^}]*\} | \$\{[^}]*\} | \{\{[^}]*\}\} )
    | (?P<quoted> [eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | `[^`]*` | \$(?P<tag>[A-Za-z_]*)\$.*?\$(?P=tag)\$ )
    | (?P<field> (?<![\w$]) \$ (?!(?i:action|identity|partition)\b) \.?[A-Za-z_] )  # SQL Server has those three.
    | (?P<members> (?i:in) \s* (?: :(?P<bare>\w+) | \( \s* :(?P<bracketed>\w+) \s* \) ) )
    | (?P<parameter> (?<![:\w\\]) :(?P<name>\w+) )
    | (?P<word> \w+ )
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
# What SQLAlchemy would take for a parameter, even inside a string or a comment.
_PARAMETER_LIKE = re.compile(r"(?<![:\w\\])(?=:\w+(?![:\w]))")
_QUERIES = {"select", "with", "values", "table", "show", "explain"}
_WRITES = {"insert", "update", "delete", "merge", "into", "create", "execute"}
_TRANSACTION_CONTROL = {"begin", "start", "commit", "end", "rollback"}


class Statement(NamedTuple):
    text: str
    """As `sqlalchemy.text` takes it."""
    parameters: tuple[str, ...]
    lists: frozenset[str]
    """The parameters that follow IN."""
    is_query: bool
    gives_rows: bool

    def limited(self, rows: int) -> "Statement":
        """Have PostgreSQL stop after `rows`, since its client receives a result whole."""
        if not self.is_query or _words(list(_TOKEN.finditer(self.text)))[0] in ("show", "explain"):
            return self
        return self._replace(text=f"SELECT * FROM ({self.text}\n) AS limited LIMIT {rows}")


def read_statements(script: str) -> list[Statement]:
    statements = [_statement(tokens) for tokens in _split(script)]
    if not statements:
        raise DefinitionError("there is no SQL here")
    return statements


def _split(script: str) -> Iterator[list[re.Match[str]]]:
    tokens: list[re.Match[str]] = []
    for token in _TOKEN.finditer(script):
        if token[0] == ";" and not _is_inside_block(_words(tokens)):
            if _words(tokens):
                yield tokens
            tokens = []
        else:
            tokens.append(token)
    if _words(tokens):
        yield tokens


def _words(tokens: list[re.Match[str]]) -> list[str]:
    return [token[0].lower() for token in tokens if token.lastgroup == "word"]


def _is_inside_block(words: list[str]) -> bool:
    """The body of a trigger or a function has semicolons of its own."""
    opened = words.count("begin") + words.count("case")
    return words[:1] == ["create"] and not {"trigger", "function"}.isdisjoint(words[:4]) and opened > words.count("end")


def _statement(tokens: list[re.Match[str]]) -> Statement:
    words = _words(tokens)
    if words[0] in _TRANSACTION_CONTROL:
        raise DefinitionError(f"leave out {words[0].upper()}: a step's statements are one transaction already")
    text, parameters, lists = [], [], set()
    for token in tokens:
        if token.lastgroup in ("placeholder", "field"):
            raise DefinitionError("values are never pasted into SQL; write :name, without quotes, and `bind` it")
        if name := token["bare"] or token["bracketed"]:
            lists.add(name)
            parameters.append(name)
            text.append(f"IN :{name}")
        elif name := token["name"]:
            parameters.append(name)
            text.append(f":{name} ")  # Without the space, SQLAlchemy misses the parameter in `:id::uuid`.
        else:
            text.append(_PARAMETER_LIKE.sub(r"\\", token[0]))
    is_query = words[0] in _QUERIES and _WRITES.isdisjoint(words)
    gives_rows = is_query or "returning" in words
    return Statement("".join(text).strip(), tuple(dict.fromkeys(parameters)), frozenset(lists), is_query, gives_rows)
