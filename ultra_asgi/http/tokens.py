"""Bearer tokens and API keys."""

from collections.abc import Iterable, Mapping
from hashlib import blake2s
from hmac import compare_digest
from typing import Any

from ultra_asgi.errors import HTTPError


class Tokens:
    """Compares digests, so that the time taken shows neither a token's bytes nor its length."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._digests = [blake2s(token.encode()).digest() for token in tokens]

    def admit(self, fields: dict[str, Any]) -> None:
        """Take `authorization` out of a request's fields, and refuse the request unless it holds a token."""
        scheme, _, offered = fields.pop("authorization", "").partition(" ")
        digest = blake2s(offered.strip(" ").encode("latin-1", "replace")).digest()
        matches = 0
        for known in self._digests:
            matches += compare_digest(known, digest)
        if not matches or scheme.lower() != "bearer":
            raise HTTPError(401, "send a valid token as Authorization: Bearer", {"www-authenticate": "Bearer"})


class ApiKeys:
    """Looks a key up by its digest, so that the time taken shows neither a key's bytes nor its length."""

    CHALLENGE = 'ApiKey header="x-api-key"'

    def __init__(self, keys: Mapping[str, Iterable[str]]) -> None:
        self._names = {blake2s(key.encode()).digest(): name for name in keys for key in keys[name]}

    def admit(self, fields: dict[str, Any]) -> None:
        """Take `x-api-key` out of a request's fields, and put its owner there as the caller."""
        name = self._names.get(blake2s(fields.pop("x-api-key", "").encode("latin-1", "replace")).digest())
        if name is None:
            raise HTTPError(401, "send a valid key as X-API-Key", {"www-authenticate": self.CHALLENGE})
        fields["caller"] = {"id": name}
