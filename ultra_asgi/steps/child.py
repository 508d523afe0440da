"""The `pipeline` kind: run another pipeline as one step."""

from typing import Annotated, Any

from msgspec import Meta, field

from ultra_asgi.errors import DefinitionError
from ultra_asgi.expressions.text import ParamValue
from ultra_asgi.steps.contract import Action, Setup, Step, step


@step("pipeline")
class Child(Step):
    """Run another pipeline on each document: a `file`, or nested `steps`. Its outputs are the step's.

    They are a stream unless the child can give one at most. Nested steps share the params and accounts around them.

    ```yaml
    tidy:
      kind: pipeline
      steps:
        keep:
          kind: filter
          when: $total > 0
    ```
    """

    file: Annotated[str | None, Meta(description="The child's file, relative to this one.")] = None
    params: Annotated[
        dict[str, ParamValue],
        Meta(description="The child's params. Text that starts with `$`, `_`, `(` or a quote is an expression."),
    ] = field(default_factory=dict)
    steps: Annotated[dict[str, Any] | None, Meta(description="The steps of a subpipeline.")] = None
    connections: Annotated[list[Any] | None, Meta(description="The connections between those steps.")] = None

    def build(self, setup: Setup) -> Action:
        params = {name: value.source if value.is_plain else value for name, value in self.params.items()}
        if self.steps is not None and self.file is None:
            return setup.children.from_steps(self.steps, self.connections, params)
        if self.file is not None and self.steps is None and self.connections is None:
            return setup.children.from_file(self.file, params)
        raise DefinitionError("give either `file`, for a child pipeline, or `steps`, for a subpipeline")
