"""Declare a policy: a setting that any step accepts, and that wraps the step's action."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar, get_type_hints

from msgspec import UNSET, Struct, defstruct

from ultra_asgi.errors import DefinitionError
from ultra_asgi.registry import Registry
from ultra_asgi.steps.contract.action import Action
from ultra_asgi.steps.contract.setup import Setup
from ultra_asgi.steps.contract.wrapping import Wrapper, wrap

Apply = Callable[[Action], Action]
"""Puts an action under a policy. It is called again for each observed copy of a pipeline, which shares its state."""

Build = Callable[[Any, Setup], Apply | None]
B = TypeVar("B", bound=Build)


class Policy(NamedTuple):
    build: Build
    settings: type[Struct]
    """Has one field, which is named as the policy is."""
    rank: int
    per_call: bool
    remembers: bool


_BUILT_IN = {
    "timeout": "ultra_asgi.steps.policies.timeout",
    "retry": "ultra_asgi.steps.policies.retry",
    "fallback": "ultra_asgi.steps.policies.fallback",
    "cache": "ultra_asgi.steps.policies.cache",
    "breaker": "ultra_asgi.steps.policies.breaker",
    "rate": "ultra_asgi.steps.policies.limits",
    "concurrency": "ultra_asgi.steps.policies.limits",
}
POLICIES: Registry[Policy] = Registry("policy", "ultra_asgi.policies", _BUILT_IN)


def policy(name: str, *, rank: int = 70, per_call: bool = False, remembers: bool = False) -> Callable[[B], B]:
    """Declare a function of `(setting, setup)` that gives an `Apply`. Its first annotation is the setting's type.

    A policy of higher `rank` stands outside one of lower: `timeout` has 10, `retry` 50 and `fallback` 90. One that is
    `per_call` stands around each call that a step makes to another system, where its action takes an `Outgoing`. One
    that `remembers` results is left out in a preview and around a stand-in, whose results are not the step's own.
    """

    def declare(build: B) -> B:
        hints = get_type_hints(build, include_extras=True)
        setting = build.__code__.co_varnames[0]
        if setting not in hints:
            raise DefinitionError(f'the policy "{name}" needs an annotation on `{setting}`, to check its setting')
        POLICIES.add(
            name, Policy(build, defstruct(name, [(name, hints[setting], UNSET)]), rank, per_call, remembers), build
        )
        return build

    return declare


def around_calls(
    name: str, setup: Setup, new_wrapper: Callable[..., Wrapper], second: Literal["context"] | None = None
) -> Apply:
    """Make the `Apply` of a policy that may wait before a call, and so cannot stand around a gatherer."""

    def apply(action: Action) -> Action:
        if action.is_gatherer:
            setup.mistake(f"this step takes a whole stream, and makes no calls; remove `{name}`", name)
            return action
        return wrap(action, new_wrapper, second=second)

    return apply


def label(setup: Setup) -> str:
    """Name a step at the start of a log line."""
    return f'pipeline {setup.pipeline}, step "{setup.name}"'
