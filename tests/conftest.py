import signal

import pytest
from hypothesis import HealthCheck, settings

from ultra_asgi._runtime import bytecode
from ultra_asgi.connectors.accounts import ACCOUNT_TYPES
from ultra_asgi.connectors.brokers.registry import BROKERS
from ultra_asgi.steps.contract import KINDS, POLICIES

# A run in the background ignores Ctrl-C, and so would the commands that tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("random", settings.get_profile("seeded"), derandomize=False)  # For --hypothesis-profile.
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_declarations():
    """Forget what a test declares, so that another test may use the same names."""
    before = {
        registry: {*registry._declared, *registry._offered} for registry in (KINDS, POLICIES, ACCOUNT_TYPES, BROKERS)
    }
    yield
    for registry, names in before.items():
        for name in registry._declared.keys() - names:
            del registry._declared[name], registry._origins[name]


def pytest_configure(config):
    bytecode.is_debugged = lambda: False  # Coverage traces as a debugger does, but must measure the usual path.


def pytest_make_parametrize_id(val, argname):
    # Compressed bytes hold the time, and workers that name a test differently refuse to run.
    return argname if isinstance(val, bytes) and not val.isascii() else None
