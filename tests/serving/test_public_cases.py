"""Cases from web-platform-tests and JSONTestSuite."""

import json

from tests.serving.apps import show
from tests.serving.direct import asgi, parts, wsgi
from tests.support import public_data
from ultra_asgi import UltraTask

task = UltraTask(show)


async def test_query_strings():
    cases = json.loads((public_data("wpt-urlencoded") / "urlencoded-parser-data.json").read_bytes())
    assert len(cases) == 35
    for case in cases:
        raw, expected = case["input"].encode(), {}
        for name, value in case["output"]:
            expected.setdefault(name, []).append(value)
        form = await asgi(task, parts(raw), headers=[(b"content-type", b"application/x-www-form-urlencoded")])
        assert form.seen.get("content", {}) == expected
        assert (await asgi(task, query_string=raw)).seen["query"] == expected
        assert wsgi(task.wsgi, QUERY_STRING=raw.decode("latin-1")).seen["query"] == expected


async def test_json():
    bodies = [path.read_bytes() for path in public_data("jsontestsuite").glob("y_*.json")]
    assert len(bodies) == 95
    for body in bodies:
        by_asgi = await asgi(task, parts(body), headers=[(b"content-type", b"application/json")])
        by_wsgi = wsgi(task.wsgi, body, CONTENT_TYPE="application/json", CONTENT_LENGTH=str(len(body)))
        assert by_asgi.seen["content"] == by_wsgi.seen["content"] == json.loads(body), body
