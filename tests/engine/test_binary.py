"""Rule 10, and the part of rule 9 about binary outputs."""

import asyncio
import itertools

import pytest

from tests.engine.helpers import COLLECT, SPLIT, client, failure, first_output, forever, mapper, python, same
from ultra_asgi import Binary, Context, Pipeline, PipelineError, connect, inline

LINES = {"kind": "json_formatter", "lines": True}
MANY = [f"{number:>100}" for number in range(30_000)]  # More than a pipe or a spool keeps in memory.


def upload(chunks, pulled):
    async def body():
        for chunk in chunks:
            pulled.append(chunk)
            await asyncio.sleep(0)
            yield chunk

    return Binary({"name": "upload"}, body())


async def size(binary: Binary):
    return len(await binary.read())


async def test_fan_out_reads_a_body_once_and_every_target_gets_all_of_it():
    def size_in_thread(binary):
        return sum(map(len, binary))

    pulled, chunks = [], [bytes([number]) * 100_000 for number in range(30)]
    steps = {"start": same, "a": size, "b": size_in_thread, "c": same}
    a, b, c = await Pipeline(steps, [connect("start", success=["a", "b", "c"])]).run(upload(chunks, pulled))
    assert (a, b, await c.read()) == (3_000_000, 3_000_000, b"".join(chunks))
    assert pulled == chunks


async def test_a_retry_reads_the_body_from_its_start_even_after_a_timeout_in_mid_read():
    attempts = []

    async def body():
        yield b"first "
        while len(attempts) < 2:
            await asyncio.sleep(0.005)
        yield b"second"

    async def read(binary: Binary):
        attempts.append(binary)
        return await binary.read()

    assert await Pipeline({"a": python(read, timeout=0.1, retry=20)}).run(Binary({}, body())) == [b"first second"]


async def test_a_body_that_is_cut_short_fails_every_reader():
    async def body():
        yield b"part"
        raise OSError("cut")

    steps = {"start": same, "a": python(size, fallback="a"), "b": python(size, fallback="b")}
    assert await Pipeline(steps, [connect("start", success=["a", "b"])]).run(Binary({}, body())) == ["a", "b"]


async def test_a_pipeline_that_starts_with_a_binary_step_has_the_binary_view():
    assert (await client(Pipeline({"a": size})).post("/", content=b"12345")).json() == 5


async def test_a_document_that_reaches_a_binary_step_is_a_clear_failure():
    assert "put to_binary or a formatter before it" in str(await failure(Pipeline({"a": same, "b": size}), {}))


async def test_one_stream_feeds_several_formatters_and_a_join_that_waits_for_its_end():
    async def both(joined):
        return len((await joined["late"].read()).splitlines()), len(joined["all"])

    steps = {"each": SPLIT, "out": LINES, "now": LINES, "size": size, "late": LINES, "all": COLLECT, "both": both}
    connections = [
        connect("each", success=["out", "now", "late", "all"]),
        connect("now", success="size"),
        connect("late", "all", success="both"),
    ]
    out, read_now, read_late = await Pipeline(steps, connections).run(MANY)
    assert await out.read() == "".join(f'"{text}"\n' for text in MANY).encode()
    assert (read_now, read_late) == (103 * len(MANY), (len(MANY), len(MANY)))


async def test_a_step_may_peek_at_a_formatters_body_and_pass_the_rest_on():
    async def peek(binary: Binary):
        chunks = aiter(binary)
        return Binary({"first": len(await anext(chunks))}, chunks)

    [binary] = await asyncio.wait_for(Pipeline({"each": SPLIT, "lines": LINES, "peek": peek}).run(MANY), 60)
    assert binary.header["first"] + len(await binary.read()) == 103 * len(MANY)


@pytest.mark.parametrize("nested", [False, True])
async def test_a_binary_answer_streams_in_step_with_its_reader_and_stops_when_it_leaves(nested):
    made, closed = itertools.count(), []

    @inline
    def endless(document):
        try:
            yield from (f"{number:>1000}" for number in made)
        finally:
            closed.append(True)

    before = asyncio.all_tasks()
    steps = {"a": endless, "b": LINES}
    pipeline = Pipeline({"child": {"kind": "pipeline", "steps": steps}} if nested else steps)
    chunks = aiter(await first_output(pipeline, {}))
    assert (await anext(chunks)).lstrip(b'" ').startswith(b"0")
    for _ in range(300):
        await asyncio.sleep(0)
    await chunks.aclose()
    assert next(made) < 5000
    assert (closed, asyncio.all_tasks()) == ([True], before)


async def test_an_answer_that_is_never_read_stops_its_run_when_closed():
    async def trickle(document):
        yield 1
        await forever(document)

    before = asyncio.all_tasks()
    await (await first_output(Pipeline({"a": trickle, "b": LINES}), {})).aclose()
    assert asyncio.all_tasks() == before


async def test_a_failure_in_mid_stream_breaks_the_body_and_fires_the_error_route():
    notices = []
    steps = {"each": SPLIT, "trim": mapper("$.trim()"), "lines": LINES, "tell": inline(notices.append)}
    pipeline = Pipeline(steps, [connect("each", success="trim"), connect("trim", success="lines", error="tell")])
    document = [*(f"x{text}" for text in MANY), {}]
    answer = await first_output(pipeline, document)
    with pytest.raises(PipelineError, match='step "trim" failed'):
        await answer.read()
    outputs = pipeline.all_outputs([document], Context())
    with pytest.raises(PipelineError, match='step "trim" failed'):
        await (await anext(outputs)).read()
    await outputs.aclose()
    assert [notice["step"] for notice in notices] == ["trim", "trim"]


async def test_a_short_stream_that_fails_answers_with_its_error():
    pipeline = Pipeline({"rows": {"kind": "csv_parser"}, "lines": LINES})
    response = await client(pipeline).post("/", content=b"a,b\n" + b"1,2\n" * 3000 + b"1,2,3\n")
    assert response.status_code == 400


async def test_the_run_ends_with_the_body_even_where_a_sibling_is_slower():
    release = asyncio.Event()

    async def give(document) -> Binary:
        return Binary({}, b"body")

    async def audit(document):
        await release.wait()
        raise OSError("audit failed")

    pipeline = Pipeline({"start": same, "give": give, "audit": audit}, [connect("start", success=["give", "audit"])])
    chunks = aiter(await first_output(pipeline, {}))
    assert await anext(chunks) == b"body"
    release.set()
    with pytest.raises(PipelineError, match="audit failed"):
        await anext(chunks)


async def test_a_bad_rows_report_names_its_row_and_does_not_replace_the_answer():
    reports = []
    steps = {"report": inline(lambda error: reports.append(error) or error), "rows": {"kind": "csv_parser"}}
    steps |= {"parse": mapper("JSON.parse($n)"), "lines": LINES}
    connections = [connect("rows", success="parse"), connect("parse", success="lines", error="report", continue_=True)]
    response = await client(Pipeline(steps, connections)).post("/", content=b"n,m\nx,1\n\n2,1\ny,1\n")
    assert response.text == "2\n"
    assert [report["row"] for report in reports] == [2, 5]
