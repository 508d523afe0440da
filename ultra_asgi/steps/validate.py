"""The `validate` kind: refuse a document that does not fit a JSON Schema."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path as FilePath
from typing import Annotated, Any

from msgspec import Meta

from ultra_asgi import jsonio
from ultra_asgi.errors import DefinitionError, HTTPError, needs_extra, suggest
from ultra_asgi.expressions import Path
from ultra_asgi.steps.contract import Action, Setup, Step, step
from ultra_asgi.steps.input_errors import Problem, required, schema_at, unprocessable

_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_NESTED = "items prefixItems additionalProperties contains propertyNames allOf anyOf oneOf not if then else"
_PLAIN = (
    "type enum const required pattern format multipleOf minimum maximum exclusiveMinimum exclusiveMaximum minLength "
    "maxLength minItems maxItems uniqueItems minContains maxContains minProperties maxProperties dependentRequired "
    "dependencies additionalItems unevaluatedItems unevaluatedProperties $ref $id id example examples"
)
_KEYWORDS = (*_BY_NAME, *_NESTED.split(), *_PLAIN.split())


@step("validate")
class Validate(Step):
    """Pass the document on if it fits a JSON Schema. Otherwise refuse it with a 422 that names each problem's place.

    Formats such as `email` are checked. A `$ref` cannot leave the schema. Up to 100 problems are listed, or only the
    first for a value of more than 10,000 members or a megabyte. Needs the extra `validate`.

    ```yaml
    check:
      kind: validate
      path: $content
      schema: {type: object, required: [items]}
    ```
    """

    schema: Annotated[dict[str, Any] | str, Meta(description="The JSON Schema, or the name of its JSON file.")]
    path: Annotated[Path, Meta(description="The part to check. A document that lacks it is refused.")] = Path("$")

    def build(self, setup: Setup) -> Action:
        with needs_extra("validate"):
            import jsonschema_rs

            from ultra_asgi.steps.schema_problems import SchemaChecker

        files = (setup.folder / self.schema,) if isinstance(self.schema, str) else ()
        schema: Any = _read(files[0]) if files else self.schema
        for keys, message in _misspellings(schema, ()):
            setup.mistake(message, "schema", *keys)
        try:
            checker = SchemaChecker(schema)
        except jsonschema_rs.ValidationError as error:
            keys = error.instance_path
            advice = suggest(str(error.instance), _TYPES) if "type" in keys[-2:] else "; correct the schema"
            setup.mistake(f"not valid in a JSON Schema: {error.message}{advice}", "schema", *keys)
            return Action(bool)
        except ValueError as error:
            raise DefinitionError(f"the schema must be JSON: {error}") from None
        path, take, is_valid = self.path, required(self.path), checker.is_valid

        def validate(document: Any) -> Any:
            value = take(document)
            try:
                if is_valid(value):
                    return document
            except ValueError:  # It holds more than JSON's types, such as a date: judge what would be sent.
                pass
            if problems := checker.problems(value):
                raise unprocessable(path, problems)
            return document

        return Action(
            validate,
            pure=True,
            passes=True,
            shares="input",
            reads=path.reads,
            input_schema=schema_at(path, schema),
            files=files,
            checks_input=True,
        )


def _read(file: FilePath) -> Any:
    try:
        schema = jsonio.decode(file.read_bytes())
    except (OSError, ValueError, HTTPError) as error:
        raise DefinitionError(f"cannot read the schema: {error}; name a JSON file, or write it in place") from None
    if not isinstance(schema, dict):
        raise DefinitionError(f"{file.name} holds no schema; it must be a JSON object")
    return schema


def _misspellings(schema: Any, keys: tuple[str | int, ...]) -> Iterator[Problem]:
    """JSON Schema ignores words that it does not know, so a misspelled rule would let everything through."""
    if isinstance(schema, list):
        for index, member in enumerate(schema):
            yield from _misspellings(member, (*keys, index))
    elif isinstance(schema, Mapping):
        for word, value in schema.items():
            if word in _BY_NAME and isinstance(value, Mapping):
                for name, member in value.items():
                    yield from _misspellings(member, (*keys, word, name))
            elif word in _NESTED.split():
                yield from _misspellings(value, (*keys, word))
            elif word not in _KEYWORDS and not str(word).startswith("x-"):
                for close in get_close_matches(str(word)[:40], _KEYWORDS, n=1, cutoff=0.82):
                    yield (*keys, word), f'JSON Schema has no "{word}"; did you mean "{close}"?'
