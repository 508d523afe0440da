"""The kinds that meet a broker: `consume` and `publish`."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from ultra_asgi.connectors.brokers.address import Address
from ultra_asgi.connectors.brokers.batching import Batcher
from ultra_asgi.connectors.brokers.contract import Message, TooLarge
from ultra_asgi.connectors.brokers.documents import JSON, own_headers, to_message
from ultra_asgi.connectors.brokers.registry import keys_type, queue_name, queue_type
from ultra_asgi.document import Binary, Document
from ultra_asgi.errors import DefinitionError, HTTPError, Mistake, suggest
from ultra_asgi.expressions import Expression, to_text
from ultra_asgi.http.body import MAX_DOCUMENT_BODY, Meter
from ultra_asgi.observe.hooks import trace_headers
from ultra_asgi.steps.contract import Action, Setup, Step, step

YEAR = 365 * 24 * 3600


class _OnQueue(Step, kw_only=True):
    queue: Annotated[str, Meta(description="The queue's name.")]
    url: Annotated[str | None, Meta(description="The broker, such as `sqlite:///queue.db`. May hold `${VAR}`.")] = None
    account: Annotated[str | None, Meta(description="The account whose `url` to use instead.")] = None

    def place(self, setup: Setup) -> tuple[Address, str]:
        """Give the broker and the queue's name."""
        setting = "url" if self.account is None else "account"
        try:
            queue_type(address := _address(self._url(setup), setup))
            setting = "queue"
            return address, queue_name(address, setup.text(self.queue))
        except DefinitionError as error:
            raise DefinitionError(Mistake(str(error), setting)) from None

    def _url(self, setup: Setup) -> str:
        if (self.url is None) == (self.account is None):
            raise DefinitionError("give either `url`, such as sqlite:///queue.db, or `account`")
        if self.account is None:
            return setup.text(self.url or "")
        if self.account not in setup.accounts:
            raise DefinitionError(f'no account "{self.account}"{suggest(self.account, setup.accounts)}')
        if not isinstance(url := setup.accounts[self.account].get("url"), str):
            raise DefinitionError(f'the account "{self.account}" needs a `url`')
        return url


def _address(url: str, setup: Setup) -> Address:
    """A relative path starts at the working folder, as `ultra queue`'s does, unless its file is beside the pipeline."""
    here, beside = Address(url), Address(url, str(setup.folder))
    if not (here.is_local and os.path.exists(beside.path)):
        return here
    if os.path.exists(here.path) and not os.path.samefile(here.path, beside.path):
        raise DefinitionError(f"this could mean {here} or {beside}, since both exist; write the one that you mean")
    return beside


@step("consume")
class Consume(_OnQueue, kw_only=True):
    """Run the pipeline once for each message of a queue, and acknowledge the message when the run has ended well.

    ```yaml
    orders:
      kind: consume
      url: sqlite:///queue.db
      queue: orders
      dedupe_key: $content.id
    ```
    """

    is_source = True

    attempts: Annotated[int, Meta(ge=1, description="Runs before a message becomes a dead letter.")] = 5
    delay: Annotated[float, Meta(ge=0, le=YEAR, description="Seconds before the first retry.")] = 1.0
    backoff: Annotated[float, Meta(ge=1, le=100, description="What each retry multiplies the delay by.")] = 2.0
    lease: Annotated[float, Meta(ge=0.1, le=YEAR, description="Seconds that a dead instance keeps a message.")] = 30.0
    max_in_flight: Annotated[int, Meta(ge=1, le=10_000, description="Runs at once.")] = 32
    order_key: Annotated[Expression | None, Meta(description="Messages with one key run one by one, in order.")] = None
    dedupe_key: Annotated[Expression | None, Meta(description="A key that has finished does not run again.")] = None
    retention: Annotated[float, Meta(gt=0, le=10 * YEAR, description="Seconds that a finished key is kept.")] = 86400.0
    dedupe_store: Annotated[str | None, Meta(description="A SQLite, NATS or Redis URL for the keys.")] = None
    content_type: Annotated[str, Meta(description="The type of a message that names none.")] = JSON
    body: Annotated[Literal["parsed", "raw"], Meta(description="Parse `content`, or keep its bytes.")] = "parsed"

    def build(self, setup: Setup) -> Action:
        address, queue = self.place(setup)
        source = Source(self, address, queue, self._key_store(address, setup))
        return Action(lambda document: document, pure=True, passes=True, trigger=source)

    def _key_store(self, address: Address, setup: Setup) -> Address | None:
        if self.dedupe_key is None:
            if self.dedupe_store is not None:
                setup.mistake("`dedupe_store` does nothing without `dedupe_key`", "dedupe_store")
            return None
        try:
            store = _address(setup.text(self.dedupe_store), setup) if self.dedupe_store else address
            keys_type(store)
        except DefinitionError as error:
            setup.mistake(str(error), "dedupe_store" if self.dedupe_store else "dedupe_key")
            return None
        return store


class Source(NamedTuple):
    """A `consume` step, with its names resolved."""

    settings: Consume
    address: Address
    queue: str
    key_store: Address | None


@step("publish")
class Publish(_OnQueue, kw_only=True):
    """Put a message on a queue, wait until the broker has confirmed it, and pass the document on.

    A document's `content` is the body, and its other fields are headers unless it is a request. A document without
    `content` is the body itself.

    ```yaml
    enqueue:
      kind: publish
      url: sqlite:///queue.db
      queue: orders
    ```
    """

    content: Annotated[Expression | None, Meta(description="The body, instead of the document's own.")] = None
    headers: Annotated[dict[str, Expression], Meta(description="More headers: a name and an expression.")] = {}
    message_id: Annotated[Expression | None, Meta(description="The message's id. By default, a new one.")] = None

    def build(self, setup: Setup) -> Action:
        sender = setup.resource(partial(_Sender, *self.place(setup)))

        async def publish(document: Document, params: Mapping[str, Any]) -> Document:
            if isinstance(document, Binary):
                meter = Meter(MAX_DOCUMENT_BODY)
                document = {**document.header, "content": b"".join([meter.count(chunk) async for chunk in document])}
            try:
                await (await sender.get()).submit(self._message(document, params))
            except TooLarge as error:  # No retry can mend it.
                raise HTTPError(413, str(error)) from None
            return document

        return Action(publish, mode="async", second="params", takes="any", mutates=False, span_kind="PRODUCER")

    def _message(self, document: Document, params: Mapping[str, Any]) -> Message:
        content, headers = document, {}
        if isinstance(document, Mapping) and "content" in document:
            content, headers = document["content"], own_headers(document)
        if self.content is not None and (chosen := self.content.evaluate(document, params)) is not content:
            content, headers = chosen, {}
        headers |= trace_headers()
        headers |= {name: value.evaluate(document, params) for name, value in self.headers.items()}
        id = None if self.message_id is None else self.message_id.evaluate(document, params)
        return to_message(content, headers, None if id is None else to_text(id))


class _Sender:
    def __init__(self, address: Address, name: str) -> None:
        self._queue = queue_type(address)(address, name)

    async def __aenter__(self) -> Batcher[Message]:
        return Batcher((await self._queue.__aenter__()).put)

    async def __aexit__(self, *_: object) -> None:
        await self._queue.aclose()
