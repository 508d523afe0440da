import asyncio
import gzip
from urllib.parse import parse_qsl

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.serving.apps import TASKS
from tests.serving.direct import asgi, parts, wsgi
from ultra_asgi import Binary, UltraTask, inline
from ultra_asgi.http.body import Inflater
from ultra_asgi.http.query import parse_query


def joined(*pieces):
    return st.lists(st.sampled_from(pieces) | st.binary(max_size=2), max_size=12).map(b"".join)


queries = joined(b"&", b"=", b"+", b"%", b"%2B", b"%26", b"%C3", b"%A9", b";", b"a", "€".encode())
bodies = joined(b"{", b"}", b"[", b"]", b'"', b"1", b":", b"\\u", b"\xef\xbb\xbf", gzip.compress(b"[1]"))
header_names = st.sampled_from(
    [b"content-type", b"content-length", b"content-encoding", b"Cookie", b"status", b"x-trace", b"accept"]
)
header_values = joined(b"application/json", b"text/x", b";charset=", b"utf-16", b"gzip", b"1", b" ", b"ndjson", b"q=")
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(190, 610),
    st.floats(),
    st.text(st.characters(), max_size=4),
    st.sampled_from(["text/plain", "text/x; charset=nope", "204", " a ", object(), {1}]),
    st.binary(max_size=4),
    st.decimals(),
    st.dates(),
)
keys = st.sampled_from(["content", "status", "content-type", "Content-Length", "task_name", "x-a", "X-A"])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys | st.text(max_size=2), inner),
    max_leaves=6,
)
documents = st.builds(lambda rest, content: {**rest, "content": content}, st.dictionaries(keys, values), values)
outputs = values | documents | st.builds(Binary, documents, st.binary() | st.lists(st.binary(), max_size=3))
methods = st.sampled_from(["GET", "POST", "HEAD"])


@settings(max_examples=500)
@given(queries)
def test_the_query_parser_agrees_with_urllib(query):
    expected = {}
    for pair in parse_qsl(query.decode("latin-1"), keep_blank_values=True, encoding="latin-1"):
        name, value = (text.encode("latin-1").decode("utf-8", "replace") for text in pair)
        expected.setdefault(name, []).append(value)
    assert parse_query(query.decode("latin-1")) == expected


def test_a_backslash_in_a_query_is_no_escape():
    assert parse_query("a=\\n%41\\x41&b=%5Cn\\&c=%4\\") == {"a": [r"\nA\x41"], "b": ["\\n\\"], "c": ["%4\\"]}


@given(
    st.lists(st.tuples(st.binary(max_size=9), st.sampled_from([1, 1 << 16, 70_000])), max_size=3), st.integers(1, 99)
)
def test_gzip_inflates_however_it_is_chunked(members, size):
    packed = b"".join(gzip.compress(text * times) for text, times in members)
    inflater = Inflater(1 << 30)
    pieces = [piece for at in range(0, len(packed), size) for piece in inflater.inflate(packed[at : at + size])]
    inflater.end()
    assert b"".join(pieces) == b"".join(text * times for text, times in members)


@settings(max_examples=400)
@given(
    st.sampled_from(["/t", "/echo", "/locked", "/digest", "/pipe-sync", "/all"]),
    methods,
    queries,
    st.lists(st.tuples(header_names | st.binary(max_size=3), header_values), max_size=4),
    st.lists(bodies, max_size=3),
)
def test_any_request_gets_a_well_formed_answer(path, method, query, headers, chunks):
    task, body = TASKS[path], b"".join(chunks)
    if path == "/pipe-sync":  # A bad body rightly breaks a response that has begun.
        headers = [line for line in headers if line[0] not in (b"content-length", b"content-encoding")]
    environ = {"CONTENT_LENGTH": str(len(body)), "REQUEST_METHOD": method, "QUERY_STRING": query.decode("latin-1")}
    for name, value in headers:
        key = name.decode("latin-1").upper().replace("-", "_")
        environ[key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"] = value.decode("latin-1")

    async def by_asgi():
        answer = await asgi(task, parts(*chunks), method=method, query_string=query, headers=headers)
        await task.aclose()
        return answer

    for answer in (asyncio.run(by_asgi()), wsgi(task.wsgi, body, **environ)):
        # A header that the task echoes may hold a control character, which no real server lets in.
        assert answer.status != 500 or b"x-trace" in dict(headers)
    assert task.stats.in_flight == 0


@settings(max_examples=500)
@given(outputs, methods)
def test_any_output_gives_the_same_well_formed_response(output, method):
    task = UltraTask(inline(lambda doc: output))
    by_asgi, by_wsgi = asyncio.run(asgi(task, method=method)), wsgi(task.wsgi, REQUEST_METHOD=method)
    assert by_asgi == by_wsgi or by_asgi.status == by_wsgi.status >= 500
    assert task.stats.in_flight == 0
