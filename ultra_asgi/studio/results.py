"""The value of one row of a mapper, on a document that entered it. No step runs, so it keeps up with typing."""

import json

from ultra_asgi.document import Document, is_request
from ultra_asgi.engine.model import Graph
from ultra_asgi.errors import DefinitionError
from ultra_asgi.expressions import Expression, ExpressionError, Path
from ultra_asgi.preview.schemas import as_json
from ultra_asgi.redaction import CREDENTIALS
from ultra_asgi.settings.conversion import unknown_params
from ultra_asgi.steps.mapping import Mapper
from ultra_asgi.studio.drafts import setting_of

_LONGEST = 1000


def result_of(graph: Graph, mapper: Mapper, documents: list[Document], target: str, text: str) -> dict[str, str]:
    """Give a `value` as JSON, an `error`, or a `note` on why there is neither. `documents` has one at most."""
    try:
        if target.strip():
            Path(target)
        expression = Expression(setting_of(text), null_safe=mapper.null_safe)
        if unknown := unknown_params(expression, graph.params):
            raise DefinitionError(*unknown)
        if documents and mapper.root is not None:
            found = mapper.root.get(documents[0])
            documents = [found] if mapper.root.is_single else found
        if not documents and expression.reads != frozenset():
            return {"note": "no document has reached this step"}
        document = documents[0] if documents else {}
        if isinstance(document, dict) and is_request(document) and CREDENTIALS & (expression.reads or set()):
            return {"note": "a preview does not show credentials"}
        value = graph.secrets.hide(json.dumps(as_json(expression.evaluate(document, graph.params)), ensure_ascii=False))
    except (DefinitionError, ExpressionError) as error:
        return {"error": graph.secrets.hide(str(error))}
    return {"value": value if len(value) <= _LONGEST else f"{value[:_LONGEST]}…"}
