"""Loading a bundle from a file of any size."""

from pathlib import Path

from ...core.base.errors import InvalidInput
from ...core.base.scratch import Scratch
from ...core.evidence.bundle import Bundle, read_bundle
from .files import AnyPath, display_path, file_error, read_chunks


def load_bundle(path: AnyPath, scratch: Scratch) -> Bundle:
    try:
        with Path(path).open("rb") as file:
            return read_bundle(read_chunks(file), scratch)
    except OSError as error:
        raise file_error(path, "read", error) from None
    except InvalidInput as error:
        raise InvalidInput(f"{display_path(path)}: {error}") from None
