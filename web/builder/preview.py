"""What the builder's form would sign, and how that would be judged."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from ...client import Client
from ...client._transport.signer import now
from ...core.authoring.drafts import PacketDraft
from ...core.authority import AuthorityDraft, Facet, compare
from ...core.authority.refusals import Code, Refusal, Refused, refuse
from ...core.authority.side_by_side import Entry, Row, refused_below, side_by_side
from ...core.authority.templates import Template, TemplateUse, require_within_template
from ...core.base.encoding import canonical, digest
from ...core.base.errors import InvalidInput
from ...core.base.model import GROUP, group_in, valid_handoff_id, valid_label
from ...core.base.text import nearest
from ...core.base.times import span
from ...core.crypto.attachments import Attachment
from ...core.policy import Ruling, judge
from ...core.protocol.batch import Batch
from ...core.protocol.commands import Proposal
from ...core.protocol.packet import Packet
from ...core.rules.handoffs import require_part, require_state
from ...core.rules.loading import holding_of
from ...core.terms.budgets import amounts_of, difference, require_room
from ...core.terms.chains import Holding
from ...core.views.changes import Change
from ...core.views.replies import Status
from ...ledger import read
from ...ledger.lookups import Stored
from ...ledger.read import Paging, Reader
from ..drafting import drafted
from ..forms import Form, Mistake
from ..pages.changes import changes_for
from ..pages.handoffs import authority_of
from ..pages.transitions import require_as_shown
from ..request_context import Visit
from . import form as fields
from .authority import require_editable

NOBODY_YET = "the-receiver"

_OFFERED = Paging(200, None)


@dataclass(frozen=True)
class Choices:
    parents: dict[str, Holding]
    """The grants that the person holds or answers for. For a revision, its parent alone."""
    templates: dict[str, Template]
    """By name and version, so that a newer one never takes the place of the one previewed."""
    names: list[str]
    revised: Status | None


@dataclass(frozen=True)
class Plan:
    batch: Batch
    parent: Holding
    revised: Status | None

    @property
    def proposal(self) -> Proposal:
        assert isinstance(self.batch.first, Proposal)
        return self.batch.first

    @property
    def packet(self) -> Packet:
        return self.proposal.packet

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        return self.batch.submissions[0].attachments or ()

    @property
    def from_signing(self) -> dict[str, str]:
        """The times that count from the signature, in words. The parent's end cuts one short."""
        durations = self.proposal.durations.plain() if self.proposal.durations else {}
        times = {"expires": self.packet.authority.expires, "deadline": self.packet.due}
        return {
            name: f"{span(seconds)} after you sign"
            for name, seconds in durations.items()
            if times[name] < self.parent.authority.expires
        }


def choices_for(db: Connection, reader: Reader, form: Form) -> Choices:
    name, revised = reader.identity.name, None
    if form["revise"]:
        revised = read.handoffs.status(db, reader, valid_handoff_id(form["revise"]))
        parents = [holding_of(Stored(db, reader.tenant), revised.packet.parent.id)]
    else:
        grants = read.registry.list_grants(db, reader, _OFFERED, now(), theirs=True).items
        parents = [it.holding for it in sorted(grants, key=lambda it: it.terms.holder == name)]
    every = {
        f"{it.name}, version {it.version}": it
        for it in reversed(read.registry.list_templates(db, reader, _OFFERED).items)
    }
    offered = {*{it.name: key for key, it in every.items()}.values(), form["template"]}
    return Choices(
        parents={each.id: each for each in parents if each and each.authority.depth},
        templates={key: it for key, it in sorted(every.items()) if key in offered},
        names=read.registry.names(db, reader),
        revised=revised,
    )


async def plan_of(visit: Visit, form: Form) -> Plan:
    """The preview and the signature both come from here, so they are of the same packet."""
    choices = await visit.read(choices_for, form)
    if (parent := choices.parents.get(form["parent"])) is None:
        raise Mistake("parent", "Choose a sender whose grant is still live.")

    async def create(client: Client) -> None:
        terms = _draft(form, choices).but(sender=parent.holder, parent=parent.id).fields()
        await client.delegate(to=terms.pop("receiver"), key=valid_label(form["key"]), **terms)

    async def revise(client: Client) -> None:
        handoff = await client.get(form["revise"])
        require_as_shown(handoff.status, form)
        require_part(handoff.status, "revise", visit.me)
        require_state(handoff.status, "revise", now())
        before, context = handoff.packet, await handoff.context()
        touched = fields.touched(form, fields.fields_of(before, context))
        if "authority" in touched and not form["template"]:
            require_editable(before.authority)
        kept = {} if "authority" in touched else {"authority": before.authority.plain()}
        draft = _draft(Form(form | {"context": ""}), choices, **kept)
        changes = {name: getattr(draft, name) for name in touched}
        for name in touched & {"criteria", "constraints"}:
            changes[name] = fields.edited_list(changes[name], getattr(before, name))
        if "context" in touched:
            changes["context"] = fields.edited_context(form, context)
        use, rules = before.template, changes.get("authority")
        if use and rules and await _is_within(client, use, rules, parent):
            del changes["template"]
        await handoff.revise(to=changes.pop("receiver", None), **changes)

    try:
        plan = Plan(
            await drafted(visit, revise if form["revise"] else create), parent, choices.revised
        )
    except InvalidInput as error:
        raise fields.field_named_in(error) from None
    if plan.packet.due <= now():
        raise Mistake("deadline" if plan.packet.deadline else "expires", "That lies in the past.")
    return plan


