"""Generate the OpenAPI document's examples with the real rules.

Write them to api/examples.json with `python -m tests.api.openapi_examples`.
"""

import json
from datetime import UTC, datetime, timedelta
from functools import reduce
from pathlib import Path
from typing import Any

from handoff_workbench.api.responses import problem
from handoff_workbench.core.authoring.drafts import PacketDraft
from handoff_workbench.core.authority import Action, AuthorityDraft
from handoff_workbench.core.authority.refusals import Code, Refusal, refuse
from handoff_workbench.core.authority.templates import Template, TemplateDraft
from handoff_workbench.core.base.encoding import to_base64
from handoff_workbench.core.base.ids import handoff_id
from handoff_workbench.core.base.model import Frozen
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.core.crypto.envelope import PayloadType, sign
from handoff_workbench.core.crypto.keys import ED25519, PrivateKey
from handoff_workbench.core.evidence.bundle import (
    BUNDLE_FORMAT,
    Contents,
    Entry,
    PartialBundle,
    seal_bundle,
)
from handoff_workbench.core.evidence.checkpoint import Checkpoint, leaf_of
from handoff_workbench.core.evidence.replay import Replay
from handoff_workbench.core.identity.members import Kind, Member, Role
from handoff_workbench.core.identity.service_keys import ServiceSigner
from handoff_workbench.core.identity.trust import Trust
from handoff_workbench.core.policy import Policy, PolicyDraft
from handoff_workbench.core.protocol.batch import Batch, Submission
from handoff_workbench.core.protocol.commands import Signed, parse_command
from handoff_workbench.core.protocol.outcomes import Outcome, Verdict
from handoff_workbench.core.protocol.tokens import issue_token
from handoff_workbench.core.protocol.watching import Watchlist
from handoff_workbench.core.rules.decide import Decision, decide
from handoff_workbench.core.rules.decision_context import load_context
from handoff_workbench.core.state.action import evolve_action
from handoff_workbench.core.state.grant import evolve_grant
from handoff_workbench.core.state.handoff import evolve
from handoff_workbench.core.terms.action_terms import ActionTerms
from handoff_workbench.core.terms.budgets import Balance
from handoff_workbench.core.terms.call_identity import Call
from handoff_workbench.core.views import replies
from handoff_workbench.core.views.agents import AgentStatus, HeldAuthority
from handoff_workbench.core.views.keys import IdentityKeys
from handoff_workbench.core.views.previews import Preview, diff_of
from handoff_workbench.core.views.replies import DeliveryStatus, Salts
from handoff_workbench.core.views.report import CountedRefusal, PeriodReport, Waits
from handoff_workbench.core.views.report_csv import report_csv
from handoff_workbench.core.views.review import ToReview
from handoff_workbench.core.views.search import Match
from handoff_workbench.core.views.stuck import Stuck, Waiting, WaitTotal
from handoff_workbench.core.views.waits import wait_of
from handoff_workbench.core.views.work import work_record

FILE = Path(__file__).parents[2] / "api" / "examples.json"

_NOW = datetime(2027, 3, 4, 9, tzinfo=UTC)
_RULE = {"capabilities": "repo.read", "resources": "repo://acme/shop/**"}
_COUNTED = {
    "action": None,
    "at": _NOW,
    "agent": "reviewer",
    "principal": "ana",
    "verb": "call",
    "code": "exceeds_authority",
    "capability": "repo.write",
    "reason": "this handoff does not permit that call of repo.write",
    "count": 1,
}
_INVITATION = {
    "name": "omar",
    "by": "ana",
    "valid_until": _NOW,
    "newcomer": None,
    "replacing": True,
}
_DESTINATION = {
    "destination": {"name": "finance", "kind": "slack", "audience": "group:finance"},
    "where": "hooks.example.com",
    "last": {"at": _NOW},
}
_KEY = {
    "identity": "ana",
    "kind": "passkey",
    "state": "live",
    "device": "Firefox on macOS",
    "added_at": _NOW,
    "last_used": _NOW,
}
_REFUSALS = {
    "400": (Code.MALFORMED, "commands: is required", "Fix the request and send it again."),
    "401": (Code.UNAUTHENTICATED, "the token has expired", "Get a token with `handoff token`."),
    "403": (Code.WRONG_RECEIVER, "eve cannot claim this handoff", "Leave it to its receiver."),
    "404": (Code.NOT_FOUND, "there is no such handoff that you can see", "Check the id."),
    "409": (Code.STALE_VERSION, "the command names an old version", "Read the handoff again."),
    "410": (Code.ERASED, "an admin has erased the attachments", "Only their digests are left."),
    "413": (Code.TOO_LARGE, "the request: larger than the limit of 2 MiB", "Send less."),
    "422": (Code.UNKNOWN_IDENTITY, "there is no identity bob", "Name one that is enrolled."),
    "429": (Code.RATE_LIMITED, "more requests than the limit", "Wait 3 s."),
    "503": (Code.UNAVAILABLE, "the service cannot reach Temporal", "Send the same request again."),
}


