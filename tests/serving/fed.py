"""The behaviour suite's tasks through a feed: fronts for a server to import, and a worker when run as a program."""

import asyncio
import os

import msgspec

from tests.serving import apps
from ultra_asgi import Feed, UltraTask
from ultra_asgi.messaging.feed.feed import feed_address
from ultra_asgi.messaging.feed.instances import work_until_stopped
from ultra_asgi.messaging.feed.worker import Worker
from ultra_asgi.settings.task import TaskSettings


def feed_name(path):
    return path.split("/")[1]


def fronts(has_settings):
    """Each task's settings are on its front, or else known only to its worker."""
    made = {}
    for path, task in apps.TASKS.items():
        feed = Feed(os.environ["FEED"], feed_name(path))
        usual = msgspec.structs.asdict(TaskSettings())
        own = {name: value for name, value in msgspec.structs.asdict(task.settings).items() if value != usual[name]}
        bare = UltraTask(feed, name=task.settings.name, subpaths=task.settings.subpaths)  # The front does the routing.
        made[path] = type(task)(feed, **own) if has_settings else bare

    async def front_report(doc):
        return {"in_flight": sum(task.stats.in_flight for task in made.values())}

    return made | {"/front-report": UltraTask(front_report)}


def bare_fronts():
    return apps.fastapi_host(fronts(has_settings=False))


def fronts_with_settings():
    return apps.flask_host(fronts(has_settings=True))


async def work(has_settings):
    address = feed_address(os.environ["FEED"])
    if not has_settings:
        apps.TASKS.update({path: UltraTask(task.pipeline) for path, task in apps.TASKS.items()})
    await work_until_stopped([Worker(task, address, feed_name(path)) for path, task in apps.TASKS.items()])


if __name__ == "__main__":
    asyncio.run(work(has_settings=os.environ["FRONTS"] == bare_fronts.__name__))
