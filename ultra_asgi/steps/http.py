"""The `http` kind. httpx is imported only when such a step is built."""

import re
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta, Struct

from ultra_asgi.connectors.http.account import HttpAccount
from ultra_asgi.connectors.http.urls import UrlTemplate, encode_query, url_expression
from ultra_asgi.document import Binary, Document
from ultra_asgi.errors import DefinitionError, HTTPError
from ultra_asgi.expressions import Expression, Path, syntax, truthy, type_name
from ultra_asgi.expressions.text import TextOrExpression, Url
from ultra_asgi.formats.reading import parse_as
from ultra_asgi.http.body import MAX_DOCUMENT_BODY, MAX_STREAM_BODY
from ultra_asgi.http.query import parse_query
from ultra_asgi.redaction import CREDENTIALS, without_credentials
from ultra_asgi.steps.contract import Action, Setup, Step, step
from ultra_asgi.steps.facts import meaning_of_result

if TYPE_CHECKING:
    from ultra_asgi.connectors.http.client import Call, Client, Reply

Params = Mapping[str, Any]


class Paging(Struct, kw_only=True, forbid_unknown_fields=True):
    """The expressions see the page: `$status`, `$content`, `$headers`, `$links`, `$query` and `$page`, from 1."""

    next: Annotated[
        Expression, Meta(description="The next page's URL, or an object of its query values. Null ends the stream.")
    ] = Expression("$links.next ?? null")
    items: Annotated[Expression | None, Meta(description="A page's list, to give each element by itself.")] = None
    max_pages: Annotated[int, Meta(ge=1, description="A further page fails the step.")] = 1000