def judged(db: Connection, reader: Reader, plan: Plan) -> dict[str, Any]:
    stored, packet, held = Stored(db, reader.tenant), plan.packet, plan.parent.authority
    root = authority_of(db, reader, stored.chain(plan.parent.id)[0].id)
    receiver = stored.members([packet.receiver]).get(packet.receiver)
    objection = _objection_to(db, reader, plan)
    short = {each.facet for each in objection.violations} if objection else set()
    sides = [_as_previewed(it, plan) for it in side_by_side(root, held, packet.authority)]
    ruling = judge(read.registry.policy(db, reader), packet.matter(receiver))
    return {
        "previewed": _preview_digest(plan, ruling),
        "objection": objection,
        "ruling": ruling,
        "sides": [it._replace(standing="exceeded") if it.facet in short else it for it in sides],
        "examples": refused_below(held, packet.authority, now()),
        "changes": _changes(db, reader, plan),
    }


def _changes(db: Connection, reader: Reader, plan: Plan) -> list[Change]:
    if not plan.revised:
        return []
    packets, words = (plan.revised.packet, plan.packet), plan.from_signing
    times = {"authority.expires": words.get("expires"), "deadline": words.get("deadline")}
    return [
        it.but(added=(times[it.key],)) if times.get(it.key) else it
        for it in changes_for(db, reader, plan.revised.id, packets, plan.attachments)
    ]


def _as_previewed(row: Row, plan: Plan) -> Row:
    words = plan.from_signing.get("expires") if row.facet is Facet.EXPIRES else None
    return row._replace(sides=(*row.sides[:-1], [Entry(words)])) if words else row


def _preview_digest(plan: Plan, ruling: Ruling) -> str:
    """Of all that a preview shows. The form sends it back, and any other plan is refused.

    It leaves out what differs at each drafting: the context's salt, and the times that were worked
    out from durations, for which the durations stand.
    """
    durations = plan.proposal.durations.plain() if plan.proposal.durations else {}
    packet = plan.packet.plain()
    packet["context"] = [it.content_digest for it in plan.attachments]
    for name in durations:
        del (packet["authority"] if name == "expires" else packet)[name]
    shown = [plan.proposal.subject, packet, durations, plan.parent.authority.plain()]
    return digest(canonical([*shown, ruling.plain()]))


def _objection_to(db: Connection, reader: Reader, plan: Plan) -> Refusal | None:
    """So that nobody is asked to sign what would be refused."""
    packet, parent = plan.packet, plan.parent
    if violations := compare(parent.authority, packet.authority, packet.sender, packet.receiver):
        detail = f"the handoff asks for more than {packet.sender} holds"
        return refuse(Code.EXCEEDS_AUTHORITY, detail, "Narrow it.", violations=violations).refusal
    held = amounts_of(plan.revised.packet.authority.budget) if plan.revised else {}
    more = difference(amounts_of(packet.authority.budget), held)
    try:
        require_room(parent, Stored(db, reader.tenant).balances(parent.id), more)
    except Refused as no:
        return no.refusal
    return None


def _draft(form: Form, choices: Choices, **kept: object) -> PacketDraft:
    """What is still blank has a stand-in, so that the authority can be judged before the rest."""
    template = choices.templates.get(form["template"])
    if form["template"] and template is None:
        raise Mistake("template", "There is no such template.")
    blanks = {"goal": "The goal", "receiver": NOBODY_YET}
    stand_ins = {name: text for name, text in blanks.items() if not form[name]}
    draft = fields.draft_in(form, template, **stand_ins, **kept)
    for part in ("receiver", "verifier"):
        if form.optional(part) and (name := getattr(draft, part)) not in choices.names:
            what = "group" if group_in(name) else "identity"
            guess = GROUP + name if GROUP + name in choices.names else nearest(name, choices.names)
            raise Mistake(part, f"There is no {what} {name}." + f" Is it {guess}?" * bool(guess))
    return draft


async def _is_within(
    client: Client, use: TemplateUse, rules: AuthorityDraft, parent: Holding
) -> bool:
    template = next(
        (it for it in await client.templates(use.name) if it.digest == use.digest), None
    )
    try:
        require_within_template(use, template, rules.at(now(), parent.authority), "", now())
    except Refused:
        return False
    return True
