"""All of a step's expressions as one, so that the step becomes one function."""

from collections.abc import Mapping, Sequence
from operator import concat
from typing import Any

from ultra_asgi.expressions import syntax as s
from ultra_asgi.expressions.expression import Expression
from ultra_asgi.expressions.limits import ExpressionError
from ultra_asgi.expressions.paths import Key, Path
from ultra_asgi.expressions.values import type_name

_Fields = dict[Key, "_Fields | s.Term"]


def compile_filter(when: Expression, null_safe: bool) -> Expression:
    """Make the expression that gives the document if `when` holds, and otherwise null."""
    return Expression(s.Choice([when.tree], [s.Root()], s.Literal(None)), null_safe=null_safe)


def compile_routes(routes: Mapping[str, Expression], first_match: bool, null_safe: bool) -> Expression:
    """Make the expression that gives a tuple of the names of the routes whose conditions hold."""
    tests = [condition.tree for condition in routes.values()]
    names: list[s.Term] = [s.Literal((name,)) for name in routes]
    nowhere = s.Literal(())
    if first_match and routes:
        return Expression(s.Choice(tests, names, nowhere), null_safe=null_safe)
    taken: list[s.Term] = [s.Choice([test], [name], nowhere) for test, name in zip(tests, names, strict=True)]
    return Expression(s.Edit(nowhere, [concat] * len(taken), taken), null_safe=null_safe)


def compile_mapping(
    rows: Sequence[tuple[Path, Expression]],
    drop: Sequence[Path],
    pass_through: bool,
    null_safe: bool,
    spread: bool,
) -> Expression:
    """Write each row's value at its target, in order, into a new object or into a copy of the input."""
    # Dropping a field and then writing it, or a part of it, replaces it. Any other drop applies to the result.
    early = [path for path in drop if any(target.keys[: len(path.keys)] == path.keys for target, _ in rows)]
    edits: list[tuple[Any, s.Term]] = [(_delete, s.Literal(path)) for path in early if pass_through]
    fields: _Fields = {}
    for target, expression in rows:
        # Rows go into one object literal for as long as they can. From the first that cannot, each is a write.
        if edits or (pass_through and len(target.keys) > 1) or not _place(fields, target.keys, expression.tree):
            write = target.spread if spread else target.set
            edits.append((_overlay if pass_through and not target.keys else write, expression.tree))
    edits += [(_delete, s.Literal(path)) for path in drop if path not in early]

    base: s.Term = _display(fields)
    if pass_through:
        base = s.Object([s.Spread(s.Root(), _passed), *_display(fields).entries]) if fields else s.Root()
    elif rows and not rows[0][0].keys:
        base = edits.pop(0)[1]
    return Expression(s.Edit(base, [write for write, _ in edits], [value for _, value in edits]), null_safe=null_safe)


def _place(fields: _Fields, keys: Sequence[Key], value: s.Term) -> bool:
    """Put `value` in the tree of plain fields, if its target fits there."""
    if not keys or not all(isinstance(key, str) for key in keys):
        return False
    for key in keys[:-1]:
        if not isinstance(inner := fields.setdefault(key, {}), dict):
            return False
        fields = inner
    fields[keys[-1]] = value
    return True


def _display(fields: _Fields) -> s.Object:
    return s.Object(
        [s.Pair(s.Literal(key), _display(each) if isinstance(each, dict) else each) for key, each in fields.items()]
    )


def _delete(document: Any, path: Path) -> Any:
    return path.delete(document)


def _overlay(document: Any, value: Any) -> Any:
    return {**document, **value} if isinstance(document, Mapping) and isinstance(value, Mapping) else value


def _passed(document: Any) -> Mapping[str, Any]:
    if not isinstance(document, Mapping):
        raise ExpressionError(f"pass_through needs an object to add fields to, not {type_name(document)}")
    return document
