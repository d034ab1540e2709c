"""Authority as a caller gives it."""

import logging
from collections.abc import Mapping
from typing import Any, Self

from ..core.authority import Authority as SignedAuthority
from ..core.authority import AuthorityDraft
from ..core.documents import read_document
from ..core.times import spoken
from .files import AnyPath, load

_log = logging.getLogger(__name__)


class Authority(AuthorityDraft):
    """What may be done, to what, for how much and until when. See docs/authority.md."""

    @classmethod
    def load(cls, path: AnyPath) -> Self:
        """Read a YAML or JSON file."""
        return load(cls, path)

    @classmethod
    def parse(cls, source: str | Mapping[str, Any]) -> Self:
        """Read YAML or JSON text, or the same as a mapping."""
        return (
            read_document(cls, source, "authority") if isinstance(source, str) else cls.of(source)
        )


AnyAuthority = AuthorityDraft | Mapping[str, Any]


def say_if_shortened(asked: SignedAuthority, signed: SignedAuthority) -> None:
    if signed.expires < asked.expires:
        _log.warning("The expiry is shortened to %s, when its parent ends.", spoken(signed.expires))
