import asyncio
import textwrap
from contextlib import suppress

import httpx
import pytest

from ultra_asgi import Context, DefinitionError, Pipeline, PipelineError, UltraTask
from ultra_asgi.errors import NoOutput

SPLIT = {"kind": "split"}
COLLECT = {"kind": "collect", "into": "$"}


def mapper(expression, **options):
    return {"kind": "mapper", "map": {"$": expression}, **options}


def python(function, **options):
    return {"kind": "python", "call": function, **options}


async def same(document):
    return document


async def broken(document):
    raise ValueError("broken")


async def forever(document):
    await asyncio.Event().wait()


async def failure(pipeline, document):
    with pytest.raises(PipelineError) as caught:
        await pipeline.run(document)
    return caught.value


def mistakes(*arguments, **options):
    with pytest.raises(DefinitionError) as caught:
        Pipeline(*arguments, **options)
    return [str(mistake) for mistake in caught.value.mistakes]


def write(folder, name, text):
    (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return folder / name


def client(pipeline, task=UltraTask, **settings):
    return httpx.AsyncClient(transport=httpx.ASGITransport(task(pipeline, **settings)), base_url="http://test")


async def first_output(pipeline, document, reply_early=False):
    return await handled(pipeline.first_output({}, reply_early, lambda count: None), document)


async def handled(handler, document):
    arguments = (document, Context()) if handler.takes_context else (document,)
    with suppress(NoOutput):
        return await handler.call(*arguments) if handler.mode == "async" else handler.call(*arguments)
