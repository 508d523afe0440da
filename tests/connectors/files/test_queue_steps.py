import json
import sys
from pathlib import Path

import pytest

from tests.support import running, wait_until
from ultra_asgi import Pipeline


@pytest.mark.slow
async def test_a_worker_drains_a_remote_folder(remote, tmp_path):
    def saved(name, **steps):
        (file := tmp_path / name).write_text(json.dumps({"accounts": {"far": remote.account}, "steps": steps}))
        return file

    queue = {"url": remote.root, "account": "far", "queue": "q"}
    sender = Pipeline.load(saved("send.json", send={"kind": "publish", **queue}))
    for number in range(3):
        await sender.run({"content": {"n": number}})
    worker = saved(
        "work.json",
        take={"kind": "consume", "attempts": 2, "delay": 0, **queue},
        check={"kind": "validate", "path": "$content.n", "schema": {"maximum": 1}},
    )
    with running([Path(sys.executable).with_name("ultra"), "run", worker]):
        wait_until(lambda: folders(remote) == ["q.dead", "q.dead/.headers"], 20)


def folders(remote):
    try:
        return sorted(name.rpartition("/")[0] for name in remote.stored())
    except Exception:  # The worker removed a file while they were being read.
        return None
