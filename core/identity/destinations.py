"""Destinations of notices. Only an admin can set them."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal, get_args
from urllib.parse import urlsplit

from pydantic import Field

from ..base.errors import InvalidInput
from ..base.lenient import AsSet, OneOrMany
from ..base.model import GROUP, Frozen, Name, Receiver, Reply
from ..base.times import Instant
from .members import Member

Channel = Literal["webhook", "slack", "email"]
Occasion = Literal["approval", "reminder", "escalation", "ending"]
OCCASIONS: tuple[Occasion, ...] = get_args(Occasion)

# No quotes, commas, spaces, % or !: each can make a mail system deliver somewhere else.
_MAIL_ADDRESS = re.compile(r"[\w.+'=~-]{1,64}@[\w-]+(?:\.[\w-]+)*", re.ASCII)


class Destination(Frozen):
    name: Name
    kind: Channel
    audience: Annotated[tuple[Receiver, ...], Field(max_length=200), OneOrMany, AsSet] = ()
    """The people and groups whose notices it receives. Empty means everyone."""
    occasions: Annotated[tuple[Occasion, ...], OneOrMany, AsSet] = ()
    """The kinds of notice that it receives. Empty means all."""

    def wants(self, occasion: Occasion, people: Iterable[Member]) -> bool:
        theirs = {name for it in people for name in (it.name, *(GROUP + g for g in it.groups))}
        return occasion in (self.occasions or OCCASIONS) and (
            not self.audience or not theirs.isdisjoint(self.audience)
        )


class Target(Frozen):
    """A destination's address and secret. A chat webhook's URL is secret, so no error quotes it."""

    address: Annotated[str, Field(max_length=2000)]
    secret: Annotated[str, Field(pattern=r"^whsec_[A-Za-z0-9+/]{32}$")] | None = None

    @property
    def where(self) -> str:
        """The part of the address that is safe to show."""
        return urlsplit(self.address).hostname or self.address

    def require_valid_for(self, kind: Channel) -> None:
        if (kind == "webhook") != (self.secret is not None):
            raise InvalidInput("a webhook has a secret, and no other destination does")
        if kind == "email":
            valid_mail_address(self.address)
        elif not _is_a_url(self.address):
            raise InvalidInput(
                "the address is not a URL such as https://hooks.example.com/handoffs"
            )


class Attempt(Reply):
    at: Instant
    trouble: str | None = None


class DestinationStatus(Reply):
    destination: Destination
    where: str
    last: Attempt | None


def valid_mail_address(text: str) -> str:
    if not _MAIL_ADDRESS.fullmatch(text):
        raise InvalidInput("the address is not one plain mail address, such as ana@example.com")
    return text


def _is_a_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(is_whole and re.fullmatch("[!-~]+", text))
