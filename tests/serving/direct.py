"""Call an app as a server would, with any scope or environ, and check that its response is well formed."""

import asyncio
import io
import json
import re
from typing import NamedTuple

NAME = re.compile(rb"[!#$%&'*+.^_`|~0-9a-z-]+")
VALUE = re.compile(rb"([\x21-\x7e\x80-\xff]([\t\x20-\x7e\x80-\xff]*[\x21-\x7e\x80-\xff])?)?")


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)

    @property
    def seen(self):
        assert self.status == 200, self.body
        return dict(self.json())


def checked(method, status, lines, body):
    assert type(status) is int and 200 <= status <= 599
    assert all(NAME.fullmatch(name) and VALUE.fullmatch(value) for name, value in lines), lines
    names = [name for name, _ in lines]
    assert names.count(b"content-type") <= 1 >= names.count(b"content-length")
    headers = {name.decode(): value.decode("latin-1") for name, value in lines}
    assert headers["x-content-type-options"] == "nosniff"
    if method == "HEAD" or status in (204, 304):
        assert body == b""
    else:
        assert int(headers.get("content-length", len(body))) == len(body)
    return Answer(status, headers, body)


def parts(*chunks):
    messages = [{"type": "http.request", "body": chunk, "more_body": True} for chunk in chunks]
    return [*messages, {"type": "http.request"}]


async def asgi(app, messages=({"type": "http.request", "body": b""},), **scope):
    """`messages` is what `receive` gives, before it waits for ever. A list is emptied as it is read."""
    scope = {"type": "http", "method": "GET", "path": "/", "query_string": b"", "headers": [], **scope}
    unread = messages if isinstance(messages, list) else list(messages)
    sent = []

    async def receive():
        return unread.pop(0) if unread else await asyncio.Future()

    async def send(message):
        sent.append(message)

    await app(scope, receive, send)
    start, *bodies = sent
    assert start["type"] == "http.response.start"
    assert [bool(each.get("more_body")) for each in bodies] == [True] * (len(bodies) - 1) + [False]
    assert all(type(each["body"]) is bytes for each in bodies)
    return checked(scope["method"], start["status"], start["headers"], b"".join(each["body"] for each in bodies))


def wsgi(app, body=b"", **environ):
    environ = {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "wsgi.input": io.BytesIO(body), **environ}
    started = []
    chunks = app(environ, lambda *arguments: started.append(arguments))
    try:
        body = b"".join(chunks)
    finally:
        getattr(chunks, "close", bool)()
    [(status, lines)] = started
    assert re.fullmatch(r"\d{3} \S.*", status)
    lines = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in lines]
    return checked(environ["REQUEST_METHOD"], int(status[:3]), lines, body)


class Server:
    """Drives an app's lifespan."""

    def __init__(self, app):
        self._to_app, self._from_app = asyncio.Queue(), asyncio.Queue()
        self.running = asyncio.create_task(app({"type": "lifespan", "state": {}}, self._to_app.get, self._from_app.put))

    async def tell(self, event):
        self._to_app.put_nowait({"type": f"lifespan.{event}"})
        return (await self._from_app.get())["type"].removeprefix("lifespan.")
