"""The files that people write, as a caller gives them."""

import logging
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Self

from ..core.authoring.documents import read_document
from ..core.authority import Authority as SignedAuthority
from ..core.authority import AuthorityDraft
from ..core.authority.templates import TemplateDraft
from ..core.base.model import Frozen
from ..core.base.times import spoken
from ..core.policy import PolicyDraft
from ..core.tools import bindings
from . import expectations
from ._local.files import AnyPath, load

_log = logging.getLogger(__name__)


class _Document(Frozen):
    @classmethod
    def load(cls, path: AnyPath) -> Self:
        """Read a YAML or JSON file."""
        return load(cls, path)

    @classmethod
    def parse(cls, source: str | Mapping[str, Any]) -> Self:
        """Read YAML or JSON text, or the same as a mapping."""
        if isinstance(source, str):
            return read_document(cls, source, cls.__name__.lower())
        return cls.of(source)


class Authority(_Document, AuthorityDraft):
    """What may be done, to what, for how much and until when. See docs/concepts/authority.md."""


class Binding(_Document, bindings.Binding):
    """Which of a tool's arguments are resources, recipients, data or amounts. See docs/how-to/guard-tools.md."""


class Expectations(_Document, expectations.Expectations):
    """What a receiver handles and needs. See docs/reference/packets.md."""


class Policy(_Document, PolicyDraft):
    """What needs whose approval. See docs/how-to/write-a-policy.md."""


class Template(_Document, TemplateDraft):
    """An authority with parameters, for packets to start from. See docs/how-to/write-a-policy.md."""


AnyAuthority = AuthorityDraft | Mapping[str, Any]
AnyExpectations = expectations.Expectations | Mapping[str, Any]


def say_if_shortened(asked: SignedAuthority, signed: SignedAuthority) -> None:
    if signed.expires < asked.expires:
        _log.warning("The expiry is shortened to %s, when its parent ends.", spoken(signed.expires))


def say_if_less_time(asked: datetime, due: datetime) -> None:
    if due < asked:
        _log.warning("It is due at %s: its parent or template allows no later.", spoken(due))
