"""Carry a response from a coroutine on the background loop to a WSGI server's thread."""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from queue import SimpleQueue
from typing import Any

from ultra_asgi._runtime.threads import background_loop, wake
from ultra_asgi.http.response import Response
from ultra_asgi.serving.streaming import Send

_running: set[asyncio.Task[None]] = set()  # A loop holds its tasks only weakly.


class Bridge:
    """Runs `answer` in one asyncio task. It gives a whole response, or streams one through `send` and gives `None`."""

    def __init__(self, answer: Callable[[Send], Coroutine[Any, Any, Response | None]]) -> None:
        self._answer = answer
        self._messages: SimpleQueue[Any] = SimpleQueue()
        self._written: asyncio.Future[None] | None = None
        self._loop = background_loop()
        self._ended = False
        self._loop.call_soon_threadsafe(self._start)

    def response(self) -> tuple[int, Any, bytes | Generator[bytes, None, None]]:
        message = self._next()
        if isinstance(message, tuple):
            return message
        return message["status"], message["headers"], self._chunks()

    def stop(self) -> None:
        """Cancel the coroutine if it still runs, and wait until it has cleaned up."""
        if not self._ended:
            self._loop.call_soon_threadsafe(self._task.cancel)
        while not self._ended:
            self._ended = not isinstance(self._messages.get(), dict)

    def _chunks(self) -> Generator[bytes, None, None]:
        while (message := self._next()) is not None:
            yield message["body"]
            if written := message.get("written"):
                wake(written)

    def _next(self) -> Any:
        message = self._messages.get()
        self._ended = not isinstance(message, dict)
        if isinstance(message, BaseException):
            raise message
        return message

    def _start(self) -> None:
        self._task = self._loop.create_task(self._run())
        _running.add(self._task)
        self._task.add_done_callback(_running.discard)

    async def _run(self) -> None:
        try:
            self._messages.put(await self._answer(self._send))
        except BaseException as error:
            self._messages.put(error)

    async def _send(self, message: dict[str, Any]) -> None:
        """Keep one chunk ahead of the server."""
        if self._written is not None:
            await self._written
        if message.get("more_body"):
            self._written = message["written"] = self._loop.create_future()
        self._messages.put(message)
