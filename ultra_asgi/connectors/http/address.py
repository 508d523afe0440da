"""Take a URL apart into where to connect and what to ask for. The host that is checked is the one that is called."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urljoin

_URL = re.compile(r"(https?)://(?:([^/?#\\]*)@)?([^/?#]{1,300}+)((?:[/?][^#]*)?)(?:#.*)?", re.IGNORECASE | re.DOTALL)
_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^\x00-\x20\x7f:@\[\]\\%]+))(?::([0-9]{0,5}))?")
_UNSENDABLE = re.compile(r'[^!-~]|["<>]')
_USUAL_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int
    authority: str
    """The host as a `Host` header spells it, with the port unless that is the scheme's own."""

    @property
    def has_usual_port(self) -> bool:
        return self.port == _USUAL_PORTS[self.scheme]


class Address(NamedTuple):
    origin: Origin
    target: str
    """The path and the query, as they are sent."""
    userinfo: str | None

    def __str__(self) -> str:
        return f"{self.origin.scheme}://{self.origin.authority}{self.target}"

    @property
    def query(self) -> str:
        return self.target.partition("?")[2]

    def join(self, reference: str) -> "Address":
        return parse_address(urljoin(str(self), reference))


def parse_address(url: str) -> Address:
    """Keep every escape as it is written, and escape only what cannot be sent."""
    parts = _URL.fullmatch(url)
    if parts is None:
        raise ValueError("a URL must begin with http:// or https:// and a host")
    scheme, userinfo, authority, target = parts.groups()
    if not target.startswith("/"):
        target = "/" + target
    if _UNSENDABLE.search(target):
        target = _UNSENDABLE.sub(lambda found: quote(found[0]), target)
    if "/." in target:
        target = _without_dot_segments(target)
    return Address(_origin(scheme, authority), target, userinfo)


@lru_cache(maxsize=256)
def _origin(scheme: str, authority: str) -> Origin:
    scheme = scheme.lower()
    parts = _HOST_AND_PORT.fullmatch(authority.lower())
    if parts is None or int(parts[3] or 0) > 65535:
        raise ValueError("the URL is not valid: its host or port is malformed")
    ipv6, name, digits = parts.groups()
    host = ipv6 or _ascii_name(name)
    port = int(digits or _USUAL_PORTS[scheme])
    spelled = f"[{host}]" if ipv6 else host
    if port != _USUAL_PORTS[scheme]:
        spelled += f":{port}"
    return Origin(scheme, host, port, spelled)


def _ascii_name(name: str) -> str:
    if name.isascii():
        return name
    import idna  # Python's own codec follows older rules, which lead some names to another host.

    try:
        return idna.encode(name).decode()
    except idna.IDNAError:
        raise ValueError("the URL is not valid: its host is malformed") from None


def _without_dot_segments(target: str) -> str:
    """Follow RFC 3986, section 5.2.4."""
    path, mark, query = target.partition("?")
    segments = path.split("/")[1:]
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept) + mark + query
