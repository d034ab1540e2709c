"""The entry point: one identity's connection to a Workbench."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, Self, Unpack
from urllib.parse import quote

from ..core.authority import AuthorityDraft
from ..core.authority.refusals import Code, refuse
from ..core.authority.templates import Template, TemplateDraft
from ..core.base.encoding import to_base64url
from ..core.base.errors import InvalidInput
from ..core.base.ids import is_action, is_grant
from ..core.base.model import digest_of, valid_action_id, valid_label, valid_link_id, valid_name
from ..core.base.periods import PastTime, Period
from ..core.base.times import duration, format_duration, when_ahead
from ..core.crypto.keys import COMPOSITE, ED25519, PrivateKey, PublicKey, SigningKey
from ..core.crypto.quotes import device_from_pem
from ..core.identity.destinations import Destination, DestinationStatus
from ..core.identity.join_codes import JoinCode
from ..core.identity.members import Identity, Kind, Member
from ..core.policy import Policy, PolicyDraft
from ..core.protocol.batch import Request
from ..core.protocol.packet import Durations
from ..core.protocol.watching import WatchedOffers
from ..core.state.action import ActionRecord
from ..core.state.lifecycle import State
from ..core.views.agents import AgentStatus
from ..core.views.keys import IdentityKeys, KeyStatus
from ..core.views.previews import Preview, is_unchanged
from ..core.views.replies import (
    CallReport,
    Destinations,
    GrantStatus,
    Invitation,
    OpenInvitation,
    OpenInvitations,
    Page,
    Remaining,
    Status,
    Tree,
)
from ..core.views.report import CountedRefusal, PeriodReport
from ..core.views.search import Match
from ..core.views.stuck import Stuck
from ..core.views.work import WorkRecord
from . import commands, opening
from ._admin.evidence import Audit, audit_ledger, check_checkpoint
from ._admin.exports import export_bundle
from ._local.acknowledgements import Acknowledgements
from ._local.files import AnyPath
from ._local.home import Home
from ._local.tpm import Tpm
from ._transport.connection import Connection
from ._transport.signer import CommandDraft, Signer, now
from .action import Action
from .documents import AnyAuthority, MoreTerms, warn_if_expiry_shortened
from .guard.guard import Guard, enforcing
from .guard.state import GuardOptions
from .handoff import Handoff
from .lookups import find_grant, find_status, grant_by_id, grants_of, newest_template, status_by_id
from .review import Review, load_review
from .sender import change_grant, create_handoff, give_grant
from .session import Session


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


class Client:
    """A connection to the service that signs as the identity `name`. Use it in `async with`.

    An omitted argument comes from HANDOFF_AS, HANDOFF_URL, HANDOFF_KEY_FILE, HANDOFF_TRUST_FILE,
    HANDOFF_HOME, HANDOFF_PASSPHRASE or HANDOFF_TPM, and then from the files that `handoff up` wrote
    in the home. A `signing_key` replaces the key file. `timeout` is how many seconds one request
    is retried for.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        url: str | None = None,
        key_file: AnyPath | None = None,
        trust_file: AnyPath | None = None,
        home: AnyPath | None = None,
        timeout: float = 60,
        passphrase: str | None = None,
        signing_key: SigningKey | None = None,
        tpm: str | None = None,
    ) -> None:
        home_dir = Home(home)
        url = url or home_dir.url()
        trust = home_dir.trust(trust_file)
        if signing_key and not name:
            raise InvalidInput("a signing_key needs the name that it signs as")
        if not (name and signing_key):
            name, signing_key = home_dir.key(name, key_file, passphrase)
        self.name = name
        kept = home_dir.acknowledgements(self.name)
        keep = Acknowledgements(kept, trust).keep if kept else None
        connection = Connection(url, Signer(trust.tenant, name, signing_key), timeout, keep)
        tpm = tpm or os.environ.get("HANDOFF_TPM")
        unsent = home_dir.unsent(trust.tenant, self.name)
        self._session = Session(connection, trust, Tpm(tpm) if tpm else None, unsent)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close open guards, try to send their remaining settlements, and close the connection."""
        await self._session.aclose()

    async def token(self) -> str:
        """Return a bearer token for reading over HTTP, valid for up to ten minutes."""
        return (await self._connection.token()).token

    # Handoffs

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
        task: dict[str, Any] = {"receiver": to, "goal": goal, "context": context}
        times = {"deadline": deadline, "verify_within": verify_within}
        names = {"sender": sender, "verifier": verifier, "work": work, "parent": parent}
        packet = task | times | names | {"authority": authority, "template": template, **more}
        return Handoff(self._session, await create_handoff(self._session, packet, key, hold))

    async def get(self, handoff: str) -> Handoff:
        """Return the handoff with this id."""
        return Handoff(self._session, await status_by_id(self._connection, handoff))

    async def handoffs(
        self,
        *,
        state: str | Iterable[str] = (),
        owner: str | None = None,
        sender: str | None = None,
        receiver: str | None = None,
        work: str | None = None,
        since: str | datetime | timedelta | None = None,
        until: str | datetime | timedelta | None = None,
    ) -> AsyncIterator[Handoff]:
        """Yield the handoffs that this identity may see and that match, newest first.

        `since` and `until` limit when one was created: a time, a date in UTC, or a duration ago.
        """
        parties = {"owner": owner, "sender": sender, "receiver": receiver}
        query = {"state": _states(state), **parties, "work": work, **_period(since, until)}
        async for page in self._connection.pages(Page[Status], "/v1/handoffs", **query):
            for status in page.items:
                yield Handoff(self._session, status)

    async def search(
        self,
        words: str = "",
        *,
        approver: str | None = None,
        sender: str | None = None,
        receiver: str | None = None,
        state: str | None = None,
        since: str | datetime | timedelta | None = None,
        until: str | datetime | timedelta | None = None,
    ) -> AsyncIterator[Handoff | Action]:
        """Yield the handoffs and actions, in any state, that have all the words, newest first.

        Case and accents do not matter. `approver` keeps those that this person approved.
        """
        parties = {"approver": approver, "sender": sender, "receiver": receiver}
        query = {"q": words, "state": state, **parties, **_period(since, until)}
        async for page in self._connection.pages(Page[Match], "/v1/search", **query):
            for found in page.items:
                if found.handoff:
                    yield Handoff(self._session, found.handoff)
                elif found.action:
                    yield Action(self._connection, found.action)

    async def offers(self) -> AsyncIterator[Handoff]:
        """Yield each handoff offered to this identity once: the waiting ones, then new ones."""
        seen: set[tuple[str, int]] = set()
        mine = {"state": State.OFFERED.value, "receiver": self.name}
        while True:
            pages = [p async for p in self._connection.pages(Page[Status], "/v1/handoffs", **mine)]
            waiting = [(each.id, each.version) for page in pages for each in page.items]
            for name, version in reversed(waiting):
                if (name, version) in seen:
                    continue
                # Read it again: the caller may have spent a long time on the previous offer.
                offer = await find_status(self._connection, name)
                if offer and offer.version == version:
                    yield Handoff(self._session, offer)
            seen = set(waiting)
            await self._connection.waits.wait(WatchedOffers(offers_after=pages[0].cursor))

    async def work(self, work: str) -> WorkRecord:
        """Return the record of the job with this work id, across all its handoffs."""
        segment = quote(valid_label(work), safe="").replace(".", "%2E")  # it may be ".."
        return await self._connection.get(WorkRecord, f"/v1/work/{segment}")

    async def stuck(
        self,
        *,
        waiting_for: str | None = None,
        older_than: str | timedelta | None = None,
        limit: int = 50,
        page: str | None = None,
    ) -> Stuck:
        """Return a page of the handoffs and actions that wait, longest wait first, with totals.

        `waiting_for` is a name, `group:NAME`, or the `who` of a total. `page` is the `next` of the
        previous page.
        """
        age = None if older_than is None else format_duration(duration(older_than))
        query = {"waiting_for": waiting_for, "older_than": age, "limit": limit, "page": page}
        return await self._connection.get(Stuck, "/v1/stuck", **query)

    async def agent(self, name: str) -> AgentStatus:
        """Return what an agent or a person may do now, what it has spent, and its recent work."""
        return await self._connection.get(AgentStatus, f"/v1/agents/{quote(valid_name(name))}")

    async def tree(self, link: str) -> Tree:
        """Return the links above and below a handoff or grant, with their owners and budgets."""
        return await self._connection.get(Tree, f"/v1/links/{valid_link_id(link)}/tree")

    async def report(
        self,
        *,
        since: str | datetime | timedelta | None = None,
        until: str | datetime | timedelta | None = None,
        by: Literal["agent", "principal", "capability"] = "agent",
    ) -> PeriodReport:
        """Return a period's outcomes, spend, approval waits and refusals. The default is 7 days."""
        return await self._connection.get(
            PeriodReport, "/v1/report", by=by, **_period(since, until)
        )

    async def refusals(
        self,
        *,
        since: str | datetime | timedelta | None = None,
        until: str | datetime | timedelta | None = None,
        agent: str | None = None,
        code: str | None = None,
    ) -> AsyncIterator[CountedRefusal]:
        """Yield the refusals that `report` counts, with their reasons, newest first."""
        query = {"agent": agent, "code": code, "limit": 200, **_period(since, until)}
        async for page in self._connection.pages(Page[CountedRefusal], "/v1/refusals", **query):
            for refusal in page.items:
                yield refusal

    async def review(self, ids: Iterable[str] = (), *, work: str | None = None) -> Review:
        """As an approver, read up to 50 handoffs and actions, to approve or deny them at once.

        Give their `ids`, or a `work` id for all of that work that waits for this identity.
        """
        return await load_review(self._session, ids, work)

    # Guards and actions

    @asynccontextmanager
    async def guard(
        self, under: str | None = None, *, observe: bool = False, confirm_within: float = 10
    ) -> AsyncIterator[Guard]:
        """Yield a `Guard`, and run the block's `guarded` tools under it.

        `under` is the id of a grant, or of a started handoff whose steps are sent elsewhere. The
        default is this identity's only grant. With `observe`, refusals are reported but not
        enforced. Calls are refused once the chain is unconfirmed for `confirm_within` seconds.
        """
        options = GuardOptions(observe, confirm_within)
        async with opening.open_guard(self._session, under, options) as guard, enforcing(guard):
            yield guard

    async def admit(
        self, proof: str, *, observe: bool = False, confirm_within: float = 10
    ) -> Guard:
        """As a tool server, verify a caller's proof and chain, and return a guard for its calls.

        Run tools within `guard.applied()`, and `close` the guard when the caller disconnects.
        """
        return await opening.admit(self._session, proof, GuardOptions(observe, confirm_within))

    async def action(self, action: str) -> Action:
        """Return the action with this id."""
        found = await self._connection.get(ActionRecord, f"/v1/actions/{valid_action_id(action)}")
        return Action(self._connection, found)

    async def actions(
        self,
        *,
        state: str | Iterable[str] = (),
        under: str | None = None,
        since: str | datetime | timedelta | None = None,
        until: str | datetime | timedelta | None = None,
    ) -> AsyncIterator[Action]:
        """Yield the actions that this identity may see, newest first. `under` is a link's id."""
        query = {"state": _states(state), "under": under, "limit": 200, **_period(since, until)}
        async for page in self._connection.pages(Page[ActionRecord], "/v1/actions", **query):
            for found in page.items:
                yield Action(self._connection, found)

    async def reports(
        self,
        under: str,
        *,
        since: str | datetime | timedelta | None = None,
        until: str | datetime | timedelta | None = None,
    ) -> AsyncIterator[CallReport]:
        """Yield batches of the calls that guards decided locally under a link, newest first."""
        path, period = f"/v1/links/{valid_link_id(under)}/reports", _period(since, until)
        async for page in self._connection.pages(Page[CallReport], path, limit=10, **period):
            for report in page.items:
                yield report

    async def attest(self, handoff: str, output: Any, statement: str) -> dict[str, Any]:
        """As a third party such as CI, sign a statement on an output. Returns an evidence item."""
        return self._session.signer.attestation(handoff, output, statement)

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
        member = await self._change_identity(name, "enrol", key=key, identity=identity)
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
        changes = {"add_roles": add_roles, "drop_roles": drop_roles}
        changes |= {"add_groups": add_groups, "drop_groups": drop_groups}
        for change, pems in (("add_devices", add_devices), ("drop_devices", drop_devices)):
            changes[change] = list(map(device_from_pem, [pems] if isinstance(pems, str) else pems))
        return await self._change_identity(name, "amend", identity=name, **changes)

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
        await self._send("rotate", key=f"rotate:{public_key.id}", public_key=public_key, **named)

    async def sign_in_link(self, of: str | None = None) -> str:
        """Return a link that enrols a browser key for this person or, as an admin, `of` another.

        It works once, within an hour. Whoever opens it can sign as that person.
        """
        code = PrivateKey.generate(ED25519)
        invite = CommandDraft("invite", identity=of or self.name, public_key=code.public)
        kept = await self._post_invitation(invite)
        return f"{kept.page}#{to_base64url(code.seeds)}"  # a browser never sends a fragment

    async def identities(self, name: str | None = None) -> list[Member]:
        """Return the enrolled identities, or only the one called `name`."""
        return await self._connection.all(Page[Member], "/v1/identities", name=name, limit=200)

    async def keys(self, name: str | None = None) -> list[KeyStatus]:
        """Return keys with their device, date and last use: all, or those of the identity `name`.

        Admins and auditors see everyone's keys. Anyone else sees only their own.
        """
        found = await self._connection.all(Page[IdentityKeys], "/v1/keys", name=name)
        return [key for each in found for key in each.keys]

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
        return await give_grant(self._session, to, AuthorityDraft.of(authority), parent, root, key)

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
        return await grants_of(self._connection, holder, expiring=seconds, ended=ended)

    async def renew(
        self, grant: str, expires: str | datetime | timedelta, *, key: str | None = None
    ) -> GrantStatus:
        """Extend a live grant to a later time, or by a duration from now. Returns the grant."""
        connection, until = self._connection, when_ahead(expires)
        terms = (await grant_by_id(connection, grant)).terms
        above = await find_grant(connection, terms.parent.id) if terms.parent else None
        draft, moment = AuthorityDraft(allow=(), expires=until), now()
        given = draft.at(moment, above.terms.authority if above else None)
        durations = Durations.from_times(expires=until)
        renewed = await change_grant(
            self._session, "renew", key=key, grant=grant, expires=given.expires, durations=durations
        )
        warn_if_expiry_shortened(draft.at(moment), given)
        return renewed

    async def top_up(
        self, grant: str, budget: Mapping[str, Any], *, key: str | None = None
    ) -> GrantStatus:
        """Add to a live grant's budget, as in `{"money": "100 USD"}`. Returns the grant."""
        call = ("top_up", grant, copy(budget))
        with self._connection.unconfirmed.key_for(call, key) as (key, _):
            return await change_grant(self._session, "top_up", key=key, grant=grant, budget=budget)

    # Revocation

    async def revoke(self, what: str, reason: str) -> None:
        """Revoke a handoff or a grant by its id, or an identity by its name, and all below it."""
        await self._session.send(commands.revoke(what, reason))

    async def revoke_key(
        self, name: str, key_id: str, reason: str, *, since: str | datetime | None = None
    ) -> None:
        """Revoke one of an identity's keys, and every open link that depends on it.

        An admin may give `since`: signatures before that time stay valid, and later ones do not.
        """
        await self._session.send(commands.revoke_key(name, key_id, reason, since))

    # The policy and templates

    async def policy(self) -> Policy:
        """Return the policy in force."""
        return await self._connection.get(Policy, "/v1/policy")

    async def set_policy(self, policy: PolicyDraft | Mapping[str, Any]) -> Policy:
        """As an admin, put a policy in force and return it. Waiting handoffs are evaluated again.

        Setting the rules that are already in force changes nothing, so approvals are kept.
        """
        draft, current = PolicyDraft.of(policy), await self.policy()
        if is_unchanged(draft, current):
            return current
        await self._send("set_policy", policy=(signed := draft.after(current.version)))
        return signed

    async def preview_policy(self, policy: PolicyDraft | Mapping[str, Any]) -> Preview:
        """As an admin, return what `set_policy` would change: the diff, and the waiting work."""
        return await self._connection.preview(Preview, "/v1/policy/preview", PolicyDraft.of(policy))

    async def templates(self, name: str | None = None) -> list[Template]:
        """Return every version of all templates, or of the one called `name`, newest first."""
        return await self._connection.all(Page[Template], "/v1/templates", name=name, limit=200)

    async def set_template(self, template: TemplateDraft | Mapping[str, Any]) -> Template:
        """As an admin, add a version of a template if it differs. Returns the newest version."""
        draft = TemplateDraft.of(template)
        newest = await newest_template(self._connection, draft.name)
        if newest and is_unchanged(draft, newest):
            return newest
        signed = draft.after(newest.version if newest else 0)
        await self._send("set_template", template=signed)
        return signed

    async def preview_template(self, template: TemplateDraft | Mapping[str, Any]) -> Preview:
        """As an admin, return what `set_template` would change."""
        draft = TemplateDraft.of(template)
        return await self._connection.preview(Preview, "/v1/templates/preview", draft)

    # Sources

    async def report_change(self, source: str, revision: str, *, key: str | None = None) -> None:
        """Report a source's new revision, which makes facts from its other revisions stale.

        The source's name starts with this identity's, as in `crm/acme`; an admin may report any.
        """
        await self._send("report_change", key=key, source=source, revision=revision)

    # Invitations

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
        known = next(iter(await self.identities(valid_name(name))), None)
        # A browser can sign only with a non-composite key.
        is_agent = known.kind is Kind.AGENT if known else agent
        in_a_browser = not is_agent and "post_quantum" not in (await self.policy()).keys.approvers
        code = JoinCode.new(self._session.trust, ED25519 if in_a_browser else COMPOSITE)
        wanted = {"kind": Kind.AGENT if agent else Kind.PERSON, "roles": roles, "groups": groups}
        invite = commands.invite(name, known, wanted, code.key.public, expires)
        kept = await self._post_invitation(invite)
        return Invited(
            url=kept.page.removesuffix("/sign-in"),
            code=code.text,
            link=f"{kept.page}#{to_base64url(code.key.seeds)}" if in_a_browser else None,
            valid_until=kept.valid_until,
            replaces=len(known.usable_keys_at(now())) if known else 0,
        )

    async def invitations(self) -> list[OpenInvitation]:
        """As an admin, return the invitations that can still be used."""
        return list((await self._connection.get(OpenInvitations, "/v1/invitations")).items)

    async def uninvite(self, name: str) -> None:
        """As an admin, withdraw a name's open invitations.

        Refused if none is open. The refusal says who joined with the last one.
        """
        await self._send("uninvite", name=name)

    # The destinations of notices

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
        command, secret = commands.set_destination(Destination.of(named), address)
        await self._session.send(command)
        return secret

    async def remove_destination(self, name: str) -> None:
        """As an admin, stop sending notices to the named destination."""
        await self._send("remove_destination", name=name)

    async def destinations(self) -> list[DestinationStatus]:
        """Return the destinations of notices, each with its delivery status."""
        return list((await self._connection.get(Destinations, "/v1/destinations")).items)

    # Exports, erasure and audits

    async def export(
        self,
        link: str | None = None,
        *,
        tree: bool = False,
        work: str | None = None,
        trace: str | None = None,
        since: PastTime | None = None,
        until: PastTime | None = None,
        approver: str | None = None,
        capability: str | None = None,
        amount: str | None = None,
        full: bool = False,
        out: AnyPath | None = None,
    ) -> str:
        """Return the bundle of one handoff or grant, or of all matching handoffs, as JSON text.

        `tree` adds the links below each. Attachments are included only with `full`. `since` and
        `until` take a time, a date in UTC, or an age such as "30d". With `out`, the bundle is
        streamed to that file, which appears only once it is whole, and its path is returned.
        """
        which = {"link": link, "tree": tree, "work": work, "trace": trace, "full": full}
        what = {"approver": approver, "capability": capability, "amount": amount}
        period = Period.of(since, until, now()).as_query()
        return await export_bundle(self._connection, which | what | period, out)

    async def erase(
        self, handoff: str, reason: str, *, key: str | None = None
    ) -> tuple[Remaining, ...]:
        """As an admin, permanently erase attachments. Returns where copies still remain.

        The id is that of an ended handoff or a grant, which includes its actions, or of one action.
        """
        kind = "grant" if is_grant(handoff) else "action" if is_action(handoff) else "handoff"
        named: dict[str, Any] = {kind: handoff}
        erase = CommandDraft("erase", key=key, reason=reason, **named)
        return (await self._session.apply(erase)).remaining

    async def checkpoint(self, earlier: str | None = None, *, also: str | None = None) -> Audit:
        """Return the log's checkpoint. Raises `NotVerified` unless the log extends `earlier`.

        `also` is a second checkpoint that it must extend, such as a bundle's or a colleague's.
        """
        return await check_checkpoint(self._session, earlier, also)

    async def audit(
        self,
        earlier: str | None = None,
        *,
        acknowledgements: Iterable[AnyPath] = (),
        bundle: str | os.PathLike[str] | None = None,
        replay: bool = False,
        progress: Callable[[int, int], object] | None = None,
    ) -> Audit:
        """As an auditor or admin, check the whole ledger against its log, and return the result.

        Raises `NotVerified` on a mismatch. The log must hold every command in the files of
        `acknowledgements`, and the `bundle` (its text, or its path) must leave nothing out.
        `replay` also runs every signed command through the rules.
        """
        return await audit_ledger(
            self._session, earlier, acknowledgements, bundle, replay, progress
        )

    @property
    def _connection(self) -> Connection:
        return self._session.connection

    async def _send(self, verb: str, **fields: Any) -> None:
        await self._session.send(CommandDraft(verb, **fields))

    async def _change_identity(self, name: str, verb: str, **fields: Any) -> Member:
        async def read() -> Member:
            return (await self.identities(name))[0]

        reply = await self._session.apply(CommandDraft(verb, **fields))
        return reply.identity or await self._connection.read_back(name, read())

    async def _post_invitation(self, invite: CommandDraft) -> Invitation:
        request = Request(commands=(self._session.signer.sign(invite),))
        return await self._connection.post(Invitation, "/v1/invitations", request)


class SessionClient(Client):
    """A client over a given session. It reads neither the environment nor a home."""

    def __init__(self, session: Session) -> None:
        self.name, self._session = session.signer.name, session


def session_of(client: Client) -> Session:
    """Return a client's session. It is for this project's packages, and is not public."""
    return client._session


def sign_only_client(client: Client, records_refusals: bool = False) -> Client:
    """Return a client whose writes raise `Unsent`. Close only `client`, whose sockets it uses."""
    return SessionClient(client._session.sign_only(records_refusals))


def _period(since: PastTime | None, until: PastTime | None) -> dict[str, str]:
    """Count a duration back once, so that every page has the same period."""
    return Period.of(since, until, now()).as_query()


def _states(state: str | Iterable[str]) -> list[str]:
    return [str(each) for each in ([state] if isinstance(state, str) else state)]
