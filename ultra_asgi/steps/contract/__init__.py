"""What a kind of step or a policy declares, and what the engine does with it.

A kind is a class of typed settings. At load, its `build` turns them into an `Action`: a callable and facts about it.
A policy, such as `retry`, makes another `Action` of that one, with a `Wrapper` around each call.
"""

from ultra_asgi.document.streams import Failed, Gatherer, Rows
from ultra_asgi.steps.contract.action import Action, View, function_action
from ultra_asgi.steps.contract.kinds import KINDS, Step, step
from ultra_asgi.steps.contract.policy import POLICIES, policy
from ultra_asgi.steps.contract.setup import Setup
from ultra_asgi.steps.contract.wrapping import Wrapper, wrap

__all__ = [
    "KINDS",
    "POLICIES",
    "Action",
    "Failed",
    "Gatherer",
    "Rows",
    "Setup",
    "Step",
    "View",
    "Wrapper",
    "function_action",
    "policy",
    "step",
    "wrap",
]
