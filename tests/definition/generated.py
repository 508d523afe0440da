"""The docs that come from the steps' declarations. `python -m tests.definition.generated` writes them again."""

import json

from tests.support import ROOT
from ultra_asgi.connectors.accounts import ACCOUNT_TYPES
from ultra_asgi.definition.reference import steps_page
from ultra_asgi.definition.schema import file_schema
from ultra_asgi.steps.contract import KINDS, POLICIES


def generated():
    declared = [registry.load(built_in_only=True) for registry in (KINDS, POLICIES, ACCOUNT_TYPES)]
    return {
        ROOT / "docs/steps.md": steps_page(*declared) + "\n",
        ROOT / "docs/pipeline.schema.json": json.dumps(file_schema(*declared), indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