def generate() -> str:
    """Return the file's text. An example's key is its status, its schema, or its stream's path."""
    models = _examples() | {status: problem(_refusal(status)) for status in _REFUSALS}
    streams = {
        "csv": report_csv(_report()),
        "/v1/events": f"id: 7\ndata: {models['Streamed'].text()}\n\n",
        "/v1/links/{link}/events": f"data: {models['ChainStatus'].text()}\n\n",
        "/v1/watch": f"data: {models['Updates'].text()}\n\n",
    }
    examples = {name: model.plain() for name, model in models.items()} | streams
    return json.dumps(dict(sorted(examples.items())), indent=2) + "\n"


def _refusal(status: str) -> Refusal:
    return refuse(*_REFUSALS[status]).refusal


def _report() -> PeriodReport:
    spend = {"spent": "5.25 USD", "actions": "5 USD", "models": "0.25 USD", "unsettled": "0 USD"}
    figures = {
        "outcomes": {"verified": 1},
        "actions": 1,
        "tokens": 20_000,
        "spend": [spend | {"currency": "USD"}],
        "handoff_waits": Waits.from_counts({"approved": 1}, {95: 1}),
        "action_waits": Waits.from_counts({}, {}),
        "refusals": {"exceeds_authority": 1},
    }
    asked = {"since": _NOW - timedelta(days=7), "until": _NOW, "by": "agent", "complete": True}
    asked["refusals_since"] = asked["since"]
    groups = [figures | {"name": "reviewer"}]
    return PeriodReport.of(asked | {"total": figures, "groups": groups, "refusals": [_COUNTED]})


