"""The kind `zip_reader`."""

import re
import weakref
import zipfile
import zlib
from collections.abc import AsyncGenerator, Iterator
from contextlib import ExitStack, aclosing, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Annotated

from msgspec import Meta

from ultra_asgi._runtime.threads import in_thread
from ultra_asgi.document import Binary
from ultra_asgi.errors import HTTPError
from ultra_asgi.formats.reading import too_large
from ultra_asgi.http.body import MAX_STREAM_BODY
from ultra_asgi.steps.contract import Action, Setup, Step, step
from ultra_asgi.steps.files import type_of
from ultra_asgi.steps.uploads import files, parsing

MAX_DIRECTORY = 4 << 20
_BLOCK = 1 << 18
_ADDED_BY_MACOS = re.compile(r"^__MACOSX/|(?:^|/)\.DS_Store$")


@step("zip_reader")
class ZipReader(Step):
    """Give each file of a zip archive as a binary stream, with its `filename` in the header.

    ```yaml
    unzip:
      kind: zip_reader
      match: "*.csv"
    ```
    """

    match: Annotated[str, Meta(description="A pattern for the names to give, in any letter case.")] = "*"
    max_size: Annotated[int, Meta(ge=0, description="Bytes in the archive, packed or unpacked.")] = MAX_STREAM_BODY
    max_files: Annotated[int, Meta(ge=1, description="Files in the archive.")] = 10_000

    def build(self, setup: Setup) -> Action:
        return parsing(self._read, "application/zip", gives="binary")

    async def _read(self, binary: Binary) -> AsyncGenerator[list[Binary], None]:
        async with aclosing(files(binary)) as uploads:
            async for upload in uploads:
                with ExitStack() as cleanup:
                    spool = cleanup.enter_context(_Spool(_BLOCK * 4))  # An archive's directory is at its end.
                    await self._fill(spool, upload)
                    archive, members = await in_thread(self._open, spool)
                    weakref.finalize(archive, cleanup.pop_all().close)  # A file that is an output is read later.
                for member in members:
                    header = {"filename": member.filename, "content-type": type_of(member.filename)}
                    yield [Binary(header, _blocks(archive, member))]

    async def _fill(self, spool: "_Spool", upload: Binary) -> None:
        async with aclosing(aiter(upload)) as chunks:
            async for chunk in chunks:
                if spool.tell() + len(chunk) > self.max_size:
                    raise too_large("the size of the zip archive", self.max_size, "max_size")
                await in_thread(spool.write, chunk)

    def _open(self, spool: "_Spool") -> tuple[zipfile.ZipFile, list[zipfile.ZipInfo]]:
        with _damage_reported():
            archive = zipfile.ZipFile(spool)
        members = [each for each in archive.infolist() if not each.filename.endswith("/")]
        members = [each for each in members if not _ADDED_BY_MACOS.search(each.filename)]
        if len(members) > self.max_files:
            raise too_large("the number of files in the zip archive", self.max_files, "max_files")
        members = [each for each in members if fnmatchcase(each.filename.lower(), self.match.lower())]
        # zipfile never gives more than a member declares, so this sum holds even where the archive lies.
        if sum(max(each.file_size, each.compress_size) for each in members) > self.max_size:
            raise too_large("the unpacked size of the zip archive", self.max_size, "max_size")
        for member in members:
            # It unpacks the other methods without a bound on one step's output.
            if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise HTTPError(
                    415, f'"{member.filename[:100]}" is encrypted, or packed by a method other than deflate'
                )
        return archive, members


class _Spool(SpooledTemporaryFile[bytes]):
    def read(self, size: int = -1) -> bytes:
        if size > MAX_DIRECTORY:  # zipfile reads the whole directory in one call, and keeps an object for each entry.
            raise HTTPError(413, f"the zip archive's directory is larger than {MAX_DIRECTORY:,} bytes")
        return super().read(size)


def _blocks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    with _damage_reported(), archive.open(member) as file:
        yield from iter(partial(file.read, _BLOCK), b"")


@contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OverflowError, ValueError) as error:
        raise HTTPError(400, f"malformed zip archive: {str(error)[:200] or 'it ends too soon'}") from None
