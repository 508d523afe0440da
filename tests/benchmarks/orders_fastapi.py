"""The orders API of example_app/api, in FastAPI with pydantic and asyncpg. It runs only on PostgreSQL."""

import hashlib
import math
import os
import time
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Literal

import asyncpg
from fastapi import Depends, FastAPI, Header, HTTPException, Query, Response, Security
from fastapi import Path as InPath
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import APIKeyHeader
from pydantic import BaseModel, Field

TABLES = Path(__file__).parents[2] / "example_app/api/tables.sql"
REPLIES = """CREATE TABLE IF NOT EXISTS replies (
    customer TEXT, key TEXT, request TEXT, reply TEXT, made TIMESTAMPTZ DEFAULT now(), PRIMARY KEY (customer, key))"""
KEYS = {hashlib.sha256(os.environ.get("ACME_KEY", "acme-example-key").encode()).digest(): "acme"}
RATE, PERIOD = int(os.environ.get("RATE", "100")), 60
COLUMNS = "id, status, note, total_cents"

Status = Literal["new", "paid", "shipped"]
Sku = Annotated[str, Field(pattern="^[a-z0-9-]{1,40}$")]
Note = Annotated[str, Field(max_length=500, pattern=r"^[^\x00]*$")]
OrderId = Annotated[int, InPath(ge=1, le=2**31 - 1)]


class Line(BaseModel):
    sku: Sku
    quantity: int = Field(ge=1, le=1000)
    cents: int = Field(ge=0, le=1_000_000)


class NewOrder(BaseModel):
    note: Note = ""
    lines: list[Line] = Field(min_length=1, max_length=100)


class Changes(BaseModel):
    status: Status | None = None
    note: Note | None = None


class Order(BaseModel):
    id: int
    status: str
    note: str
    total_cents: int


class Page(BaseModel):
    orders: list[Order]
    next_after: int | None


@asynccontextmanager
async def lifespan(app):
    async with asyncpg.create_pool(os.environ["DATABASE_URL"]) as app.state.pool:
        await app.state.pool.execute(TABLES.read_text() + REPLIES)
        yield


app = FastAPI(lifespan=lifespan)
app.add_middleware(
    CORSMiddleware,
    allow_origins=[os.environ.get("SHOP_ORIGIN", "https://shop.example.com")],
    allow_methods=["*"],
    allow_headers=["*"],
    expose_headers=["location", "retry-after", "idempotent-replayed"],
)
periods: dict[str, tuple[float, int]] = {}


async def caller(key: Annotated[str, Security(APIKeyHeader(name="x-api-key"))]) -> str:
    name = KEYS.get(hashlib.sha256(key.encode()).digest())
    if name is None:
        raise HTTPException(401, "send a valid key", {"www-authenticate": "APIKey"})
    now = time.monotonic()
    ends, used = periods.get(name, (0, 0))
    if ends <= now:
        ends, used = now + PERIOD, 0
    if used >= RATE:
        raise HTTPException(429, "too many requests", {"retry-after": str(math.ceil(ends - now))})
    periods[name] = ends, used + 1
    return name


Customer = Annotated[str, Depends(caller)]


def found(row):
    if row is None:
        raise HTTPException(404, "not found")
    return dict(row)


@app.get("/orders", response_model=Page)
async def list_orders(
    customer: Customer,
    status: Status | None = None,
    sku: Sku | None = None,
    after: Annotated[int, Query(ge=0, le=2**31 - 1)] = 0,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
):
    statement = f"""
        SELECT {COLUMNS} FROM orders WHERE customer = $1 AND id > $2 AND ($3::text IS NULL OR status = $3)
        AND ($4::text IS NULL OR id IN (SELECT order_id FROM lines WHERE customer = $1 AND sku = $4))
        ORDER BY id LIMIT $5"""
    rows = await app.state.pool.fetch(statement, customer, after, status, sku, limit + 1)
    return {"orders": list(map(dict, rows[:limit])), "next_after": rows[limit - 1]["id"] if rows[limit:] else None}


@app.get("/orders/{id}", response_model=Order)
async def get_order(customer: Customer, id: OrderId):
    statement = f"SELECT {COLUMNS} FROM orders WHERE customer = $1 AND id = $2"
    return found(await app.state.pool.fetchrow(statement, customer, id))


@app.post("/orders", status_code=201)
async def create_order(
    customer: Customer,
    new: NewOrder,
    response: Response,
    key: Annotated[str | None, Header(alias="idempotency-key", max_length=255)] = None,
) -> Order:
    async with app.state.pool.acquire() as database, database.transaction():
        order = await earlier_reply(database, customer, key, new) if key else None
        if order:
            response.headers["idempotent-replayed"] = "true"
        else:
            order = await insert_order(database, customer, new)
            if key:
                statement = "INSERT INTO replies VALUES ($1, $2, $3, $4)"
                await database.execute(statement, customer, key, new.model_dump_json(), order.model_dump_json())
    response.headers["location"] = f"orders/{order.id}"
    return order


async def earlier_reply(database, customer, key, new):
    if not await database.fetchval("SELECT pg_try_advisory_xact_lock(hashtext($1), hashtext($2))", customer, key):
        raise HTTPException(409, "the first request with this key still runs")
    await database.execute("DELETE FROM replies WHERE customer = $1 AND made < now() - interval '1 day'", customer)
    row = await database.fetchrow("SELECT request, reply FROM replies WHERE customer = $1 AND key = $2", customer, key)
    if row and row["request"] != new.model_dump_json():
        raise HTTPException(422, "this key was used for another request")
    return row and Order.model_validate_json(row["reply"])


async def insert_order(database, customer, new):
    statement = """INSERT INTO counters VALUES ($1, 1)
        ON CONFLICT (customer) DO UPDATE SET last_id = counters.last_id + 1 RETURNING last_id"""
    id = await database.fetchval(statement, customer)
    total = sum(line.quantity * line.cents for line in new.lines)
    await database.execute("INSERT INTO orders VALUES ($1, $2, 'new', $3, $4)", customer, id, new.note, total)
    lines = [(customer, id, line.sku, line.quantity, line.cents) for line in new.lines]
    try:
        await database.executemany("INSERT INTO lines VALUES ($1, $2, $3, $4, $5)", lines)
    except asyncpg.UniqueViolationError:
        raise HTTPException(409, "this already exists") from None
    return Order(id=id, status="new", note=new.note, total_cents=total)


@app.patch("/orders/{id}", response_model=Order)
async def update_order(customer: Customer, id: OrderId, changes: Changes):
    statement = f"""UPDATE orders SET status = COALESCE($3, status), note = COALESCE($4, note)
        WHERE customer = $1 AND id = $2 RETURNING {COLUMNS}"""
    return found(await app.state.pool.fetchrow(statement, customer, id, changes.status, changes.note))


@app.delete("/orders/{id}", status_code=204)
async def delete_order(customer: Customer, id: OrderId):
    statement = "DELETE FROM orders WHERE customer = $1 AND id = $2 RETURNING id"
    found(await app.state.pool.fetchrow(statement, customer, id))
