"""The client's methods for identities, grants, the policy and templates."""

from collections.abc import Iterable, Mapping
from copy import copy
from datetime import datetime, timedelta
from typing import Any

from ...core.authority import AuthorityDraft
from ...core.authority.refusals import Code, refuse
from ...core.authority.templates import Template, TemplateDraft
from ...core.base.encoding import to_base64url
from ...core.base.ids import grant_id, is_grant, is_handoff
from ...core.base.model import digest_of, valid_name
from ...core.base.times import duration, when
from ...core.crypto.keys import ED25519, PrivateKey, PublicKey
from ...core.crypto.quotes import device_from_pem
from ...core.identity.members import Identity, Kind, Member
from ...core.policy import Policy, PolicyDraft
from ...core.protocol.batch import Request
from ...core.protocol.packet import Durations
from ...core.views.replies import GrantStatus, Invitation, Page
from .._transport.session import Session
from .._transport.signer import now
from ..documents import AnyAuthority, warn_if_expiry_shortened
from ..grants import find_grant, grant_by_id, grants_of, parent_for_grant
from ..templates import newest_template


class Registry:
    _session: Session

    # Identities

    async def enrol(
        self,
        name: str,
        public_key: PublicKey,
        *,
        agent: bool = False,
        roles: Iterable[str] = (),
        groups: Iterable[str] = (),
    ) -> Member:
        """As an admin, enrol a person or an agent, and return the member. Repeating is safe."""
        kind = Kind.AGENT if agent else Kind.PERSON
        identity = Identity.of(
            {"name": name, "kind": kind, "roles": roles, "groups": groups, "keys": [public_key]}
        )
        key = f"enrol:{digest_of(identity)}"
        member = await self._change_identity(name, "enrol", key, identity=identity)
        if not member.may_sign_with(identity.keys[0].id):  # it was a repeat of its first enrolment
            detail = f"{name} was enrolled with this key, and has been revoked"
            raise refuse(Code.REVOKED, detail, "A revocation is final. Enrol a new name.")
        return member

    async def amend(
        self,
        name: str,
        *,
        add_roles: Iterable[str] = (),
        drop_roles: Iterable[str] = (),
        add_groups: Iterable[str] = (),
        drop_groups: Iterable[str] = (),
        add_devices: Iterable[str] = (),
        drop_devices: Iterable[str] = (),
    ) -> Member:
        """As an admin, change roles, groups and devices (PEM keys). Returns the updated member."""
        changes = {
            "add_roles": add_roles,
            "drop_roles": drop_roles,
            "add_groups": add_groups,
            "drop_groups": drop_groups,
        }
        for change, devices in (("add_devices", add_devices), ("drop_devices", drop_devices)):
            changes[change] = list(
                map(device_from_pem, [devices] if isinstance(devices, str) else devices)
            )
        return await self._change_identity(name, "amend", None, identity=name, **changes)

    async def rotate_key(
        self,
        public_key: PublicKey,
        *,
        of: str | None = None,
        replaces: str | None = None,
        overlap: str | timedelta | None = "1h",
    ) -> None:
        """Replace this identity's key or, as an admin, the newest key `of` another identity.

        Past signatures stay valid, and the old key can sign for the `overlap`. Repeating is safe.
        """
        signer = self._session.signer
        if of in (None, signer.name):
            replaces = replaces or signer.key.public.id
        elif replaces is None:
            keys = [
                key.id
                for it in await self.identities(of)
                for key in it.keys
                if key != public_key and key.id not in (*it.invitations, *it.browser_keys)
            ]
            replaces = keys[-1] if keys else public_key.id  # the service refuses an unknown name
        seconds = int(duration(overlap).total_seconds()) if overlap else None
        named = {"identity": of or signer.name, "replaces": replaces, "overlap": seconds}
        await self._send("rotate", f"rotate:{public_key.id}", public_key=public_key, **named)

    async def sign_in_link(self, of: str | None = None) -> str:
        """Return a link that enrols a browser key for this person or, as an admin, `of` another.

        It works once, within an hour. Whoever opens it can sign as that person.
        """
        signer, code = self._session.signer, PrivateKey.generate(ED25519)
        invite = signer.command("invite", identity=of or signer.name, public_key=code.public)
        request = Request(commands=(invite,))
        kept = await self._session.connection.post(Invitation, "/v1/invitations", request)
        return f"{kept.page}#{to_base64url(code.seeds)}"  # a browser never sends a fragment

    async def identities(self, name: str | None = None) -> list[Member]:
        """Return the enrolled identities, or only the one called `name`."""
        return await self._session.connection.all(
            Page[Member], "/v1/identities", name=name, limit=200
        )

    # Grants

    async def grant(
        self,
        to: str,
        authority: AnyAuthority,
        *,
        parent: str | None = None,
        root: bool = False,
        key: str | None = None,
    ) -> GrantStatus:
        """Give `to` ongoing authority within a grant that this identity holds. Returns the grant.

        With `root`, or if this identity holds none, it is a root grant, which needs an admin.
        """
        draft = AuthorityDraft.of(authority)
        call = ("grant", to, draft, parent, root)
        with self._session.connection.unconfirmed.key_for(call, key) as (key, may_exist):
            return await self._grant(to, draft, parent, root, key, may_exist)

    async def _grant(
        self,
        to: str,
        draft: AuthorityDraft,
        parent: str | None,
        root: bool,
        key: str,
        may_exist: bool,
    ) -> GrantStatus:
        name = grant_id(self._session.signer.tenant, self._session.signer.name, key)
        if (
            may_exist
            and not (parent or root)
            and (earlier := await find_grant(self._session.connection, name))
        ):
            link = earlier.terms.parent  # a rerun stays under its first parent
            parent, root = link.id if link else None, link is None
        if parent:
            above: GrantStatus | None = await grant_by_id(self._session.connection, parent)
        else:
            above = None if root else await parent_for_grant(self._session.connection, to, draft)
        moment = now()
        given = draft.at(moment, above.terms.authority if above else None)
        terms = {"holder": to, "authority": given, "parent": above.link if above else None}
        durations = Durations.from_times(expires=draft.expires)
        granted = await self._change_grant("grant", key, terms=terms, durations=durations)
        warn_if_expiry_shortened(draft.at(moment), given)
        return granted

    async def grants(
        self,
        holder: str | None = None,
        *,
        expiring: str | timedelta | None = None,
        ended: bool = False,
    ) -> list[GrantStatus]:
        """Return the live grants that this identity may see, with their balances, newest first.

        `expiring` keeps those that end within that time. `ended` adds the revoked and expired.
        """
        seconds = None if expiring is None else int(duration(expiring).total_seconds())
        return await grants_of(self._session.connection, holder, expiring=seconds, ended=ended)

    async def renew(
        self, grant: str, expires: str | datetime | timedelta, *, key: str | None = None
    ) -> GrantStatus:
        """Extend a live grant to a later time, or by a duration from now. Returns the grant."""
        connection, until = self._session.connection, when(expires)
        terms = (await grant_by_id(connection, grant)).terms
        above = await find_grant(connection, terms.parent.id) if terms.parent else None
        draft, moment = AuthorityDraft(allow=(), expires=until), now()
        given = draft.at(moment, above.terms.authority if above else None)
        durations = Durations.from_times(expires=until)
        renewed = await self._change_grant(
            "renew", key, grant=grant, expires=given.expires, durations=durations
        )
        warn_if_expiry_shortened(draft.at(moment), given)
        return renewed

    async def top_up(
        self, grant: str, budget: Mapping[str, Any], *, key: str | None = None
    ) -> GrantStatus:
        """Add to a live grant's budget, as in `{"money": "100 USD"}`. Returns the grant."""
        call = ("top_up", grant, copy(budget))
        with self._session.connection.unconfirmed.key_for(call, key) as (key, _):
            return await self._change_grant("top_up", key, grant=grant, budget=budget)

    # Revocation

    async def revoke(self, what: str, reason: str) -> None:
        """Revoke a handoff or a grant by its id, or an identity by its name, and all below it."""
        if is_handoff(what):
            await self._send("revoke", None, handoff=what, reason=reason)
        elif is_grant(what):
            await self._send("revoke_grant", None, grant=what, reason=reason)
        else:
            await self._send("revoke_identity", None, identity=valid_name(what), reason=reason)

    async def revoke_key(
        self, name: str, key_id: str, reason: str, *, since: str | datetime | None = None
    ) -> None:
        """Revoke one of an identity's keys, and every open link that depends on it.

        An admin may give `since`: signatures before that time stay valid, and later ones do not.
        """
        named = {"identity": name, "public_key": key_id, "since": since}
        await self._send("revoke_key", None, reason=reason, **named)

    # The policy and templates

    async def policy(self) -> Policy:
        """Return the policy in force."""
        return await self._session.connection.get(Policy, "/v1/policy")

    async def set_policy(self, policy: PolicyDraft | Mapping[str, Any]) -> Policy:
        """As an admin, put a policy in force and return it. Waiting handoffs are evaluated again.

        Setting the rules that are already in force changes nothing, so approvals are kept.
        """
        draft, current = PolicyDraft.of(policy), await self.policy()
        if draft.after(current.version - 1).digest == current.digest:
            return current
        await self._send("set_policy", None, policy=(signed := draft.after(current.version)))
        return signed

    async def templates(self, name: str | None = None) -> list[Template]:
        """Return every version of all templates, or of the one called `name`, newest first."""
        return await self._session.connection.all(
            Page[Template], "/v1/templates", name=name, limit=200
        )

    async def set_template(self, template: TemplateDraft | Mapping[str, Any]) -> Template:
        """As an admin, add a version of a template if it differs. Returns the newest version."""
        draft = TemplateDraft.of(template)
        newest = await newest_template(self._session.connection, draft.name)
        if newest and draft.after(newest.version - 1).digest == newest.digest:
            return newest
        signed = draft.after(newest.version if newest else 0)
        await self._send("set_template", None, template=signed)
        return signed

    # Sources

    async def report_change(self, source: str, revision: str, *, key: str | None = None) -> None:
        """Report a source's new revision, which makes facts from its other revisions stale.

        The source's name starts with this identity's, as in `crm/acme`; an admin may report any.
        """
        await self._send("report_change", key, source=source, revision=revision)

    async def _change_grant(self, verb: str, key: str | None, **fields: Any) -> GrantStatus:
        connection = self._session.connection
        reply = await connection.apply(self._session.signer.command(verb, key=key, **fields))
        name = reply.outcomes[0].subject
        return reply.grant or await connection.read_back(name, grant_by_id(connection, name))

    async def _change_identity(
        self, name: str, verb: str, key: str | None, **fields: Any
    ) -> Member:
        async def read() -> Member:
            return (await self.identities(name))[0]

        connection = self._session.connection
        reply = await connection.apply(self._session.signer.command(verb, key=key, **fields))
        return reply.identity or await connection.read_back(name, read())

    async def _send(self, verb: str, key: str | None, **fields: Any) -> None:
        await self._session.connection.send(self._session.signer.command(verb, key=key, **fields))
