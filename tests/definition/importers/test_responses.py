import pytest

from tests.definition.importers.exports import E, converted, export, mapper, save, snap
from ultra_asgi import Pipeline, UltraTask
from ultra_asgi.testing import client


@pytest.mark.parametrize(
    "last", [snap("transform-jsonsplitter", path="$content"), mapper([(E("$content[0]"), "$")])], ids=["split", "map"]
)
def test_any_output_with_content_is_a_response(tmp_path, last):
    path = save(tmp_path / "export.slp", export([last]))
    for file in (path, converted(path)):
        with client(UltraTask(Pipeline.load(file))) as api:
            response = api.post("/", json=[{"content": {"id": 1}, "status": 201}])
        assert (response.status_code, response.json()) == (201, {"id": 1})
