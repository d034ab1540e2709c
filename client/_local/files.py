"""Reading files within size limits, and writing them atomically."""

import codecs
import errno
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ...core.authoring.documents import M, read_document
from ...core.base import limits
from ...core.base.errors import InvalidInput
from ...core.base.text import visible

AnyPath = str | os.PathLike[str]


def read_file(path: AnyPath, limit: int = limits.FILE_BYTES) -> bytes:
    try:
        with Path(path).open("rb") as file:
            limits.within_bytes(display_path(path), os.fstat(file.fileno()).st_size, limit)
            content = file.read(limit + 1)  # a pipe has no size
    except OSError as error:
        raise file_error(path, "read", error) from None
    limits.within_bytes(display_path(path), len(content), limit)
    return content


def read_chunks(file: IO[bytes]) -> Iterator[str]:
    """Yield the text of a file of any size, in UTF-8, UTF-16 or UTF-32, as `decode_text` would."""
    data = file.read(limits.MIB)
    decode = codecs.getincrementaldecoder(json.detect_encoding(data))().decode
    try:
        yield decode(data).lstrip("\ufeff")
        while data := file.read(limits.MIB):
            yield decode(data)
        yield decode(b"", True)
    except UnicodeDecodeError:
        raise InvalidInput("not UTF-8 or UTF-16, or cut short; save the file as UTF-8") from None


def load(
    model: type[M], path: AnyPath, check: Callable[[M], None] | None = None, **given: object
) -> M:
    return read_document(model, read_file(path), display_path(path), check, **given)


def write_file(path: Path, text: str, *, private: bool = False, replace: bool = True) -> None:
    with writing(path, private=private, replace=replace) as file:
        file.write(text.encode())


@contextmanager
def writing(path: Path, *, private: bool = False, replace: bool = True) -> Iterator[IO[bytes]]:
    """Write a file atomically: it appears only if the block succeeds.

    A `private` one is never readable by others, even briefly.
    """
    try:
        if replace and path.is_dir():  # before the work, which may be a long download
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        path.parent.mkdir(mode=0o700 if private else 0o777, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
            draft = Path(scratch, "partial")
            draft.touch(0o600 if private else 0o666)
            with draft.open("w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if replace:
                draft.replace(path)
            else:
                path.hardlink_to(draft)  # fails if the path exists, with no gap for a race
    except OSError as error:
        raise file_error(path, "write", error) from None


def display_path(path: AnyPath) -> str:
    return visible(os.fspath(path))


def file_error(path: AnyPath, verb: str, error: OSError) -> InvalidInput:
    return InvalidInput(f"cannot {verb} {display_path(path)}: {error.strerror}")
