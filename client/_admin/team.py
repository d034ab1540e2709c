"""The client's methods for invitations, and for the destinations of notices."""

import base64
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from ...core.base import limits
from ...core.base.encoding import to_base64url
from ...core.base.errors import InvalidInput
from ...core.base.model import valid_name
from ...core.base.times import duration
from ...core.crypto.attachments import Attachment
from ...core.crypto.keys import COMPOSITE, ED25519, PublicKey
from ...core.identity.destinations import Destination, DestinationStatus, Target
from ...core.identity.join_codes import JoinCode
from ...core.identity.members import Kind, Member, Newcomer
from ...core.protocol.batch import Request
from ...core.views.replies import Destinations, Invitation, OpenInvitation, OpenInvitations
from .._transport.signer import Signer, now
from .bootstrap import MAX_COMMAND_LIFE
from .registry import Registry


@dataclass(frozen=True)
class Invited:
    """An invitation. Whoever has the code or the link can join as that identity, once."""

    url: str
    code: str = field(repr=False)
    link: str | None = field(repr=False)
    """The invitation as a link for a browser. Only a person gets one."""
    valid_until: datetime
    replaces: int
    """How many keys the invitation revoked."""


class Team(Registry):
    async def invite(
        self,
        name: str,
        *,
        agent: bool = False,
        roles: Iterable[str] = (),
        groups: Iterable[str] = (),
        expires: str | timedelta = "24h",
    ) -> Invited:
        """As an admin, invite a person or an agent to join. Returns the one-time code and link.

        Inviting an enrolled name revokes all its keys at once, which locks it out until it joins.
        """
        session, known = self._session, next(iter(await self.identities(valid_name(name))), None)
        # A browser can sign only with a non-composite key.
        is_agent = known.kind is Kind.AGENT if known else agent
        in_a_browser = not is_agent and "post_quantum" not in (await self.policy()).keys.approvers
        code = JoinCode.new(session.trust, ED25519 if in_a_browser else COMPOSITE)
        wanted = {"kind": Kind.AGENT if agent else Kind.PERSON, "roles": roles, "groups": groups}
        request = invitation_request(session.signer, name, known, wanted, code.key.public, expires)
        kept = await session.connection.post(Invitation, "/v1/invitations", request)
        return Invited(
            url=kept.page.removesuffix("/sign-in"),
            code=code.text,
            link=f"{kept.page}#{to_base64url(code.key.seeds)}" if in_a_browser else None,
            valid_until=kept.valid_until,
            replaces=len(known.usable_keys_at(now())) if known else 0,
        )

    async def invitations(self) -> list[OpenInvitation]:
        """As an admin, return the invitations that can still be used."""
        return list((await self._session.connection.get(OpenInvitations, "/v1/invitations")).items)

    async def uninvite(self, name: str) -> None:
        """As an admin, withdraw a name's open invitations.

        Refused if none is open. The refusal says who joined with the last one.
        """
        await self._send("uninvite", None, name=name)

    async def set_destination(
        self,
        name: str,
        kind: str,
        address: str,
        *,
        audience: Iterable[str] = (),
        occasions: Iterable[str] = (),
    ) -> str | None:
        """As an admin, send notices to a `webhook`, `slack` or `email` address.

        Returns a webhook's new secret, which is shown only this once, and otherwise None.
        """
        named = {"name": name, "kind": kind, "audience": audience, "occasions": occasions}
        destination, secret = Destination.of(named), None
        if kind == "webhook":
            secret = "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()
        target = Target.of({"address": address.strip(), "secret": secret})
        target.require_valid_for(destination.kind)
        attached = Attachment.salted(target.plain())
        command = self._session.signer.command(
            "set_destination", (attached,), destination=destination, target=attached.digest
        )
        await self._session.connection.send(command)
        return secret

    async def remove_destination(self, name: str) -> None:
        """As an admin, stop sending notices to the named destination."""
        await self._send("remove_destination", None, name=name)

    async def destinations(self) -> list[DestinationStatus]:
        """Return the destinations of notices, each with its delivery status."""
        return list((await self._session.connection.get(Destinations, "/v1/destinations")).items)


def invitation_request(
    signer: Signer,
    name: str,
    known: Member | None,
    wanted: dict[str, Any],
    key: PublicKey,
    expires: str | timedelta,
) -> Request:
    """Sign an invitation. For a `known` member, `wanted` must not add a role, group or kind."""
    new = Newcomer.of(wanted)
    if known and (
        {*new.roles} - {*known.roles}
        or {*new.groups} - {*known.groups}
        or (new.kind is Kind.AGENT and known.kind is Kind.PERSON)
    ):
        raise InvalidInput(
            f"{name} is enrolled already, as another kind or with other roles or groups. An"
            " invitation would only replace its keys; `handoff identity amend` changes the rest."
        )
    command = signer.command(
        "invite",
        life=invitation_life(expires),
        identity=name,
        public_key=key,
        newcomer=None if known else new,
        replacing=known is not None,
    )
    return Request(commands=(command,))


def invitation_life(expires: str | timedelta) -> timedelta:
    if (life := duration(expires)) > limits.COMMAND_VALIDITY:
        raise InvalidInput("an invitation is valid for 24h at most")
    return min(life, MAX_COMMAND_LIFE)
