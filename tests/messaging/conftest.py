from itertools import count

import pytest

from tests.brokers import BROKERS

_numbers = count()


@pytest.fixture(
    scope="session",
    params=[pytest.param(name, marks=[] if name in ("sqlite", "folder") else [pytest.mark.slow]) for name in BROKERS],
)
def broker(request, tmp_path_factory):
    with BROKERS[request.param](tmp_path_factory.mktemp(request.param)) as started:
        started.name = request.param
        yield started


@pytest.fixture
def queue():
    """A name that no other test uses."""
    return f"orders{next(_numbers)}"
