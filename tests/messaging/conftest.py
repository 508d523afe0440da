import os
from contextlib import ExitStack
from functools import cache
from itertools import count

import pytest

from tests.brokers import BROKERS

_numbers = count()
_RUN = os.urandom(3).hex()
"""A cluster that the suite did not start still has the topics of earlier runs."""


@pytest.fixture(scope="session")
def start_broker(tmp_path_factory):
    """Start each at its first use, and keep it. A fixture with params would stop one whenever the next is wanted."""

    @cache
    def start(name):
        started = stack.enter_context(BROKERS[name](tmp_path_factory.mktemp(name)))
        started.name = name
        return started

    with ExitStack() as stack:
        yield start


@pytest.fixture(
    params=[pytest.param(name, marks=[] if name in ("sqlite", "folder") else [pytest.mark.slow]) for name in BROKERS]
)
def broker(request, start_broker, queue):
    started, test = start_broker(request.param), request.node.originalname
    if reason := started.cannot.get(test):
        pytest.skip(reason)
    started.prepare(queue, test)
    return started


@pytest.fixture
def sqlite(tmp_path):
    return BROKERS["sqlite"](tmp_path)


@pytest.fixture
def queue():
    """A name that no other test uses."""
    return f"orders{_RUN}x{next(_numbers)}"
