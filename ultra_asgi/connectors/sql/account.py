"""A database account, and the SQLAlchemy URL that it stands for."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from ultra_asgi.connectors.accounts import Account, account_type
from ultra_asgi.connectors.sql.statements import Statement, read_statements
from ultra_asgi.errors import DefinitionError, needs_extra

if TYPE_CHECKING:
    from sqlalchemy import URL


@account_type("sql")
class DatabaseAccount(Account):
    url: Annotated[str, Meta(description="Such as `sqlite:///shop.db` or `postgresql://user@host/shop`.")]
    username: Annotated[str | None, Meta(description="Replaces the URL's.")] = None
    password: Annotated[str | None, Meta(description="Replaces the URL's, and needs no escaping.")] = None
    pool_size: Annotated[int, Meta(ge=1, description="Connections that are open at once.")] = 10
    setup: Annotated[str | None, Meta(description="A file of SQL that runs each time the pool opens.")] = None

    def open(self, folder: Path) -> AbstractAsyncContextManager[Any]:
        from ultra_asgi.connectors.sql.pool import open_pool

        return open_pool(self.checked_url(folder), self.pool_size, self.setup_statements(folder))

    def setup_statements(self, folder: Path) -> list[Statement]:
        try:
            return [] if self.setup is None else read_statements((folder / self.setup).read_text("utf-8-sig"))
        except (OSError, UnicodeDecodeError, DefinitionError) as error:
            raise DefinitionError(f'the account\'s setup file "{self.setup}" cannot be used: {error}') from None

    def checked_url(self, folder: Path) -> "URL":
        """Give a URL whose driver is installed and blocks, since transactions run in threads."""
        with needs_extra("sql"):
            from sqlalchemy import exc, make_url

            from ultra_asgi.connectors.sql.pool import is_in_memory
        try:
            url = make_url(self.url.strip()).set(username=self.username, password=self.password)
            if url.drivername in ("postgres", "postgresql", "postgresql+asyncpg", "postgresql+psycopg_async"):
                url = url.set(drivername="postgresql+psycopg")
            elif url.get_dialect().is_async:
                url = url.set(drivername=url.get_backend_name())
        except exc.NoSuchModuleError:
            raise DefinitionError("SQLAlchemy does not know the kind of database that the URL begins with") from None
        except (exc.ArgumentError, ValueError):
            raise DefinitionError("expected a URL such as sqlite:///shop.db or postgresql://user@host/shop") from None
        if "@" in (url.host or ""):
            raise DefinitionError("the URL's password holds an @; write it as %40, or give `password` apart")
        if url.get_backend_name() == "sqlite":
            if url.host:
                raise DefinitionError(f"a SQLite URL has three slashes: sqlite:///{url.host}")
            if not is_in_memory(url) and "uri" not in url.query:
                url = url.set(database=str(folder.absolute() / str(url.database)))
        _import_driver(url)
        return url


def _import_driver(url: "URL") -> None:
    dialect = url.get_dialect()
    if dialect.driver == "psycopg":
        with needs_extra("postgresql"):
            import psycopg  # noqa: F401
    try:
        dialect.import_dbapi()
    except ImportError as error:
        raise DefinitionError(f'this database needs the driver "{error.name or dialect.driver}"; install it') from None
