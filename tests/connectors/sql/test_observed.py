"""Spans, stand-ins and previews of SQL steps."""

from opentelemetry.sdk.trace import TracerProvider

from tests.connectors.sql.support import Database, on, sql
from tests.connectors.sql.test_transaction import insert, transaction
from tests.steps.support import failure, run
from ultra_asgi.testing import stand_in


@on("sqlite", "postgresql", "mariadb")
async def test_a_span_follows_the_conventions_and_holds_no_value(db, monkeypatch):
    span = TracerProvider(shutdown_on_exit=False).get_tracer("test").start_span("step")
    monkeypatch.setattr("ultra_asgi.steps.sql.recording_span", lambda: span)
    await failure(db.load(sql("INSERT INTO items VALUES (:id, 'private') -- note")), {"id": 1})
    assert {
        name: value for name, value in span.attributes.items() if name.startswith("db.") and "space" not in name
    } == {
        "db.system.name": db.name,
        "db.operation.name": "INSERT",
        "db.collection.name": "items",
        "db.query.summary": "INSERT items",
        "db.query.text": "INSERT INTO items VALUES (:id, ?)",
        "db.response.status_code": "23505",
    }


async def test_a_transaction_of_stand_ins_needs_no_database(tmp_path):
    pipeline = Database(f"sqlite:///{tmp_path}/shop.db").load(transaction(insert(3)))
    assert await run(stand_in(pipeline, {"step0/a": {"id": 3}})) == [{"id": 3}]
    assert not list(tmp_path.iterdir())


async def test_a_previews_form_inside_a_transaction_keeps_nothing(db):
    pipeline = db.load(transaction(insert(3), sql("SELECT count(*) AS n FROM items", output="row"), insert(4)))

    def previewed(node, action):
        inner = node.child.wrapped(lambda each, own: own.read_only if each.name == "b" else own)
        return node.with_child(inner).action

    await run(pipeline.wrapped(previewed))
    assert await db.ids() == [1, 2, 3, 4]
