import pytest

from tests.steps.support import load, run

COUNT_UP = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :n) SELECT max(i) FROM n"
SERVERS = ("postgresql", "pgbouncer", "mariadb")


def sql(statement, **settings):
    return {"kind": "sql", "account": "db", "statement": statement, **settings}


def on(*names):
    """Run a test on these databases only."""
    marked = [pytest.param(name, marks=[pytest.mark.slow] if name in SERVERS else []) for name in names]
    return pytest.mark.parametrize("db", marked, indirect=True)


class Database:
    def __init__(self, url):
        self.url = url
        self.name = url.partition(":")[0].partition("+")[0]

    @property
    def slow_query(self):
        """Takes very long where `:n` is large, and no time where it is 1."""
        return "SELECT BENCHMARK(:n, MD5('x'))" if self.name == "mariadb" else COUNT_UP

    def load(self, *steps, **account):
        named = {f"step{index}": each for index, each in enumerate(steps)}
        return load(named, accounts={"db": {"url": self.url, **account}})

    async def do(self, statement, document=None, **settings):
        (output,) = await run(self.load(sql(statement, **settings)), document)
        return output

    async def ids(self):
        return [row["id"] for row in (await self.do("SELECT id FROM items ORDER BY id"))["rows"]]
