"""The account of an HTTP service."""

from base64 import b64encode
from typing import Annotated, Any, Literal
from urllib.parse import quote_plus, unquote

from msgspec import Meta, Struct

from ultra_asgi.connectors.accounts import Account, account_type


class OAuth2(Struct, kw_only=True, forbid_unknown_fields=True):
    """The client credentials grant or, with a `refresh_token`, the refresh token grant."""

    token_url: Annotated[str, Meta(description="Where tokens are issued.")]
    client_id: Annotated[str, Meta(description="The client's id.")]
    client_secret: Annotated[str | None, Meta(description="The client's secret.")] = None
    refresh_token: Annotated[str | None, Meta(description="Exchanged for access tokens.")] = None
    scope: Annotated[str | list[str], Meta(description="What to ask for.")] = ""
    client_auth: Annotated[
        Literal["basic", "body"], Meta(description="Whether the id and secret go as Basic, or in the form.")
    ] = "basic"
    params: Annotated[dict[str, str], Meta(description="More fields for the form, such as `audience`.")] = {}

    def __repr__(self) -> str:
        return "OAuth2(...)"

    def basic_token(self) -> str:
        """RFC 6749, section 2.3.1, escapes both parts first."""
        return basic_token(quote_plus(self.client_id), quote_plus(self.client_secret or ""))


@account_type("http")
class HttpAccount(Account):
    url: Annotated[str, Meta(description="What the steps' paths are added to.")] = ""
    token: Annotated[str | None, Meta(description="Sent as `Authorization: Bearer`.")] = None
    username: Annotated[str | None, Meta(description="For Basic authentication.")] = None
    password: Annotated[str, Meta(description="For Basic authentication.")] = ""
    headers: Annotated[dict[str, Any], Meta(description="Sent with each request; plain text.")] = {}
    query: Annotated[dict[str, Any], Meta(description="Sent with each request; plain text.")] = {}
    ca_file: Annotated[str | None, Meta(description="Certificates to trust, in place of the usual ones.")] = None
    cert_file: Annotated[str | None, Meta(description="A client certificate in PEM, which may hold its key.")] = None
    key_file: Annotated[str | None, Meta(description="The client certificate's key.")] = None
    key_password: Annotated[str, Meta(description="For a key that is encrypted.")] = ""
    oauth2: Annotated[OAuth2 | None, Meta(description="Get and renew the bearer token by OAuth2.")] = None

    def secrets(self) -> list[str]:
        secrets = [basic_token(self.username, self.password)] if self.username else []
        if self.oauth2 and self.oauth2.client_secret:
            secrets.append(self.oauth2.basic_token())
        return secrets

    def all_headers(self) -> dict[str, Any]:
        if self.token is not None:
            return self.headers | {"authorization": f"Bearer {self.token.strip()}"}
        if self.username is not None:
            return self.headers | {"authorization": f"Basic {basic_token(self.username, self.password)}"}
        return self.headers


def basic_token(username: str, password: str) -> str:
    return b64encode(f"{username}:{password}".encode()).decode()


def basic_from_userinfo(userinfo: str) -> str:
    """Give the `Authorization` for the `user:password` of a URL."""
    username, _, password = userinfo.partition(":")
    return f"Basic {basic_token(unquote(username), unquote(password))}"
