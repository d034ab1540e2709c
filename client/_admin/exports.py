"""Downloading an export of any size."""

import asyncio
import io
import os
import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, Literal

from ...core.base import limits
from ...core.base.errors import InvalidInput, NotVerified, TooLarge
from ...core.base.json_reader import JsonReader
from ...core.base.model import LinkId, Reply
from ...core.views.selection import Selection
from .._local.files import AnyPath, file_error, read_chunks, writing
from .._transport.connection import Connection
from ..errors import Unreachable


class _Outline(Reply):
    """A bundle's short values, and whether it has the long ones."""

    format: Literal["handoff-workbench.bundle.v1"]
    subjects: tuple[LinkId, ...]
    trees: tuple[LinkId, ...] = ()
    log: bool = False
    seal: Literal[True]


class _Text(io.BytesIO):
    def write(self, data: Any, /) -> int:
        try:
            limits.within_bytes("the export", self.tell() + len(data), limits.EXPORT_TEXT_BYTES)
        except TooLarge as error:
            raise TooLarge(f"{error}. Pass `out=` to write it to a file.") from None
        return super().write(data)


async def export_bundle(
    connection: Connection, wanted: Mapping[str, Any], out: AnyPath | None
) -> str:
    """Return the bundle's text, or write it to `out` and return that path."""
    selection = Selection.of(wanted)
    if out is None:
        await _download(connection, selection, text := _Text())
        return text.getvalue().decode()
    path = Path(out)
    # The download has no name on disk, so a process that is killed leaves none of it behind.
    with writing(path, private=selection.full) as file, TemporaryFile(dir=path.parent) as whole:
        await _download(connection, selection, whole)
        whole.seek(0)
        await asyncio.to_thread(shutil.copyfileobj, whole, file)
    return os.fspath(out)


@asynccontextmanager
async def downloaded(connection: Connection, selection: Selection) -> AsyncIterator[IO[bytes]]:
    """Yield a temporary file that holds the whole bundle."""
    with TemporaryFile() as file:
        try:
            await _download(connection, selection, file)
            file.seek(0)
        except OSError as error:
            raise file_error(gettempdir(), "write to", error) from None
        yield file


async def _download(connection: Connection, selection: Selection, file: IO[bytes]) -> None:
    await connection.download("/v1/export", file.write, **selection.plain())
    file.seek(0)
    try:  # a proxy can end a reply properly although the service broke off
        found = await asyncio.to_thread(_outline, JsonReader(read_chunks(file)))
    except InvalidInput as error:
        raise Unreachable(
            f"What came from {connection.url} is not a whole bundle: {error}. Try again."
        ) from None
    if not found.log or (selection.tree and set(found.trees) != set(found.subjects)):
        raise NotVerified("the service sent less than was asked for: no proofs, or no whole tree")


def _outline(json: JsonReader) -> _Outline:
    """Read a bundle to its end, and keep only its outline."""
    found = {
        key: json.value() if key in ("format", "subjects", "trees") else _skip(json, depth=2)
        for key in json.keys()  # noqa: SIM118 - not a dict
    }
    json.end()
    return _Outline.of(found)


def _skip(json: JsonReader, depth: int) -> bool:
    """Read past a value, entering lists and `depth` objects. Return whether it held anything."""
    if json.peek() == "[":
        return bool(sum(_skip(json, 0) for _ in json.items())) if depth else bool(json.value())
    if json.peek() == "{" and depth > 1:
        return bool(sum(_skip(json, depth - 1) for _ in json.keys()))  # noqa: SIM118
    return bool(json.value())
