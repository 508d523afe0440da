import subprocess
import sys

LEAVES_WORK_BEHIND = """
import asyncio
from ultra_asgi._runtime.threads import in_thread, linger, wait_for

async def later():
    await asyncio.sleep(0.1)
    await in_thread(print, "finished")

async def start():
    linger(task := asyncio.create_task(later()))
    return task

task = wait_for(start())
"""


def test_work_that_lingers_at_exit_can_still_use_a_thread():
    ran = subprocess.run([sys.executable, "-c", LEAVES_WORK_BEHIND], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("finished\n", "")