@step("http")
class Http(Step):
    """Call a URL over pooled connections, and give `{status, content}`. A status outside 2xx is a failure.

    ```yaml
    user:
      kind: http
      url: https://api.example.com/users/${$id}
      query:
        lang: $language
      timeout: 0.5
    ```
    """

    url: Annotated[
        Url | None, Meta(description="A URL or a path with `${expression}` in it, or an expression that gives one.")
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

    def build(self, setup: Setup) -> Action:
        from ultra_asgi.connectors.http.client import Client
        from ultra_asgi.connectors.http.pool import open_pool

        account = setup.account(self.account, HttpAccount) if self.account else HttpAccount()
        account = account or HttpAccount(url="http://unknown")  # Reported; the other settings can still be checked.
        self._check(account, setup)
        method = (self.method or ("GET" if self.body is None else "POST")).upper()
        template = self._template(account, setup)
        ca_file = str(setup.folder / account.ca_file) if account.ca_file else None
        # Each step has a pool of its own, so that a slow service cannot use up another's connections.
        pool = setup.resource(partial(open_pool, self.max_connections, ca_file))
        default_limit = MAX_STREAM_BODY if self.binary else MAX_DOCUMENT_BODY
        limit = default_limit if self.max_response is None else self.max_response
        try:
            runner = _Runner(self, method, template, Client(account, pool, self.hosts, self.allow_status, limit))
        except ValueError as error:
            raise DefinitionError(f'the account "{self.account}" cannot be used: {error}') from None
        call = runner.binary if self.binary else runner.one
        return Action(
            partial(runner.pages, self.paging) if self.paging else call,
            shape="batches" if self.paging else "one",
            mode="async",
            second="params",
            gives="binary" if self.binary else "document",
            writes=method not in ("GET", "HEAD"),
            mutates=False,
            shares="params" if self.paging or self.into else "nothing",
            means=meaning_of_result(self.into, "data" if self.paging and self.paging.items else "reply"),
            span_kind="CLIENT",
            host_params=template.host_params(setup.params),
        )

    def _check(self, account: HttpAccount, setup: Setup) -> None:
        if self.binary and (self.paging or self.into):
            setup.mistake("`binary` gives one body as it is; leave out `paging` and `into`", "binary")
        if account.url and not re.fullmatch(r"https?://[^/?#\s]+[^?#\s]*", account.url, re.IGNORECASE):
            setup.mistake("the account's `url` must begin with http:// or https://; a query goes in `query`", "account")
        if account.ca_file and not (setup.folder / account.ca_file).is_file():
            setup.mistake(f'the account\'s `ca_file` "{account.ca_file}" does not exist', "account")
        for index, host in enumerate(self.hosts):
            if not re.fullmatch(r"[\w.:\[\]-]+", host):
                setup.mistake("expected a host alone, such as cdn.example.com or 127.0.0.1:8080", "hosts", index)

    def _template(self, account: HttpAccount, setup: Setup) -> UrlTemplate:
        try:
            if self.url is None:
                if not account.url:
                    raise DefinitionError('"url" is missing; add it, or name an `account` that has one')
                return UrlTemplate([], account.url)
            template = UrlTemplate(url_expression(self.url).parts(), account.url, has_hosts=bool(self.hosts))
            template.check()
        except DefinitionError as error:
            for mistake in error.mistakes:
                setup.mistake(mistake.message, "url")
            return UrlTemplate([], account.url)
        return template


class _Runner:
    """Turns a document into a request, and the replies into outputs."""

    def __init__(self, settings: Http, method: str, template: UrlTemplate, client: "Client") -> None:
        self._settings = settings
        self._method = method
        self._template = template
        self._client = client
        self._query = _fields("query", settings.query)
        self._headers = _fields("headers", settings.headers)
        self._response_headers = [name.lower() for name in settings.response_headers]

    async def one(self, document: Document, params: Params) -> Document:
        return self._placed(document, self._output(await self._client.fetch(self._first(document, params))))

    async def binary(self, document: Document, params: Params) -> Binary:
        reply = await self._client.fetch(self._first(document, params), set_aside=True)
        return Binary(reply.fields(["content-type", *self._response_headers]), reply.body)

    async def pages(self, paging: Paging, document: Document, params: Params) -> AsyncIterator[list[Any]]:
        call = self._first(document, params)
        for number in range(1, paging.max_pages + 1):
            reply = await self._client.fetch(call)
            output = self._output(reply)
            page = output | {
                "headers": dict(reply.response.headers),
                "links": reply.links(),
                "query": parse_query(reply.call.url.query.decode()),
                "page": number,
            }
            items = [output] if paging.items is None else paging.items.evaluate(page, params)
            if not isinstance(items, list):
                raise TypeError(f"`paging.items` must give a list, not {type_name(items)}")
            following = paging.next.evaluate(page, params)  # Before later steps can change the page.
            yield [self._placed(document, item) for item in items if item is not None]
            if _is_last(following):
                return
            if isinstance(following, str):
                call = self._client.moved(reply.call, following, "gave a next page")
            else:
                call = reply.call.with_query(following)
        raise call.failure(f"has more than {paging.max_pages} pages; raise `paging.max_pages`")

    def _first(self, document: Document, params: Params) -> "Call":
        settings = self._settings
        url = self._template.render(document, params).partition("#")[0]
        if query := encode_query(self._query(document, params)):
            url += ("&" if "?" in url else "?") + query
        headers = self._headers(document, params)
        call = self._client.call(self._method, url, headers, self._template.is_chosen_by_document)
        return call if settings.body is None else call.with_body(settings.body.evaluate(document, params))

    def _output(self, reply: "Reply") -> dict[str, Any]:
        response, content = reply.response, None
        try:
            if isinstance(reply.body, bytes) and reply.body:
                content = parse_as(self._settings.format, reply.body, response.headers.get("content-type", ""))
        except HTTPError as error:
            raise reply.call.failure(f"answered with {error}") from None
        output = reply.fields(self._response_headers) | {"content": content}
        if self._settings.details:
            headers = dict(response.headers)
            output |= {"headers": headers, "reason": response.reason_phrase, "version": response.http_version}
        return output

    def _placed(self, document: Document, output: Document) -> Document:
        return self._settings.into.set(document, output) if self._settings.into else output


def _is_last(following: Any) -> bool:
    if isinstance(following, dict):
        return all(value is None or value == "" for value in following.values())
    if truthy(following) and not isinstance(following, str):
        raise TypeError(f"`paging.next` must give a URL, query values or null, not {type_name(following)}")
    return not truthy(following)


def _fields(name: str, setting: Expression | None) -> Callable[[Document, Params], dict[str, Any]]:
    """Make the function that gives a query or headers. The request's credentials go along only where they are named."""
    if setting is None:
        return lambda document, params: {}
    pairs = [node for level in syntax.levels(setting.tree) for node in level if isinstance(node, syntax.Pair)]
    named = {pair.key.value for pair in pairs if isinstance(pair.key, syntax.Literal)}

    def evaluate(document: Document, params: Params) -> dict[str, Any]:
        fields = setting.evaluate(document, params)
        if not isinstance(fields, dict | None):
            raise TypeError(f"`{name}` must give an object, not {type_name(fields)}")
        if not fields or CREDENTIALS.isdisjoint(fields):
            return fields or {}
        return {**without_credentials(fields), **{field: fields[field] for field in named & fields.keys()}}

    return evaluate
