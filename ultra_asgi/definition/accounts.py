"""What a file takes from the environment: its `accounts`, and params."""

from collections.abc import Mapping
from typing import Any

from ultra_asgi.definition.model import Definition, Place
from ultra_asgi.errors import DefinitionError
from ultra_asgi.redaction import Secrets
from ultra_asgi.settings.variables import CAPITAL_VARIABLE, check_spelling, expand_variables


class AccountSettings(dict[str, Any]):
    """An account as the file has it, with its variables filled in."""

    def __repr__(self) -> str:
        return f"Account(settings={list(self)})"


def load_accounts(definition: Definition, secrets: Secrets) -> dict[str, AccountSettings]:
    given = definition.data.get("accounts") or {}
    if not isinstance(given, Mapping):
        definition.report('expected accounts by name, such as `db: {url: "${DATABASE_URL}"}`', "accounts")
        return {}
    accounts = {}
    for name, settings in given.items():
        if not isinstance(settings, Mapping):
            definition.report('expected a mapping of settings, such as `url: "${DATABASE_URL}"`', "accounts", name)
            settings = {}
        accounts[name] = AccountSettings(_filled(settings, ("accounts", name), definition, secrets))
    return accounts


def with_variables(params: Mapping[str, Any], definition: Definition, secrets: Secrets) -> dict[str, Any]:
    """Fill each param that is one `${NAME}`. Longer text may be a template that a step fills."""
    filled = dict(params)
    for name, value in params.items():
        if isinstance(value, str) and CAPITAL_VARIABLE.fullmatch(value):
            filled[name] = _filled(value, ("params", name), definition, secrets)
    return filled


def _filled(value: Any, place: Place, definition: Definition, secrets: Secrets) -> Any:
    if isinstance(value, Mapping):
        return {name: _filled(member, (*place, name), definition, secrets) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [_filled(member, (*place, index), definition, secrets) for index, member in enumerate(value)]
    if not isinstance(value, str):
        return value
    try:
        check_spelling(value)
        return expand_variables(value, secrets, str(place[-1]))
    except DefinitionError as error:
        definition.report(str(error), *place)
        return value
