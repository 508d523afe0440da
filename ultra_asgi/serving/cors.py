"""Let the pages of other sites call a task, by the Fetch standard's CORS protocol."""

import re
from collections.abc import Sequence

from ultra_asgi.errors import HTTPError
from ultra_asgi.http.problems import Answered
from ultra_asgi.serving.runner import Fields
from ultra_asgi.settings.task import CorsSettings

Headers = list[tuple[str, str]]

READS = ("method", "origin", "access-control-request-method", "access-control-request-headers")

_ALWAYS_EXPOSED = ("x-request-id", "retry-after", "www-authenticate", "location", "idempotent-replayed")
_NAMES = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z, -]*")
_SUBDOMAINS = r"(?:[a-z0-9-]+\.)+"


class Cors:
    def __init__(self, settings: CorsSettings, methods: Sequence[str]) -> None:
        self.methods = methods
        """The methods that a preflight may ask for, or none for any."""
        self._settings = settings
        self._is_open = "*" in settings.origins
        patterns = (re.escape(origin).replace(r"\*\.", _SUBDOMAINS) for origin in settings.origins)
        self._is_listed = re.compile("|".join(patterns)).fullmatch
        self._granted = [("access-control-expose-headers", ", ".join((*_ALWAYS_EXPOSED, *settings.expose)))]
        if settings.credentials:
            self._granted.append(("access-control-allow-credentials", "true"))

    def headers(self, fields: Fields) -> Headers:
        """Give the headers for any response to this request, be it a refusal or a failure."""
        if self._is_open:
            return [("access-control-allow-origin", "*"), *self._granted]
        headers = [("vary", "Origin")]  # Also without an origin, or a cache would give that answer to a page.
        if "origin" in fields and self._is_listed(fields["origin"]):
            headers += [("access-control-allow-origin", fields["origin"]), *self._granted]
        return headers

    def admit(self, fields: Fields) -> None:
        """Answer a preflight. A browser sends no credentials with one, so this comes before every other guard."""
        if fields["method"] != "OPTIONS" or "origin" not in fields or "access-control-request-method" not in fields:
            return
        if not (self._is_open or self._is_listed(fields["origin"])):
            raise HTTPError(403, "pages of this origin may not call here")
        method, names = fields["access-control-request-method"], fields.get("access-control-request-headers", "")
        if not _NAMES.fullmatch(method + names):
            raise HTTPError(400, "the preflight names a method or a header that cannot exist")
        if self._settings.headers is not None:
            names = ", ".join(self._settings.headers)
        answer = {
            "status": 204,
            "content": None,
            "access-control-allow-methods": ", ".join(self.methods) or method,
            "access-control-allow-headers": names or None,
            "access-control-max-age": self._settings.max_age,
            "vary": "Access-Control-Request-Method, Access-Control-Request-Headers",
        }
        raise Answered(answer)