def _examples() -> dict[str, Frozen]:
    key, until = PrivateKey.generate(), _NOW + timedelta(minutes=10)
    ana = Member(name="ana", kind=Kind.PERSON, roles=(Role.ADMIN,), keys=(key.public,))
    signed = Signed(tenant="acme", signer="ana", signer_key=key.public.id, valid_until=until)
    policy = Policy.of({"version": 2, "actions": {"name": "pace", "rate": "10 in 60s"}})
    log_key, known = PrivateKey.generate(ED25519), {"policy": policy}
    records = Replay(Trust.from_keys("acme", ServiceSigner(key, log_key).public, key.public))
    records.identities = {"ana": ana, "reviewer": Member(name="reviewer", kind=Kind.AGENT, keys=())}

    def decided(verb: str, *attachments: Attachment, **fields: Any) -> Decision:
        command = parse_command(dict(signed) | {"verb": verb, "key": f"{verb}-1"} | fields)
        submission = Submission.of(sign(PayloadType.COMMAND, command, key), attachments)
        ctx = load_context(records, _NOW, Batch((submission,)), None)
        vars(ctx).update(known)  # instead of loading them
        return decide(None, ctx.batch, ctx, _NOW)[0]

    authority = AuthorityDraft.of(
        {"allow": _RULE, "budget": {"calls": 40}, "expires": "7d", "depth": 1}
    )
    (granted,) = decided("grant", terms={"holder": "ana", "authority": authority.at(_NOW)}).events
    grant = evolve_grant(None, granted)
    known |= {"chain": (grant.delegation,), "parent": grant.delegation}

    narrowed = {"allow": _RULE, "budget": {"calls": 10}, "expires": "2h"}
    draft = {
        "receiver": "reviewer",
        "goal": "Review the lockfile",
        "context": {"pull_request": 431},
    }
    terms = PacketDraft.of(draft | {"authority": narrowed}).at(
        _NOW, grant.delegation, work="pr-431"
    )
    name = handoff_id("acme", "ana", "create-1")
    create = decided(
        "create", *terms.attachments, handoff=name, packet=terms.packet, durations=terms.durations
    )
    (event,), submission = create.events, create.submission
    status = replies.Status.from_handoff(evolve(None, event), cursor=7)

    read = Action(capability="repo.read", resources=("repo://acme/shop/poetry.lock",))
    asked, arguments = ActionTerms.from_call(Call(read, {}), grant.terms.authority, "salt")
    first, *rest = decided("reserve", arguments, link=grant.id, terms=asked).events
    action = reduce(evolve_action, rest, evolve_action(None, first))

    budget = {"calls": Balance(total=40, unsettled=1, delegated=10)}
    branch = replies.Branch.of(grant.delegation.fields() | {"budget": budget, "goal": None})
    streamed = replies.Streamed(cursor=7, hash=event.hash, event=event)
    logged = replies.LoggedRefusal(
        number=1,
        at=_NOW,
        signer="ana",
        authentic=True,
        outcome=Outcome.for_submission(submission, Verdict.REFUSED, refusal=_refusal("409")),
        version=status.version,
        state_hash=status.state_hash,
    )
    listed = (
        *(status, streamed, logged, ana, action),
        Match(handoff=status),
        CountedRefusal.of(_COUNTED | {"link": name}),
        replies.GrantStatus(**grant.fields(), budget=budget),
        replies.CallReport.of({"guard": "ana", "at": _NOW, "calls": [read.plain() | {"at": _NOW}]}),
        Template.of({"name": "review", "version": 1, "authority": narrowed}),
        IdentityKeys.of({"name": "ana", "keys": [_KEY | {"id": key.public.id}]}),
    )
    entries = (Entry(command=submission.envelope, events=(event,)),)
    checkpoint = Checkpoint("handoff-workbench/acme/0123456789abcdef", 1, leaf_of(event.hash))
    contents = Contents(format=BUNDLE_FORMAT, subjects=(name,), entries=entries)
    bundle = seal_bundle(contents, "acme", key, _NOW)
    partial = PartialBundle(**bundle.fields())
    attachments = replies.Attachments(context=terms.attachments[0], output=None, evidence=())
    single = (
        *(status, streamed, action, policy, *terms.attachments, Batch((submission,)).request),
        sign(PayloadType.TOKEN_REQUEST, signed, key),
        *(bundle, partial, attachments),
        replies.HandoffRecord(bundle=partial, attachments=attachments),
        replies.Messages(bundle=partial, messages=(Attachment.salted("A window seat, please"),)),
        replies.Balances(budget=budget),
        replies.Consistency(proof=(to_base64(leaf_of(granted.hash)),)),
        replies.LogEntries(entries=entries, next=None),
        replies.LogHead(checkpoint=checkpoint.signed_by(ServiceSigner(key, log_key))),
        replies.Token(token=issue_token(signed, log_key), valid_until=until),
        replies.Outcomes(outcomes=(create.outcome,)),
        replies.ActionAttachments(arguments=arguments, result=None),
        Salts(link="3q2-7wEAAAB0aGUgbGluaw", signer="3q2-7wEAAAB0aGUgc2lnbmVy"),
        DeliveryStatus(delivered=False),
        replies.Tree(above=(branch,), below=(), more=False),
        replies.ChainStatus(
            as_of=_NOW, halt=None, state="live", due=branch.due, policy=policy.digest
        ),
        work_record([event], {name}, [], more=False),
        Watchlist.of({"items": [{"handoff": event.subject, "after": 7}, {"offers_after": 7}]}),
        replies.Updates.of({"as_of": _NOW, "items": [{"index": 0, "done": True}]}),
        PolicyDraft.of({"veto": "actions"}),
        TemplateDraft.of({"name": "review", "authority": narrowed}),
        Preview(replaces=1, version=2, diff=diff_of([], ["veto:", "  - actions"]), unaffected=3),
        _stuck(status),
        AgentStatus(
            identity=Member(name="triage", kind=Kind.AGENT, keys=(key.public,)),
            may=(HeldAuthority.of(grant.delegation.fields() | {"goal": None, "budget": budget}),),
            more=False,
            spent=("12.50 USD",),
            unsettled=(),
            ended_grants=(),
            handoffs=(status,),
            actions=(action,),
            is_complete=True,
        ),
        _report(),
        ToReview(handoffs=(status,), actions=(), deny_only={}, left_out={}, more=False),
        replies.Health(status="ok"),
        replies.OpenInvitations.of({"items": [_INVITATION]}),
        replies.Invitee(name="reviewer", kind=Kind.AGENT),
        records.trust,
        replies.Destinations.of({"items": [_DESTINATION]}),
        replies.Invitation(page="https://handoffs.example.com/sign-in", valid_until=until),
    )
    pages: dict[str, Frozen] = {
        f"Page_{type(each).__name__}_": replies.Page[Any](
            items=(each.plain(),), next=None, cursor=7
        )
        for each in listed
    }
    pending = replies.Outcomes(outcomes=(Outcome.for_submission(submission, Verdict.PENDING),))
    return pages | {type(each).__name__: each for each in single} | {"202": pending}


def _stuck(status: replies.Status) -> Stuck:
    waiting = Waiting.from_handoff(wait_of(status.handoff), status, None, None)
    total = WaitTotal(who=waiting.who, count=1, since=waiting.since, held=())
    return Stuck(
        items=(waiting,), next=None, totals=(total,), held=(), is_truncated=False, is_complete=True
    )


if __name__ == "__main__":
    FILE.write_text(generate(), encoding="utf-8")
