"""Creating a handoff, which a client does under a grant and a task under its own handoff."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Unpack

from ..core.authoring.drafts import PacketDraft
from ..core.authority.refusals import Code, Refused
from ..core.base.ids import default_work_id, handoff_id
from ..core.base.model import digest_of
from ..core.terms.chains import Delegation
from ..core.views.replies import Status
from ._transport.session import Session
from ._transport.signer import now
from .documents import AnyAuthority, warn_if_expiry_shortened
from .grants import parent_by_id, parent_for_handoff
from .handoff import Handoff, get_handoff
from .templates import load_template
from .terms import MoreTerms, warn_about_packet
from .values import content_json


class Sender:
    _session: Session
    _under: Delegation | None = None
    """The default parent of new handoffs."""

    async def delegate(
        self,
        *,
        to: str,
        goal: str,
        authority: AnyAuthority | None = None,
        template: str | Mapping[str, Any] | None = None,
        key: str | None = None,
        context: Any = None,
        deadline: str | datetime | timedelta | None = None,
        verifier: str | None = None,
        verify_within: str | timedelta | None = None,
        work: str | None = None,
        sender: str | None = None,
        parent: str | None = None,
        hold: bool = False,
        **more: Unpack[MoreTerms],
    ) -> Handoff:
        """Create a handoff and return it. The same `key` and content return the same handoff.

        With a `template`, the `authority` holds only what narrows it. `context` is any JSON value,
        filtered now and released when the receiver claims. A principal may name its agent as
        `sender`. `parent` is the id of a grant or a running handoff; by default it is the task's
        handoff, or the grant that fits best. With `hold`, an approved handoff waits for `offer()`.
        """
        draft = PacketDraft.of(
            {
                "sender": sender,
                "receiver": to,
                "goal": goal,
                "template": template,
                "authority": authority,
                "context": content_json(context, "context"),
                "deadline": deadline,
                "verifier": verifier,
                "verify_within": verify_within,
                "work": work,
                "parent": parent,
                **more,
            }
        )
        call = (draft, hold, self._under and self._under.id)
        with self._session.connection.unconfirmed.key_for(call, key) as (key, may_exist):
            return await self._create(draft, hold, key, may_exist)

    async def _create(self, draft: PacketDraft, hold: bool, key: str, may_exist: bool) -> Handoff:
        connection, signer = self._session.connection, self._session.signer
        name, moment = handoff_id(signer.tenant, signer.name, key), now()
        draft = draft.replace(sender=draft.sender or signer.name)
        if may_exist and (earlier := await self._find(name)):
            draft, moment = self._pin_to_earlier(draft, earlier), earlier.status.created_at

        start = await load_template(connection, draft.template) if draft.template else None
        wanted = draft.wanted(start)
        if draft.parent:
            above = await parent_by_id(connection, draft.parent)
        else:
            holder = draft.sender or signer.name
            above = self._under or (await parent_for_handoff(connection, holder, wanted)).delegation
        terms = draft.at(moment, above, default_work_id(name), start)
        create = signer.command(
            "create",
            terms.attachments,
            key,
            handoff=name,
            packet=terms.packet,
            durations=terms.durations,
            claim=above.claim,
            quote=await self._session.quote("sender", name, digest_of(terms.packet)),
            hold=hold,
        )
        reply = await connection.apply(create)
        if not reply.outcomes[0].repeat:
            warn_if_expiry_shortened(wanted.at(moment), terms.packet.authority)
            warn_about_packet(terms)
        path = f"/v1/handoffs/{name}"
        status = reply.handoff or await connection.read_back(name, connection.get(Status, path))
        return Handoff(self._session, status)

    def _pin_to_earlier(self, draft: PacketDraft, earlier: Handoff) -> PacketDraft:
        """Pin a rerun to the first run's template version and parent, though newer ones exist."""
        choice, use = draft.template, earlier.packet.template
        if choice and use and choice.name == use.name:
            choice = choice.replace(version=choice.version or use.version)
        parent = draft.parent or (None if self._under else earlier.packet.parent.id)
        return draft.replace(template=choice, parent=parent)

    async def _find(self, handoff: str) -> Handoff | None:
        try:
            return await get_handoff(self._session, handoff)
        except Refused as error:
            if error.code != Code.NOT_FOUND:
                raise
            return None
