"""What one snap is translated to."""

from dataclasses import dataclass, field
from typing import Any

from ultra_asgi.definition.importers.translation import given

Step = dict[str, Any]


class Untranslatable(Exception):
    """Says why a snap has no equal among our steps."""


def step(kind: str, **settings: Any) -> Step:
    return {"kind": kind, **given(**settings)}


def pass_on() -> Step:
    return step("mapper", pass_through=True)


@dataclass
class Parts:
    """Steps that run one after another, by what is added to the snap's name for each. Its own step is `""`."""

    steps: dict[str, Step]
    routes: dict[str, str] = field(default_factory=dict)
    """For a router: the view that each route leads to."""
    joins: list[tuple[str, "Parts", "Parts"]] = field(default_factory=list)
    """For a join: each input view in turn, the steps on it, and those that join it to the views before it."""
    after_routes: dict[str, Step] = field(default_factory=dict)
    """For a router: the steps on each of its output views."""
    error_fields: dict[str, Any] = field(default_factory=dict)
    """What the documents of its error view have besides the usual fields."""
    scratch: tuple[str, ...] = ()
    """The fields that its steps hand each other, which the `original` of an error must not show."""
    accounts: dict[str, dict[str, Any]] = field(default_factory=dict)


def single(kind: str, **settings: Any) -> Parts:
    return Parts({"": step(kind, **settings)})
