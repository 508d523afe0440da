"""Keep a request's body as it arrives and, if the request fails, make its record."""

import asyncio
import sys
import sysconfig
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from time import monotonic
from typing import Any

import msgspec
from msgspec import UNSET

from ultra_asgi import jsonio
from ultra_asgi.document import Context
from ultra_asgi.errors import PipelineError, root_cause
from ultra_asgi.http.body import CHUNK
from ultra_asgi.http.problems import failure_status
from ultra_asgi.observe.captures import Capture, Captures, Record
from ultra_asgi.redaction import is_secret_field
from ultra_asgi.serving.core import TaskCore
from ultra_asgi.serving.functions import FunctionPipeline
from ultra_asgi.serving.upload import Receive
from ultra_asgi.settings.task import CaptureSettings

MAX_STREAM_BODY = 1 << 20
MAX_ERROR = 2000


class Capturer:
    def __init__(self, task: TaskCore, settings: CaptureSettings) -> None:
        self.task = task
        self.folder = Captures(task.name, settings)
        usual = MAX_STREAM_BODY if task._is_binary else task.settings.body_limit
        self.max_body = usual if settings.max_body is UNSET else settings.max_body

    def record(self, read_fields: Callable[[], dict[str, Any]]) -> "Recording":
        return Recording(self, read_fields)

    @cached_property
    def reference(self) -> str:
        """Find a module of the app that holds what the task serves, for a pipeline that has no file."""
        pipeline = self.task.pipeline
        wanted = (id(self.task), id(pipeline.function if isinstance(pipeline, FunctionPipeline) else pipeline))
        libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
        for module in sys.modules.copy().values():
            members = vars(module).copy() if isinstance(module, type(sys)) else {}
            if isinstance(file := members.get("__file__"), str) and not file.startswith(libraries):
                for name in (name for name, value in members.items() if id(value) in wanted):
                    return f"{file}:{name}"
        return ""

    def own_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Give the params that loading the file again would not, less those that are secret or are not JSON."""
        defaults, own = self.task.pipeline.default_params, {}
        for name, value in params.items():
            with suppress(TypeError, ValueError):
                text = jsonio.encode(value).decode()
                is_secret = is_secret_field(name) or self.task.pipeline.secrets.hide(text) != text
                if not is_secret and value != defaults.get(name, UNSET) and msgspec.json.decode(text) == value:
                    own[name] = value
        return own


class Recording:
    """Stands between one request's body and its task."""

    _is_cut = _has_ended = False
    _receive: Receive
    _environ: Mapping[str, Any]

    def __init__(self, capturer: Capturer, read_fields: Callable[[], dict[str, Any]]) -> None:
        self._capturer = capturer
        self._read_fields = read_fields
        self._chunks: list[bytes] = []
        self._size = 0

    def of_asgi(self, receive: Receive) -> Receive:
        self._receive = receive
        return self._receive_and_keep

    def of_wsgi(self, environ: dict[str, Any]) -> dict[str, Any]:
        self._environ = environ
        return {**environ, "wsgi.input": self}

    async def _receive_and_keep(self) -> Mapping[str, Any]:
        message = await self._receive()
        if message["type"] == "http.request":
            self._add(message.get("body", b""))
            self._has_ended = not message.get("more_body")
        elif not self._has_ended:
            self._is_cut = True
        return message

    def read(self, size: int) -> bytes:
        chunk: bytes = self._environ["wsgi.input"].read(size)
        self._add(chunk)
        self._has_ended = not chunk
        return chunk

    def _add(self, chunk: bytes) -> None:
        if not self._is_cut:
            if self._size + len(chunk) > self._capturer.max_body:
                chunk, self._is_cut = chunk[: self._capturer.max_body - self._size], True
            self._chunks.append(chunk)
            self._size += len(chunk)

    async def read_rest(self, seconds: float) -> None:
        """A pipeline can fail before it has read all of a stream."""
        if not (self._has_ended or self._is_cut):
            with suppress(Exception):
                async with asyncio.timeout(seconds):
                    while not (self._has_ended or self._is_cut):
                        await self._receive_and_keep()

    def read_rest_blocking(self, seconds: float) -> None:
        deadline = monotonic() + seconds
        with suppress(Exception):
            declared = self._environ.get("CONTENT_LENGTH")
            size = int(declared) if declared else sys.maxsize if self._environ.get("wsgi.input_terminated") else 0
            while self._size < size and not (self._has_ended or self._is_cut) and monotonic() < deadline:
                self.read(min(CHUNK, size - self._size))
            self._has_ended |= self._size >= size

    def keep(self, error: BaseException, request_id: str, context: Context | None) -> Future[None] | None:
        capturer, task, fields, cause = self._capturer, self._capturer.task, self._read_fields(), root_cause(error)
        params = task.params if context is None else context.given_params
        chunks, size, status, kind = self._chunks[:], self._size, failure_status(error), type(cause).__name__
        is_whole = not self._is_cut and (self._has_ended or fields.get("content-length") == str(size))
        step, message = error.step if isinstance(error, PipelineError) else "", str(cause)

        def make() -> Capture:
            record = Record(
                request_id=request_id,
                time=datetime.now(UTC).isoformat(timespec="milliseconds"),
                task=task.name,
                file=task.pipeline.file,
                reference="" if task.pipeline.file else capturer.reference,
                settings={name: getattr(task.settings, name) for name in ("type", "view", "body")} | {**task._implied},
                params=capturer.own_params(params),
                request=task.pipeline.secrets.mask_request(fields),
                is_whole=is_whole,
                status=status if type(status) is int else 500,
                step=step,
                type=kind,
                error=task.pipeline.secrets.with_request(fields)
                .hide(message)[:MAX_ERROR]
                .encode(errors="backslashreplace")
                .decode(),
            )
            return Capture(record, b"".join(chunks))

        return capturer.folder.keep(make, size)
