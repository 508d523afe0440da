"""Keep a pipeline that begins with `consume` going, inside a host or as a process of its own."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Protocol

from ultra_asgi.errors import DefinitionError
from ultra_asgi.messaging.consumer import Consumer
from ultra_asgi.messaging.handlers import Consuming
from ultra_asgi.messaging.process import obey, stop_signals

logger = logging.getLogger("ultra_asgi")


class Headless(Consuming, Protocol):
    """What this needs of a pipeline."""

    @property
    def triggers(self) -> Mapping[str, Any]: ...

    async def open(self) -> None: ...

    async def aclose(self) -> None: ...


class Running:
    """A pipeline's consumers at work. Each counts what is `finished`, `duplicates`, `retries` and `dead`."""

    def __init__(self, consumers: list[Consumer], drain: bool) -> None:
        self.consumers = consumers
        self._tasks = [asyncio.create_task(self._run(each, drain)) for each in consumers]

    async def _run(self, consumer: Consumer, drain: bool) -> None:
        try:
            await consumer.run(drain)
        except Exception:
            logger.exception("queue %s: the consumer has stopped", consumer.queue)
            self.stop()
            raise

    def stop(self) -> None:
        """Take no more messages, and let the runs that have begun end."""
        for each in self.consumers:
            each.stop()

    def abort(self) -> None:
        """Cancel the runs. Their messages return as after a crash."""
        for task in self._tasks:
            task.cancel()

    async def ended(self) -> None:
        await asyncio.wait(self._tasks)
        for task in self._tasks:
            if not task.cancelled():
                task.result()


@asynccontextmanager
async def running(pipeline: Headless, drain: bool = False) -> AsyncIterator[Running]:
    """Consume during the block. Leaving it waits for the runs that have begun or, with `drain`, for an empty queue."""
    if not pipeline.triggers:
        raise DefinitionError(f'the pipeline "{pipeline.name}" has no `consume` step, so there is nothing to run')
    async with AsyncExitStack() as stack:
        stack.push_async_callback(pipeline.aclose)
        await pipeline.open()
        consumers = []
        for step, source in pipeline.triggers.items():
            consumers.append(consumer := Consumer(pipeline, step, source))
            stack.push_async_callback(consumer.aclose)
            await consumer.open()
            logger.info("consuming %s at %s", source.queue, source.address)
        work = Running(consumers, drain)
        try:
            yield work
            if drain:
                await work.ended()
        finally:
            work.stop()
            try:
                await work.ended()
            except asyncio.CancelledError:
                work.abort()
                await work.ended()
                raise


async def run_until_stopped(pipeline: Headless, drain: bool) -> None:
    """Consume as this process's job. SIGTERM or SIGINT lets the runs end, and a second one cancels them."""

    def stop() -> None:
        logger.info("stopping once the runs that have begun have ended")
        work.stop()

    with stop_signals() as signals:
        async with running(pipeline, drain) as work:
            listener = asyncio.create_task(obey(signals, stop, work.abort))
            try:
                await work.ended()
            finally:
                listener.cancel()
    for each in work.consumers:
        text = "queue %s: %d finished, %d duplicates, %d retries, %d dead"
        logger.info(text, each.queue, each.finished, each.duplicates, each.retries, each.dead)
