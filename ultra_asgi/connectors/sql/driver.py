"""The contract between the `sql` step and a database: a `Driver` opens `Connection`s, which run `Statement`s.

What a step does with a connection is written once, as a coroutine that awaits only that connection's methods, and is
handed to `Connection.perform`. A driver that is async just awaits it. One that blocks has methods that never suspend,
and runs the whole coroutine in a thread. So a transaction crosses between the loop and a thread only once.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ultra_asgi.connectors.sql.failures import Failure
from ultra_asgi.connectors.sql.rows import Row, SpooledRows

T = TypeVar("T")
Values = Mapping[str, Any]
Work = Callable[["Connection"], Coroutine[Any, Any, T]]


class Parameter(NamedTuple):
    """One place where a statement has `:name`."""

    name: str
    members: str = ""
    """`IN` or `NOT IN`, for a list. The driver writes those words too."""
    is_stored: bool = False
    """Whether the value goes as it is into a column or the result, and is not compared or computed with."""
    is_matched: bool = False
    """Whether it is tested for equality."""
    is_null_test: bool = False
    """Whether only `IS NULL` or `IS NOT NULL` looks at it."""
    above: str = ""
    """The column that must be at least the value, as in `column > :name`, where AND may follow."""
    below: str = ""
    """The column that must be at most the value."""


@dataclass(frozen=True, eq=False, slots=True)
class Statement:
    """One statement, and what is known of it. Every default is the cautious one."""

    text: str
    pieces: tuple[str, ...]
    """The text before, between and after the `parameters`."""
    parameters: tuple[Parameter, ...] = ()
    operation: str = ""
    table: str = ""
    outline: str = ""
    """The text without its literals, for a span."""
    names: frozenset[str] = frozenset()
    """Every word that could name a function or a view."""
    is_query: bool = False
    """Whether it only reads, unless a function that it calls writes."""
    is_select: bool = False
    """Whether it is a query that could stand in brackets, unlike SHOW."""
    only_counts: bool = False
    """Whether it is an INSERT, UPDATE or DELETE that gives no rows."""
    inserts_one_row: bool = False
    returned: frozenset[str] | None = None
    """The columns of its RETURNING, in lower case, where they are known."""

    def written(self, markers: Sequence[str]) -> str:
        """Give the text with a driver's own marker for each parameter."""
        return self.pieces[0] + "".join(marker + piece for marker, piece in zip(markers, self.pieces[1:], strict=True))


class Connection(ABC):
    """One caller uses it at a time. Except for `perform`, `settle` and `close`, call its methods inside `perform`."""

    notices_closing = True
    """Whether `is_closed` knows it when the server has dropped an idle connection."""
    is_committing = False
    """Whether what was last sent may have been committed, though no answer came."""
    statement: Statement | None = None
    """The last that was begun, to explain an error with."""
    trusted_until = 0.0
    """After this `monotonic` time, the pool checks it before the next use."""

    def perform(self, work: Work[T], lone_query: Statement | None = None) -> Awaitable[T]:
        """Do `work`. Where that only runs one query, name it, since it can then be begun again without harm."""
        return work(self)

    async def settle(self) -> None:  # noqa: B027
        """Stop work whose caller was cancelled, and wait until it has ended."""

    @abstractmethod
    async def runs_alone(self, statement: Statement) -> bool:
        """Say whether a query, or a write whose result cannot be refused, needs no transaction around it."""

    @abstractmethod
    async def execute(self, statement: Statement, values: Values, limit: int) -> list[Row] | int:
        """Give up to `limit` rows, or else how many were changed. A `limit` of 0 means that no rows are wanted."""

    async def execute_many(self, statement: Statement, each: Sequence[Values]) -> int:
        """Run a statement that `only_counts` with each set of values, and give how many rows were changed in all."""
        counts = [await self.execute(statement, values, 0) for values in each]
        return sum(count for count in counts if isinstance(count, int))

    @abstractmethod
    async def stream(self, statement: Statement, values: Values, rows: SpooledRows) -> None:
        """Add all the rows, a few at a time. A transaction is open."""

    @abstractmethod
    async def begin(self, writes: bool) -> None: ...

    @abstractmethod
    async def commit(self) -> None:
        """Set `is_committing` just before the commit is sent."""

    @abstractmethod
    async def rollback(self) -> None:
        """End the transaction, if one is open."""

    @abstractmethod
    async def command(self, sql: str) -> None:
        """Run SQL that has no parameters and no result."""

    async def savepoint(self, name: str) -> None:
        await self.command(f"SAVEPOINT {name}")

    async def release(self, name: str) -> None:
        await self.command(f"RELEASE SAVEPOINT {name}")

    async def rollback_to(self, name: str) -> None:
        await self.command(f"ROLLBACK TO SAVEPOINT {name}")
        await self.release(name)

    async def refuse_writes(self, refuses: bool) -> None:  # noqa: B027
        """Have the database refuse writes, where it can. What was done in between is always rolled back."""

    async def ping(self) -> None:
        await self.command("SELECT 1")

    def forget_if_stale(self, error: Exception) -> bool:
        """Say whether `error` may come of a schema that changed after a statement was prepared, and drop that."""
        return False

    @abstractmethod
    def is_closed(self) -> bool: ...

    @abstractmethod
    def close(self) -> None:
        """Close it without waiting. The database rolls back what is open."""


class Driver(ABC):
    """One database. Making a driver connects to nothing."""

    dialect: str
    """The name that sqlglot has for its SQL."""
    attributes: dict[str, str | int]
    """What its spans say of it, in OpenTelemetry's names."""
    identity: str
    """The same for two drivers only if they reach the same database as the same user. It may hold the password."""
    decodes_json = False
    """Whether JSON columns arrive as values, and not as text."""
    is_in_memory = False
    """Whether each connection would be a database of its own."""
    has_one_writer = False
    patience: float | None = 1.0
    """Seconds that a connection has to answer a ping or to stop cancelled work, before it is replaced."""

    def missing_file(self) -> Path | None:
        """Give the file that connecting would create."""
        return None

    @abstractmethod
    async def connect(self) -> Connection: ...

    @abstractmethod
    def failure(self, error: Exception, sql: str | None) -> Failure | None:
        """Describe an error of the database, or give `None` for any other. `sql` is `None` while connecting."""
