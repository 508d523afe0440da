"""A step's failure, and what error routes and callers are told of it."""

from collections.abc import Mapping
from typing import Any

from ultra_asgi.document import Binary, Document
from ultra_asgi.errors import PipelineError, describe_error, root_cause
from ultra_asgi.redaction import Secrets


class Failure(Exception):
    """Carries the error of step `number` out to its stream or its run. It never leaves the engine."""

    def __init__(
        self, number: int, error: BaseException, original: Document = None, details: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(number)  # Not the document, which error trackers would show.
        self.number = number
        self.error = error
        self.original = original
        self.details = details or {}

    def document(self, step: str, keep_original: bool, secrets: Secrets) -> dict[str, Any]:
        """Make what an error route gets."""
        cause = root_cause(self.error)
        kind = type(cause).__name__
        document = {"error": secrets.hide(str(cause)) or kind, "type": kind, "step": step, **self.details}
        if keep_original:
            document["original"] = self.original.header if isinstance(self.original, Binary) else self.original
        return document

    def as_error(self, step: str, secrets: Secrets) -> PipelineError:
        secrets.scrub(self.error)
        row = f" at row {self.details['row']}" if "row" in self.details else ""
        error = PipelineError(secrets.hide(f'step "{step}" failed{row}: {describe_error(self.error)}'), step)
        error.__cause__ = self.error
        return error
