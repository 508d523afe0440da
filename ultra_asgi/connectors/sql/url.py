"""Read a database's URL. The form is SQLAlchemy's, where a password may hold any character but `@`."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from ultra_asgi.errors import DefinitionError

_URL = re.compile(
    r"(?P<backend>\w+)(?:\+(?P<library>\w+))?://(?:(?P<username>[^:/]*)(?::(?P<password>[^@]*))?@)?"
    r"(?P<host>[^/?]*)(?:/(?P<database>[^?]*))?(?:\?(?P<options>.*))?",
    re.DOTALL,
)


class Url(NamedTuple):
    backend: str
    library: str
    username: str | None
    password: str | None
    host: str
    """With its port, as it was written."""
    database: str
    options: list[tuple[str, str]]


def read_url(text: str, username: str | None, password: str | None) -> Url:
    """A `username` or a `password` replaces the URL's."""
    found = _URL.fullmatch(text.strip())
    if found is None:
        raise DefinitionError("expected a URL such as sqlite:///shop.db or postgresql://user@host/shop")
    if "@" in found["host"]:
        raise DefinitionError("the URL's password holds an @; write it as %40, or give `password` apart")
    if username is None and found["username"]:
        username = unquote(found["username"])
    if password is None and found["password"]:
        password = unquote(found["password"])
    database, options = unquote(found["database"] or ""), parse_qsl(found["options"] or "")
    return Url(found["backend"], found["library"] or "", username, password, found["host"], database, options)
