"""The settings of an `http` step and of its account."""

from base64 import b64encode
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ultra_asgi.connectors.accounts import Account, account_type
from ultra_asgi.expressions import Expression, Path
from ultra_asgi.steps.contract import Step
from ultra_asgi.steps.web.values import TextOrExpression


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
        return [b64encode(f"{self.username}:{self.password}".encode()).decode()] if self.username else []


class Paging(Struct, kw_only=True, forbid_unknown_fields=True):
    """The expressions see the page: `$status`, `$content`, `$headers`, `$links`, `$query` and `$page`, from 1."""

    next: Annotated[
        Expression, Meta(description="The next page's URL, or an object of its query values. Null ends the stream.")
    ] = Expression("$links.next ?? null")
    items: Annotated[Expression | None, Meta(description="A page's list, to give each element by itself.")] = None
    max_pages: Annotated[int, Meta(ge=1, description="A further page fails the step.")] = 1000


class HttpSettings(Step):
    url: Annotated[
        str | None, Meta(description="A URL or a path with `${expression}` in it, or an expression that gives one.")
    ] = None
    method: Annotated[
        Annotated[str, Meta(pattern="^[A-Za-z]+$")] | None, Meta(description="By default GET, or POST with a `body`.")
    ] = None
    account: Annotated[str | None, Meta(description="The account that has the base URL and credentials.")] = None
    query: Annotated[
        TextOrExpression | None, Meta(description="Name: text or expression. A list repeats, and null is left out.")
    ] = None
    headers: Annotated[TextOrExpression | None, Meta(description="Name: text or expression.")] = None
    body: Annotated[Expression | None, Meta(description="Sent as JSON, unless it is text, bytes or a form.")] = None
    paging: Annotated[Paging | None, Meta(description="Follow pages, and give them as a stream.")] = None
    into: Annotated[Path | None, Meta(description="Keep the input, and put the output at this path in it.")] = None
    binary: Annotated[bool, Meta(description="Give the body as binary, for a parser or a file.")] = False
    format: Annotated[
        Literal["auto", "bytes", "text", "json"], Meta(description="What `content` holds. `auto` goes by its type.")
    ] = "auto"
    details: Annotated[bool, Meta(description="Add the response's `headers`, `reason` and HTTP `version`.")] = False
    allow_status: Annotated[
        tuple[int | Literal["4xx", "5xx"], ...], Meta(description="Statuses, besides 2xx, that are not failures.")
    ] = ()
    response_headers: Annotated[tuple[str, ...], Meta(description="Headers to copy into the output.")] = ()
    hosts: Annotated[
        tuple[str, ...], Meta(description="Other hosts that a redirect, a next page or a document's own URL may name.")
    ] = ()
    max_response: Annotated[
        Annotated[int, Meta(ge=0)] | None, Meta(description="Bytes in a response: 16 MiB, or 1 GiB as binary.")
    ] = None
    max_connections: Annotated[int, Meta(ge=1, description="Requests that this step has in flight.")] = 200
