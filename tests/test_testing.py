from unittest.mock import AsyncMock, Mock

import pytest

from ultra_asgi import DefinitionError, HTTPError, Pipeline, PipelineError, UltraTask, connect
from ultra_asgi.testing import async_client, client, request_document, stand_in

UNREACHABLE = {"kind": "sql", "account": "db", "statement": "SELECT * FROM no_such_table"}
ACCOUNTS = {"db": {"url": "sqlite://"}}


@pytest.mark.parametrize(
    "body", [{}, {"json": {"n": 2**70}}, {"content": b"\xff"}, {"form": {"a": ["1", "é"]}}, {"json": False}]
)
async def test_a_request_document_is_what_a_task_makes(body):
    seen, uri, headers = [], "/a%2Fb/€?q=a+b&q=%26", {"X-Tier": "gold"}
    async with async_client(lambda doc: seen.append(doc) or {}, name="test") as http:
        http.headers.clear()
        sent = {"data": body["form"]} if "form" in body else body
        await http.request("POST" if body else "GET", uri, headers=headers, **sent)
    places = dict.fromkeys(("server_ip", "server_port", "client_ip", "client_port"))
    assert request_document(uri, headers=headers, **body) | places == seen[0] | places


def test_other_ways_to_say_it():
    document = request_document("put", "/x?a=1", query={"b": [2, 3]}, content={"n": 1}, path_params={"id": 7})
    assert (document["method"], document["uri"], document["content"]) == ("PUT", "/x?a=1&b=2&b=3", {"n": 1})
    assert (document["path_params"], request_document(content="é")["content"]) == ({"id": 7}, "é")


def test_the_client_takes_settings_a_mount_and_a_streamed_body():
    async def show(doc):
        return {"id": doc["path_params"]["id"], "body": doc["content"].decode()}

    with client(show, at="/o/{id:int}", token="t") as http:
        assert http.post("/o/7").status_code == 401
        sent = http.post("/o/7", content=iter([b"a", b"b"]), headers={"authorization": "Bearer t"})
        assert sent.json() == {"id": 7, "body": "ab"}
    with pytest.raises(DefinitionError, match="has its settings already"):
        client(UltraTask(show), timeout=1)


@pytest.mark.parametrize(
    "stands", [{"n": 1}, lambda doc: {"n": 1}, Mock(return_value={"n": 1}), AsyncMock(return_value={"n": 1})]
)
async def test_a_stand_in_is_a_value_or_a_function(stands):
    real = Pipeline({"read": UNREACHABLE, "next": {"kind": "mapper", "map": {"$n": "$n + 1"}}}, accounts=ACCOUNTS)
    assert await stand_in(real, read=stands).run({}) == [{"n": 2}]
    assert await stand_in(Pipeline({"outer": real}), {"outer/read": stands}).run({}) == [{"n": 2}]
    assert await stand_in(real, read=None).run({}) == []
    with pytest.raises(PipelineError, match="no_such_table"):
        await real.run({})


async def test_a_steps_options_and_routes_still_apply():
    steps = {"read": {**UNREACHABLE, "retry": 2}, "sorry": {"kind": "mapper", "map": {"$content": "$type"}}}
    pipeline, failing = Pipeline(steps, [connect("read", error="sorry")], accounts=ACCOUNTS), Mock(side_effect=OSError)
    for stands, answer in (
        (failing, (500, "OSError")),
        (HTTPError(404), (404, "HTTPError")),
        (KeyError, (500, "KeyError")),
    ):
        response = client(stand_in(pipeline, read=stands)).get("/")
        assert (response.status_code, response.json()) == answer
    assert failing.call_count == 3
    with pytest.raises(DefinitionError, match='did you mean "read"'):
        stand_in(pipeline, raed={})


@pytest.mark.parametrize("stands", [{"content": "hi", "status": 404}, lambda doc: {"content": "hi", "status": 404}])
def test_a_stand_in_for_a_query_is_a_row(stands):
    pipeline = Pipeline({"read": {**UNREACHABLE, "output": "row"}}, accounts=ACCOUNTS)
    with client(stand_in(pipeline, read=stands)) as http:
        assert http.get("/").json() == {"content": "hi", "status": 404}


async def test_streams_and_routers():
    steps = {"each": {"kind": "split", "path": "$items"}, "all": {"kind": "collect"}}
    assert await stand_in(Pipeline(steps), each=[1, 2]).run({}) == [{"items": [1, 2]}]
    steps = {"pick": {"kind": "router", "routes": {"big": "false"}}, "big": {"kind": "mapper", "map": {"$big": True}}}
    routed = Pipeline(steps, [connect("pick", big="big")])
    for stands in ("big", lambda doc: ["big"]):
        assert await stand_in(routed, pick=stands).run({}) == [{"big": True}]
