"""`kind: schedule`"""

import asyncio
import time
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from tests.messaging.support import ultra, until
from ultra_asgi import DefinitionError, Pipeline
from ultra_asgi.steps.schedule import Timetable


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({}, "give either `cron`"),
        ({"cron": "* * * * *", "every": 1}, "give either `cron`"),
        ({"cron": "61 * * * *"}, "cron: bad minute"),
        ({"cron": "0 0 30 2 *"}, "cron: bad day"),
        ({"cron": "0 30 2 * * *"}, "leave the seconds out"),
        ({"cron": "@daily", "timezone": "Paris"}, 'timezone: no time zone "Paris"'),
        ({"every": 0}, "every"),
        ({"every": 1, "store": "file:keys"}, "store: "),
    ],
)
def test_mistakes_are_found_at_load(settings, reason):
    with pytest.raises(DefinitionError, match=reason):
        Pipeline([{"kind": "schedule", **settings}])


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2027-03-27", ["03-27T02:30:00+01:00", "03-28T03:00:00+02:00", "03-29T02:30:00+02:00"]),
        ("2027-10-30", ["10-30T02:30:00+02:00", "10-31T02:30:00+02:00", "11-01T02:30:00+01:00"]),
    ],
)
def test_a_change_of_the_clocks_neither_skips_nor_doubles_a_run(start, expected):
    timetable = Timetable("30 2 * * *", 0, ZoneInfo("Europe/Paris"))
    last = began = datetime.fromisoformat(start).replace(tzinfo=UTC).timestamp()
    fired = []
    for minutes in range(0, 3 * 24 * 60, 10):
        tick = timetable.latest(last, began + 60 * minutes)
        if tick > last:
            assert tick == began + 60 * minutes
            fired.append(timetable.shown(last := tick)[5:])
    assert fired == expected


def test_the_latest_of_very_many_ticks_is_found():
    assert Timetable("* * * * * *", 0, UTC).latest(0, 2e9 + 0.5) == 2e9
    assert Timetable("", 60, UTC).latest(0, 6e8 + 59) == 6e8


class Job:
    def __init__(self, seconds):
        self.seconds, self.ticks, self.at_once, self.most = seconds, [], 0, 0

    async def run(self, document):
        self.at_once += 1
        self.most = max(self.most, self.at_once)
        await asyncio.sleep(self.seconds)
        self.at_once -= 1
        self.ticks.append(document["scheduled_at"])
        raise RuntimeError("a failure does not end a schedule")

    def pipeline(self, **settings):
        return Pipeline({"clock": {"kind": "schedule", **settings}, "job": self.run}, name="nightly")


async def test_runs_never_overlap():
    job = Job(0.05)
    async with job.pipeline(every=0.01).running():
        await until(lambda: len(job.ticks) > 3)
    assert job.most == 1 and job.ticks == sorted(set(job.ticks))


@pytest.mark.parametrize(
    "name", ["sqlite", *(pytest.param(each, marks=pytest.mark.slow) for each in ("nats", "redis"))]
)
async def test_instances_with_a_store_fire_once(start_broker, name):
    job = Job(0.01)
    async with AsyncExitStack() as stack:
        for _ in range(3):
            await stack.enter_async_context(job.pipeline(every=0.1, store=start_broker(name).url).running())
        await until(lambda: len(job.ticks) > 8)
    assert job.most == 1 and job.ticks == sorted(set(job.ticks))


async def test_missed_runs_are_made_up_once(sqlite, monkeypatch):
    job, noon = Job(0), datetime(2030, 1, 1, 12, tzinfo=UTC).timestamp()
    for days in (0, 0.1, 3, 3.1):
        monkeypatch.setattr(time, "time", lambda days=days: noon + days * 86400)
        async with job.pipeline(cron="@daily", store=sqlite.url).running(drain=True):
            pass
    assert job.ticks == ["2030-01-04T00:00:00+00:00"]


@pytest.mark.parametrize(("step", "status"), [("{kind: log}", 0), ("{kind: fail}", 1)])
def test_now_fires_once_and_ends(tmp_path, step, status):
    (tmp_path / "job.yaml").write_text(f"steps: {{clock: {{kind: schedule, cron: '@yearly'}}, job: {step}}}")
    result = ultra("run", tmp_path / "job.yaml", "--now")
    assert (result.returncode, b"a run failed" in result.stderr) == (status, bool(status))
