"""A kind, an account type, a broker, a trigger and a policy, made of documented names alone."""

from collections import defaultdict
from contextlib import asynccontextmanager

from ultra_asgi.expressions import Expression
from ultra_asgi.extension import (
    Account,
    Action,
    Counts,
    Delivery,
    Queue,
    Step,
    Wrapper,
    account_type,
    broker,
    policy,
    step,
    trigger,
    wrap,
)


@account_type("diary")
class Diary(Account):
    file: str
    pin: str

    def secrets(self):
        return [self.pin]

    @asynccontextmanager
    async def open(self, folder):
        if not self.pin.isdecimal():
            raise ValueError(f"{self.pin} is no PIN")
        with (folder / self.file).open("a") as file:
            yield file


@step("note")
class Note(Step):
    """Write a line in a diary."""

    account: str
    text: Expression

    def build(self, setup):
        account = setup.account(self.account, "diary")
        diary = account and setup.client(self.account, account)

        async def note(document, params):
            print(self.text.evaluate(document, params), file=await diary.get())
            return document

        return Action(note, mode="async", second="params", mutates=False, passes=True)


@trigger("count_down")
async def count_down(runner, start: int):
    """Run once for each number from `start` to 1."""
    for number in range(start, 0, -1):
        await runner.run({"n": number})


@policy("only_if")
def only_if(condition: Expression, setup):
    class OnlyIf(Wrapper):
        def __init__(self, params):
            self.params = params

        def skips(self, document):
            return not condition.holds(document, self.params)

    return lambda action: wrap(action, OnlyIf, waits=False, second="params")


ready, held = defaultdict(list), defaultdict(set)


@broker("memory")
class MemoryQueue(Queue):
    async def put(self, messages):
        ready[self.name] += [Delivery(each.id, each.headers, each.body, serial=object()) for each in messages]

    async def take(self, limit, wait):
        taken, ready[self.name] = ready[self.name][:limit], ready[self.name][limit:]
        held[self.name] |= {each.serial for each in taken}
        return taken

    async def ack(self, deliveries):
        held[self.name] -= {each.serial for each in deliveries}

    async def count(self):
        return Counts(ready=len(ready[self.name]), in_flight=len(held[self.name]))
