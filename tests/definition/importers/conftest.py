import pytest

from tests.definition.importers.exports import both_ways, export, save
from tests.definition.test_cli import ultra  # noqa: F401
from ultra_asgi import DefinitionError, Pipeline


@pytest.fixture
def run(tmp_path):
    def run(snaps, links=None, inputs=None, params=(), **options):
        return both_ways(save(tmp_path / "test.slp", export(snaps, links, params)), inputs, **options)

    return run


@pytest.fixture
def refusal(tmp_path):
    def refusal(*arguments, **settings):
        with pytest.raises(DefinitionError) as caught:
            Pipeline.load(save(tmp_path / "test.slp", export(*arguments, **settings)))
        return str(caught.value)

    return refusal
