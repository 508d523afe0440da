"""What a task makes of an output follows from what its step declares."""

import pytest

from tests.engine.helpers import SPLIT, broken, client
from ultra_asgi import Pipeline, connect
from ultra_asgi.steps.contract import Action, Step

ROW = {"content": "text", "status": 301, "author_email": "a@example.com"}
KEEP = {"kind": "filter", "when": "true"}


class Gives(Step):
    facts: dict = {}

    def build(self, setup):
        return Action(lambda document: [dict(ROW)] if self.facts.get("shape") else dict(ROW), **self.facts)


def data(**facts):
    return Gives(facts={"means": "data", **facts})


@pytest.mark.parametrize(
    "steps",
    [
        {"row": data()},
        {"row": data(mode="thread")},
        {"row": data(shape="many")},
        {"row": data(), "keep": KEEP},
        {"child": Pipeline({"row": data()})},
        {"row": data(), "child": {"steps": {"keep": KEEP}}},
    ],
)
@pytest.mark.parametrize("reply_early", [False, True])
async def test_data_is_sent_whole(steps, reply_early):
    response = await client(Pipeline(steps), reply_early=reply_early).get("/")
    assert (response.status_code, response.json(), response.headers.get("author_email")) == (200, ROW, None)
    assert await Pipeline(steps).run({}) == [ROW]


async def test_a_function_makes_a_response_of_data():
    steps = {"row": data(), "answer": lambda row: {"status": 201, "content": row["content"]}}
    response = await client(Pipeline(steps)).get("/")
    assert (response.status_code, response.json()) == (201, "text")


async def test_the_fallback_of_a_step_that_gives_data_is_the_authors_response():
    class Fails(Step):
        def build(self, setup):
            return Action(broken, mode="async", means="data")

    steps = {"row": {"kind": "fails", "fallback": {"status": 404, "content": "none"}}}
    response = await client(Pipeline(steps, kinds={"fails": Fails})).get("/")
    assert (response.status_code, response.json()) == (404, "none")


@pytest.mark.parametrize("route", [{"alert": Gives()}, {"alert": data()}, {"alert": Gives(), "keep": KEEP}])
@pytest.mark.parametrize("in_a_child", [False, True])
async def test_only_the_author_answers_for_a_failed_run(route, in_a_child):
    steps = {"work": broken, "route": Pipeline(route)}
    pipeline = Pipeline(steps, [connect("work", error="route")])
    response = await client(Pipeline({"child": pipeline}) if in_a_child else pipeline).get("/")
    assert (response.status_code, response.headers["content-type"]) == (500, "application/problem+json")


async def test_an_answer_beside_an_alert_is_sent():
    steps = {"work": broken, "alert": Gives(), "sorry": lambda error: {"content": "sorry"}}
    response = await client(Pipeline(steps, [connect("work", error=["alert", "sorry"])])).get("/")
    assert (response.status_code, response.json()) == (500, "sorry")


async def test_an_alert_about_one_document_does_not_answer_for_its_stream():
    steps = {"numbers": lambda request: ["x", "2"], "each": SPLIT, "alert": Gives(), "parse": int}
    connections = [
        connect("numbers", success="each"),
        connect("each", success="parse"),
        connect("parse", error="alert", continue_=True),
    ]
    steps["show"] = lambda number: {"n": number}
    connections.append(connect("parse", success="show"))
    assert (await client(Pipeline(steps, connections)).get("/")).json() == {"n": 2}
