"""Describe a call on its step's span, in OpenTelemetry's conventions for databases. No value is ever among them."""

from collections.abc import Awaitable, Sequence
from typing import TYPE_CHECKING, Any

from ultra_asgi.connectors.sql.driver import Driver, Statement
from ultra_asgi.errors import CallError

if TYPE_CHECKING:
    from opentelemetry.trace import Span

Attributes = dict[str, str | int]


def attributes_of(driver: Driver, statements: Sequence[Statement]) -> Attributes:
    operations = {statement.operation for statement in statements}
    tables = {statement.table for statement in statements}
    operation = operations.pop() if len(operations) == 1 else ""
    if len(statements) > 1:
        operation = f"BATCH {operation}".strip()
    table = tables.pop() if len(tables) == 1 else ""
    own: Attributes = {
        "db.operation.name": operation,
        "db.collection.name": table,
        "db.query.summary": f"{operation} {table}".strip(),
        "db.query.text": "; ".join(statement.outline for statement in statements),
        "db.operation.batch.size": len(statements) if len(statements) > 1 else 0,
    }
    return driver.attributes | {name: value for name, value in own.items() if value}


async def described(span: "Span", attributes: Attributes, request: object, call: Awaitable[Any]) -> Any:
    span.set_attributes(attributes)
    if isinstance(request, list) and len(request) > 1:
        span.set_attribute("db.operation.batch.size", len(request))
    try:
        return await call
    except CallError as error:
        span.set_attribute("db.response.status_code", error.fields["sql"]["state"])
        raise
