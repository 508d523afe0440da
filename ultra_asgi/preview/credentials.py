"""Keep the sample's credentials and the accounts' secrets out of reports and out of the cache.

Steps still get the real values. The cache holds a digest in the place of each, and the next preview, which knows the
value again or else has no use for the data, puts it back.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from typing import Any

from ultra_asgi.document import Binary, is_request
from ultra_asgi.preview.values import as_plain, thaw
from ultra_asgi.redaction import CREDENTIALS, HIDDEN, MIN_LENGTH

_MIN_COOKIE_LENGTH = 8  # Beside a session's cookie are ones like `theme=dark`, whose values are ordinary words.


class Secrets:
    def __init__(self, known: Iterable[str], requests: list[Mapping[Any, Any]]) -> None:
        found = {*known, *(text for request in requests for text in _credentials(request))}
        self._texts = sorted(found, key=len, reverse=True)
        self._data = [text.encode(errors="surrogatepass") for text in self._texts]
        self._signs = [*self._data, *(name.encode() for name in CREDENTIALS)]

    def cut_out(self, data: bytes) -> list[bytes]:
        """Split `data` around its secrets. Every second piece is the digest of one."""
        present = [re.escape(secret) for secret in self._data if secret in data]
        pieces = re.split(b"(%s)" % b"|".join(present), data) if present else [data]
        pieces[1::2] = [sha256(secret).digest() for secret in pieces[1::2]]
        return pieces

    def put_back(self, pieces: list[bytes]) -> bytes | None:
        """Undo `cut_out`, or give `None` if a secret is not known any more."""
        known = {sha256(secret).digest(): secret for secret in self._data} if pieces[1:] else {}
        if not known.keys() >= set(pieces[1::2]):
            return None
        return b"".join(known[piece] if at % 2 else piece for at, piece in enumerate(pieces))

    def conceal(self, value: Any, depth: int = 0) -> Any:
        """Copy `value` as it may be shown."""
        kind = type(value)
        data = as_plain(value) if depth < 2 and kind in (dict, list) else None
        if data and not any(sign in data for sign in self._signs):
            return thaw(data)
        if isinstance(value, str):
            for text in self._texts:
                value = value.replace(text, HIDDEN) if text in value else value
        elif isinstance(value, bytes | bytearray):
            for secret in self._data:
                value = value.replace(secret, HIDDEN.encode())
        elif isinstance(value, dict):
            names = [name for name in value if name not in CREDENTIALS or not is_request(value)]
            return {self.conceal(name): self.conceal(value[name], depth + 1) for name in names}
        elif kind in (list, tuple, set, frozenset):
            return kind(self.conceal(member, depth + 1) for member in value)
        elif kind is Binary:
            return Binary(self.conceal(value.header), self.conceal(value.body) if type(value.body) is bytes else b"")
        elif value is not None and kind not in (int, float, bool) and self._texts:
            shown = repr(value)
            return value if (hidden := self.conceal(shown)) == shown else hidden
        return value


def _credentials(request: Mapping[Any, Any]) -> Iterator[str]:
    """Give each credential whole, and the parts of it that a step may take out."""
    for name, value in request.items():
        if isinstance(value, Mapping) and is_request(value):  # As under an error route's `original`.
            yield from _credentials(value)
        if str(name).lower() not in CREDENTIALS:
            continue
        for text in value if isinstance(value, list) else [value]:
            if not isinstance(text, str):
                continue
            if name.lower() == "cookie":
                values = (pair.partition("=")[2].strip('" ') for pair in text.split(";"))
                yield from (each for each in values if len(each) >= _MIN_COOKIE_LENGTH)
            elif len(token := text.strip().partition(" ")[2].strip()) >= MIN_LENGTH:
                yield token
            if len(text) >= MIN_LENGTH:
                yield text
