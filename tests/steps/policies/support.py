from ultra_asgi import Pipeline
from ultra_asgi.jsonio import encode
from ultra_asgi.steps.contract import Action, Step
from ultra_asgi.steps.contract.outgoing import Outgoing, calling


def calls(service, before=None, writes=False, **policies):
    """A pipeline whose step sends `$id` to the async function `service`, and puts the result into its document."""

    class Calls(Step):
        def build(self, setup):
            async def send(outgoing, params):
                return await service(outgoing.request)

            async def step(send, document, params):
                return {**document, "got": await send(Outgoing(document, document["id"]), params)}

            facts = {"mode": "async", "second": "params", "writes": writes, "mutates": False, "shares": "nothing"}
            sending = Action(send, call_key=lambda each: encode(each.request), may_repeat=lambda _: not writes, **facts)
            return calling(sending, Action(step, **facts))

    return Pipeline({**(before or {}), "call": {"kind": "calls", **policies}}, kinds={"calls": Calls}, name="calling")


class Service:
    """Gives its `answers` in turn, and then the id. An exception is raised, and a function is awaited."""

    def __init__(self, *answers):
        self.answers, self.seen = list(answers), []

    async def __call__(self, id):
        self.seen.append(id)
        answer = self.answers.pop(0) if self.answers else id
        if isinstance(answer, Exception):
            raise answer
        return await answer(id) if callable(answer) else answer
