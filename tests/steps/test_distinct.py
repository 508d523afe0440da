import pytest

from tests.formats.running import pipeline
from ultra_asgi import PipelineError


async def distinct(documents, **settings):
    return await pipeline("split", {"kind": "distinct", **settings}).run(documents)


async def test_documents_are_equal_by_content():
    documents = [{"a": 1, "b": [2]}, {"b": [2.0], "a": 1.0}, {"a": "1", "b": [2]}, {"a": True, "b": [2]}]
    assert repr(await distinct(documents)) == repr([documents[0], *documents[2:]])
    assert await distinct(documents, by="$b") == documents[:1]


@pytest.mark.parametrize("limit", [{"max_documents": 10}, {"max_bytes": 20_000}])
async def test_the_keys_are_bounded(limit):
    assert len(await distinct([{"a": "x" * 1000}] * 100, **limit)) == 1
    with pytest.raises(PipelineError, match=next(iter(limit))):
        await distinct([{"a": f"{number:1000}"} for number in range(100)], **limit)
