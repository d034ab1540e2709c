"""Creating and revising handoffs, and giving grants: load what a command needs, and send it."""

import logging
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ..core.authoring.drafts import PacketDraft, Terms
from ..core.authority import AuthorityDraft
from ..core.authority.refusals import Refused
from ..core.base.ids import default_work_id, grant_id, handoff_id
from ..core.base.model import digest_of
from ..core.base.text import quoted
from ..core.protocol.packet import Durations, Packet
from ..core.terms.chains import Delegation
from ..core.terms.context import NOT_LISTED
from ..core.views.replies import GrantStatus, Status
from . import commands
from ._transport.signer import CommandDraft, now
from .documents import warn_if_expiry_shortened
from .lookups import (
    find_grant,
    find_status,
    grant_by_id,
    load_template,
    parent_by_id,
    parent_for_grant,
    parent_of_draft,
    status_by_id,
)
from .refused_create import record_refused_create
from .remote import Remote
from .session import Session
from .values import content_json

_log = logging.getLogger(__name__)


async def create_handoff(
    session: Session,
    keys: dict[str, Any],
    key: str | None,
    hold: bool,
    under: Delegation | None = None,
) -> Status:
    """Create a handoff from the `keys` of a packet. `under` is the default parent."""
    draft = PacketDraft.of(keys | {"context": content_json(keys["context"], "context")})
    connection, call = session.connection, (draft, hold, under and under.id)
    with connection.unconfirmed.key_for(call, key) as (key, may_exist):
        # Its reads wait too, and its deadline and signature count from its turn.
        async with connection.turns.take("create"):
            return await _create(session, draft, key, may_exist, hold, under)


async def _create(
    session: Session,
    draft: PacketDraft,
    key: str,
    may_exist: bool,
    hold: bool,
    under: Delegation | None,
) -> Status:
    connection, signer = session.connection, session.signer
    name, moment = handoff_id(signer.tenant, signer.name, key), now()
    sender = draft.sender or signer.name
    draft = draft.replace(sender=sender)
    try:
        if may_exist and (earlier := await find_status(connection, name)):
            draft, moment = _pin_to_earlier(draft, earlier.packet, under), earlier.created_at
        template = await load_template(connection, draft.template) if draft.template else None
        wanted = draft.wanted(template)
        parent = await parent_of_draft(connection, draft, wanted, under)
    except Refused as error:
        await record_refused_create(session, draft, under, error)
        raise
    terms = draft.at(moment, parent, default_work_id(name), template)
    create = commands.create(name, terms, parent, key, hold)
    reply = await session.apply(await _with_quote(session, create))
    if not reply.outcomes[0].repeat:
        _warn_about(terms, wanted, moment)
    return reply.handoff or await connection.read_back(name, status_by_id(connection, name))


async def revise_handoff(remote: Remote, changes: Mapping[str, Any], key: str | None) -> None:
    packet, connection = remote.status.packet, remote.connection
    context = await remote.context()
    draft = commands.revised_draft(packet, context, changes)
    moment, parent = now(), await parent_by_id(connection, packet.parent.id)
    template = await load_template(connection, draft.template) if draft.template else None
    terms = draft.at(moment, parent, packet.work, template)
    revise = commands.revise(remote.status, terms, parent, context, changes, key)
    await remote.send(await _with_quote(remote.session, revise))
    _warn_about(terms, draft.wanted(template), moment)


async def give_grant(
    session: Session,
    to: str,
    draft: AuthorityDraft,
    parent: str | None,
    root: bool,
    key: str | None,
) -> GrantStatus:
    connection, signer = session.connection, session.signer
    call = ("grant", to, draft, parent, root)
    with connection.unconfirmed.key_for(call, key) as (key, may_exist):
        name = grant_id(signer.tenant, signer.name, key)
        if may_exist and not (parent or root) and (earlier := await find_grant(connection, name)):
            link = earlier.terms.parent  # a rerun stays under its first parent
            parent, root = link.id if link else None, link is None
        if parent:
            above: GrantStatus | None = await grant_by_id(connection, parent)
        else:
            above = None if root else await parent_for_grant(connection, to, draft)
        moment = now()
        given = draft.at(moment, above.terms.authority if above else None)
        terms = {"holder": to, "authority": given, "parent": above.link if above else None}
        durations = Durations.from_times(expires=draft.expires)
        granted = await change_grant(session, "grant", key=key, terms=terms, durations=durations)
        warn_if_expiry_shortened(draft.at(moment), given)
        return granted


async def change_grant(session: Session, verb: str, **fields: Any) -> GrantStatus:
    """Send a command for a grant, and return the grant as it then is."""
    connection, reply = session.connection, await session.apply(CommandDraft(verb, **fields))
    name = reply.outcomes[0].subject
    return reply.grant or await connection.read_back(name, grant_by_id(connection, name))


def _pin_to_earlier(draft: PacketDraft, earlier: Packet, under: Delegation | None) -> PacketDraft:
    """Pin a rerun to the first run's template version and parent, though newer ones exist."""
    choice, use = draft.template, earlier.template
    if choice and use and choice.name == use.name:
        choice = choice.replace(version=choice.version or use.version)
    parent = draft.parent or (None if under else earlier.parent.id)
    return draft.replace(template=choice, parent=parent)


async def _with_quote(session: Session, proposal: CommandDraft) -> CommandDraft:
    fields = proposal.fields
    fields["quote"] = await session.quote("sender", fields["handoff"], digest_of(fields["packet"]))
    return proposal


def _warn_about(terms: Terms, wanted: AuthorityDraft, moment: datetime) -> None:
    packet, context = terms.packet, terms.attachments[0].content if terms.attachments else None
    warn_if_expiry_shortened(wanted.at(moment), packet.authority)
    for fact in packet.facts:
        if fact.lacks_provenance:
            _log.warning(
                "The fact %s has no source; its receiver will reject it.", quoted(fact.claim)
            )
    withheld = packet.filtering.withheld_from(context)
    if unlisted := [each.item for each in withheld if each.why == NOT_LISTED]:  # as was asked for
        _log.debug("Not on the allowlist of %s: %s.", packet.receiver, ", ".join(unlisted))
    if others := [f"{each.item} ({each.why})" for each in withheld if each.why != NOT_LISTED]:
        _log.warning("Withheld from %s: %s.", packet.receiver, "; ".join(others))
