import pytest

from ultra_asgi import DefinitionError, Pipeline, PipelineError
from ultra_asgi.definition.model import Definition
from ultra_asgi.errors import root_cause


def load(steps, **top):
    """Make a pipeline from a file's keys."""
    return Pipeline.from_definition(Definition({"name": "test", "steps": steps, **top}))


async def run(pipeline, document=None):
    try:
        return await pipeline.run({} if document is None else document)
    finally:
        await pipeline.aclose()


async def failure(pipeline, document=None):
    """Give what the failing step raised."""
    with pytest.raises(PipelineError) as caught:
        await run(pipeline, document)
    return root_cause(caught.value)


def mistakes(steps, **top):
    with pytest.raises(DefinitionError) as caught:
        load(steps, **top)
    return str(caught.value)
