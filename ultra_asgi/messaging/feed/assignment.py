"""One delivery of a request, as its worker runs it."""

import asyncio
from typing import Any

from ultra_asgi.messaging.feed.endpoint import Endpoint
from ultra_asgi.messaging.feed.frames import AskToStart, Held, Reading, Reply, Request
from ultra_asgi.messaging.feed.link import Link
from ultra_asgi.messaging.feed.served import Served
from ultra_asgi.serving.streaming import BrokenResponse

_FRONT_SETS = frozenset({"content-length", "x-content-type-options"})


class Assignment:
    """Calls the task as an ASGI server would, and turns what the task receives and sends into frames."""

    running: asyncio.Task[None] | None = None
    has_begun = False
    link: Link | None = None
    reply: Reply | None = None
    _start: dict[str, Any]
    _is_reading = _is_read = False

    def __init__(self, endpoint: Endpoint, task: Served, request: Request, number: int, deadline: float) -> None:
        self.request = request
        self.number = number
        self.deadline = deadline
        self._endpoint = endpoint
        self._task = task
        # The front leaves out the body for HEAD, and needs it for the length.
        self._scope: dict[str, Any] = {"type": "http", "method": "GET", "request": request, "deadline": deadline}

    def ask_to_start(self) -> None:
        self._endpoint.post(self.request.front, AskToStart(self.request.number, self.number))

    def report(self) -> None:
        """Answer a roll call, with whatever the front may have missed."""
        if self.running is None:
            return self.ask_to_start()
        self._endpoint.post(self.request.front, self.reply or Held(self.request.number, self.number))
        if self._is_reading and not self._is_read:
            self._endpoint.post(self.request.front, Reading(self.request.number, self.number))
        if self.link is not None:
            self.link.tick()

    async def run(self) -> None:
        try:
            await self._task(self._scope, self._receive, self._send, "")
        except BrokenResponse:
            self._linked().end("broken")

    async def _receive(self) -> dict[str, Any]:
        if self._is_read:
            await asyncio.Future()  # A client that leaves arrives as a cancellation.
        if self.request.body is not None:
            self._is_read = True
            return {"type": "http.request", "body": self.request.body}
        link = self._linked()
        if not self._is_reading:
            self._is_reading = True
            self._endpoint.post(self.request.front, Reading(self.request.number, self.number))
            if self._task.settings.view == "binary":
                link.share_deadline(self._scope["context"])
        piece = await link.read()
        self._is_read = not piece
        return {"type": "http.request", "body": piece, "more_body": not self._is_read}

    async def _send(self, message: dict[str, Any]) -> None:
        if "status" in message:
            self._start = message
            return
        body, is_last = message["body"], not message.get("more_body")
        if self.reply is None:
            is_small = is_last and len(body) <= self._endpoint.max_piece
            header, dropped = _header(self._start), self._task.take_dropped()
            self.reply = Reply(self.request.number, self.number, header, body if is_small else None, is_last, dropped)
            self._endpoint.post(self.request.front, self.reply)
            if is_small:
                return
            self._linked().share_deadline(self._scope["context"])
        await self._linked().write(body)
        if is_last:
            self._linked().end("whole")

    def _linked(self) -> Link:
        self.link = self.link or Link(self._endpoint, self.request.front, self.request.number, self.number)
        return self.link


def _header(start: dict[str, Any]) -> dict[str, Any]:
    """Give a response's head as an output's fields. In capitals, no header can be taken for `content` or the like."""
    header: dict[str, Any] = {"status": start["status"]}
    for name, value in start["headers"]:
        if name in _FRONT_SETS:
            continue
        if (name := name.upper()) not in header:
            header[name] = value
        elif isinstance(header[name], list):
            header[name].append(value)
        else:
            header[name] = [header[name], value]
    return header
