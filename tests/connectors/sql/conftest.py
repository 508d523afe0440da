import pytest

from tests.connectors.sql.servers import mariadb, pgbouncer
from tests.connectors.sql.support import SERVERS, Database
from tests.steps.postgres import postgres


@pytest.fixture(scope="session")
def postgres_url():
    with postgres() as url:
        yield url


@pytest.fixture(scope="session")
def pgbouncer_url(postgres_url):
    with pgbouncer(postgres_url) as url:
        yield url


@pytest.fixture(scope="session")
def mariadb_url():
    with mariadb() as url:
        yield url


def pytest_generate_tests(metafunc):
    """A test that takes `db` runs on every database, unless it names some with `on`."""
    is_chosen = any(mark.args[0] == "db" for mark in metafunc.definition.iter_markers("parametrize"))
    if "db" in metafunc.fixturenames and not is_chosen:
        servers = [pytest.param(name, marks=pytest.mark.slow) for name in SERVERS]
        metafunc.parametrize("db", ["sqlite", *servers], indirect=True)


@pytest.fixture
async def db(request, tmp_path):
    if request.param == "sqlite":
        database = Database(f"sqlite:///{tmp_path}/shop.db")
    else:
        database = Database(request.getfixturevalue(f"{request.param.removesuffix('ql')}_url"))
    await database.do("""
        DROP TABLE IF EXISTS extra; DROP TABLE IF EXISTS items;
        CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT);
        INSERT INTO items VALUES (1, 'tea'), (2, 'jam');
    """)
    return database
