"""Open and close tasks with an ASGI server, alone or around a host app."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, MutableMapping
from typing import Any

from ultra_asgi.serving.core import TaskCore, logger

Message = MutableMapping[str, Any]
App = Callable[[Any, Any, Any], Awaitable[None]]


async def close_all(tasks: Collection[TaskCore]) -> None:
    for failure in await asyncio.gather(*(task.aclose() for task in tasks), return_exceptions=True):
        if failure is not None:
            logger.error("a task failed to close", exc_info=failure)


class Lifespan:
    """Stands between the server and the host. Tasks start after the host and drain before it, since they may use it."""

    def __init__(self, tasks: Collection[TaskCore], receive: Callable[[], Any], send: Callable[[Any], Any]) -> None:
        self._tasks = tasks
        self._receive = receive
        self._send = send
        self._heard = ""
        self._told = ""

    async def run(self, scope: Any, host: App | None = None) -> None:
        if host is not None:
            try:
                await host(scope, self._hear, self._tell)
            except Exception:
                if self._told:
                    raise
                # By the ASGI spec, an app that raises here has no lifespan. Django's does so.
                logger.debug("the host app has no lifespan", exc_info=True)
        if not self._told:
            if not self._heard:
                await self._hear()
            await self._tell({"type": "lifespan.startup.complete"})
        if self._told == "lifespan.startup.complete":
            if self._heard != "lifespan.shutdown":
                await self._hear()
            await self._tell({"type": "lifespan.shutdown.complete"})

    async def _hear(self) -> Message:
        if self._told == "lifespan.startup.failed":
            return {"type": "lifespan.shutdown"}
        message: Message = await self._receive()
        self._heard = message["type"]
        if self._heard == "lifespan.shutdown":
            await close_all(self._tasks)
        return message

    async def _tell(self, message: Message) -> None:
        if self._told == "lifespan.startup.failed":
            return
        if message["type"] == "lifespan.startup.complete":
            try:
                for task in self._tasks:
                    await task.open()
            except Exception as error:
                logger.exception("task %s failed to start", task.name)
                await close_all(self._tasks)
                message = {"type": "lifespan.startup.failed", "message": f"task {task.name}: {error}"}
        self._told = message["type"]
        await self._send(message)
