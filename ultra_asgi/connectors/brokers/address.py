"""A broker's URL, which never shows its password."""

import os
import re
from collections.abc import Collection
from urllib.parse import parse_qsl, unquote

from ultra_asgi.errors import DefinitionError, suggest

BROKERS = {
    **dict.fromkeys(("sqlite", "sqlite3"), "sqlite"),
    **dict.fromkeys(("nats", "tls"), "nats"),
    **dict.fromkeys(("redis", "rediss"), "redis"),
    **dict.fromkeys(("amqp", "amqps"), "amqp"),
    **dict.fromkeys(("stomp", "stomp+ssl", "stomps"), "stomp"),
    "file": "folder",
}
OPTIONS: dict[str, Collection[str]] = {"nats": ("replicas", "credentials"), "stomp": ()}
"""The other brokers' options go to their clients."""

_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+]*)://(?P<rest>.*)", re.DOTALL)
_HOST = r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::\d{1,5})?"
_PLACE = re.compile(rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?P<path>/[^?#]*)?(?:\?(?P<query>[^#]*))?")


class Address:
    """`path` is a file's for the local brokers, and whatever follows the hosts for the others."""

    def __init__(self, url: str, folder: str = "") -> None:
        """A relative path starts at `folder`, or else at the working one."""
        if not (found := _URL.fullmatch(url.strip())):
            raise DefinitionError("a broker's URL looks like sqlite:///queue.db or nats://host:4222")
        self.scheme, rest = found["scheme"].lower(), found["rest"]
        if self.scheme not in BROKERS:
            raise DefinitionError(f'no broker "{self.scheme}"{suggest(self.scheme, BROKERS)}')
        self.broker = BROKERS[self.scheme]
        self.user = self.password = self.query = ""
        self.hosts: list[str] = []
        self._secrets: list[str] = []
        self.is_local = self.broker in ("sqlite", "folder")
        if self.is_local:
            self._read_file(rest, folder)
        else:
            self._read_server(rest)

    def _read_file(self, rest: str, folder: str) -> None:
        if self.broker == "folder":
            path, start = re.sub(r"^localhost(?=/)", "", rest), "file://"
            hint = "name a folder, as in file://relative or file:///absolute"
        else:
            path, start = rest[1:] if rest.startswith("/") else "", "sqlite:///"
            hint = "name a file, as in sqlite:///relative.db or sqlite:////absolute.db"
        if path in ("", ":memory:") or "?" in path:
            raise DefinitionError(f"{hint}, without options")
        self.path = os.path.abspath(os.path.join(folder, os.path.expanduser(unquote(path))))
        self._shown = start + self.path  # In full, so that two processes in different folders are easy to spot.

    def _read_server(self, rest: str) -> None:
        # The last "@" ends the credentials, so a password may hold any character but "%" as it is.
        servers = [each.rpartition("@") for each in re.split(rf",\s*{re.escape(self.scheme)}://", rest)]
        credentials = servers[0][0]
        if not (found := _PLACE.fullmatch(",".join(place for _, _, place in servers))):
            raise DefinitionError(f"expected {self.scheme}://[user:password@]host[:port]")
        user, colon, password = credentials.partition(":")
        self.user, self.password = unquote(user), unquote(password)
        self.hosts, self.path, self.query = found["hosts"].split(","), found["path"] or "", found["query"] or ""
        hidden = [password if colon else user, self.options.get("password", "")]  # A lone name may be a token.
        self._secrets = [form for each in hidden if each for form in (each, unquote(each))]
        self._shown = f"{self.scheme}://{found['hosts']}{self.path}"
        self._check_server()

    def _check_server(self) -> None:
        """Refuse what a client would pass over in silence."""
        if self.broker != "nats" and len(self.hosts) > 1:
            raise DefinitionError(f"{self.scheme}:// takes one host; for several, name their load balancer")
        if self.broker == "redis" and not re.fullmatch(r"/?\d*/?", self.path):
            raise DefinitionError(f"after the host comes the database's number, as in {self.scheme}://host/0")
        known = OPTIONS.get(self.broker, self.options)
        for name in self.options.keys() - known:
            raise DefinitionError(f'{self.scheme}:// has no option "{name}"{suggest(name, known)}')
        if self.options.get("replicas", "1") not in ("1", "2", "3", "4", "5"):
            raise DefinitionError("`replicas` must be 1 to 5")

    @property
    def options(self) -> dict[str, str]:
        return dict(parse_qsl(self.query))

    def scrub(self, text: str) -> str:
        """Take the credentials out of what a client library said."""
        text = re.sub(r"(?<=://)\S*@", "", text)
        for secret in self._secrets:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
        return text

    def __repr__(self) -> str:
        return self._shown
