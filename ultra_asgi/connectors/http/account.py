"""The account of an HTTP service."""

from base64 import b64encode
from typing import Annotated, Any

from msgspec import Meta

from ultra_asgi.connectors.accounts import Account, account_type


@account_type("http")
class HttpAccount(Account):
    url: Annotated[str, Meta(description="What the steps' paths are added to.")] = ""
    token: Annotated[str | None, Meta(description="Sent as `Authorization: Bearer`.")] = None
    username: Annotated[str | None, Meta(description="For Basic authentication.")] = None
    password: Annotated[str, Meta(description="For Basic authentication.")] = ""
    headers: Annotated[dict[str, Any], Meta(description="Sent with each request; plain text.")] = {}
    query: Annotated[dict[str, Any], Meta(description="Sent with each request; plain text.")] = {}
    ca_file: Annotated[str | None, Meta(description="Certificates to trust, in place of the usual ones.")] = None

    def secrets(self) -> list[str]:
        return [basic_token(self.username, self.password)] if self.username else []

    def all_headers(self) -> dict[str, Any]:
        if self.token is not None:
            return self.headers | {"authorization": f"Bearer {self.token.strip()}"}
        if self.username is not None:
            return self.headers | {"authorization": f"Basic {basic_token(self.username, self.password)}"}
        return self.headers


def basic_token(username: str, password: str) -> str:
    return b64encode(f"{username}:{password}".encode()).decode()
