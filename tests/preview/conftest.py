import pytest

from tests.definition.conftest import write
from tests.steps.conftest import no_proxy, postgres_url, upstream
from ultra_asgi import Preview

__all__ = ["no_proxy", "postgres_url", "upstream", "write"]


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Keep the key and the default cache out of the real home."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    monkeypatch.delenv("ULTRA_PREVIEW_KEY", raising=False)
    return folder


@pytest.fixture
def preview():
    return Preview()
