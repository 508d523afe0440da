import asyncio
import os
from contextlib import asynccontextmanager

import pytest

from ultra_asgi import Pipeline
from ultra_asgi.connectors.accounts import Account, Pools
from ultra_asgi.steps.contract import Action, Step

USES = "steps: {a: {kind: uses}}"
ACCOUNT = "accounts: {shop: {url: here}}\n"


class Shop(Account):
    url: str

    def identity(self, folder):
        return self.url if self.url.startswith("server") else None

    def files(self, folder):
        return [folder / "setup.txt"]

    @asynccontextmanager
    async def open(self, folder):
        await asyncio.sleep(0)
        client = {"folder": folder, "closed": 0}
        yield client
        await asyncio.sleep(0)
        client["closed"] += 1


class Uses(Step):
    def build(self, setup):
        client = setup.client("shop", setup.account("shop", Shop))

        async def use(document):
            document["found"](await client.get())
            return document

        return Action(use, mode="async")


@pytest.fixture
def load(write):
    write("shared/_all.yaml", ACCOUNT)
    pools = Pools()
    return lambda name, text, pools=pools: Pipeline.load(write(name, text), kinds={"uses": Uses}, pools=pools)


async def clients_of(*pipelines):
    found = []
    await asyncio.gather(*(each.run({"found": lambda client: found.append(client)}) for each in pipelines))
    return found


async def test_an_included_account_has_one_client_which_closes_with_its_last_user(load, tmp_path):
    first, second = (load(name, "include: shared/_all.yaml\n" + USES) for name in ("a.yaml", "b.yaml"))
    one, other = await clients_of(first, second)
    assert one is other
    await first.aclose()
    await first.aclose()
    assert one == {"folder": tmp_path / "shared", "closed": 0}
    await second.aclose()
    assert one["closed"] == 1
    assert (await clients_of(first))[0]["closed"] == 0


def test_a_shared_client_closes_once_with_its_loop(load, caplog):
    pipelines = [load(name, "include: shared/_all.yaml\n" + USES) for name in ("a.yaml", "b.yaml")]
    assert [each["closed"] for each in asyncio.run(clients_of(*pipelines))] == [1, 1]
    assert not caplog.records


async def test_a_child_shares_with_its_parent(load, write):
    write("parts/child.yaml", "include: ../shared/_all.yaml\n" + USES)
    steps = "steps: {a: {kind: uses}, b: {kind: pipeline, file: parts/child.yaml}}"
    one, other = await clients_of(load("a.yaml", "include: shared/_all.yaml\n" + steps, None))
    assert one is other


@pytest.mark.parametrize(("url", "is_shared"), [("memory", False), ("server", True)])
async def test_two_declarations_share_only_where_their_type_says_that_they_are_one(load, url, is_shared):
    text = ACCOUNT.replace("here", url) + USES
    one, other = await clients_of(load("a.yaml", text), load("b.yaml", text))
    assert (one is other) == is_shared


async def test_pipelines_that_are_loaded_apart_share_nothing(load):
    one, other = await clients_of(*(load("a.yaml", ACCOUNT + USES, None) for _ in range(2)))
    assert one is not other


async def test_a_new_version_keeps_the_client_until_the_account_or_its_files_change(load, write):
    versions = [load("a.yaml", ACCOUNT + USES), load("a.yaml", ACCOUNT + USES + "\ndescription: edited")]
    os.utime(write("setup.txt"), (1, 1))
    versions += [load("a.yaml", ACCOUNT + USES), load("a.yaml", ACCOUNT.replace("here", "there") + USES)]
    first, *later = [(await clients_of(each))[0] for each in versions]
    assert [each is first for each in later] == [True, False, False]
    assert later[1] is not later[2]
