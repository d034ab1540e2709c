"""Examples for the OpenAPI document, made by running the real rules, so that they stay true."""

from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from ..core.authority import AuthorityDraft
from ..core.batch import Batch, Submission
from ..core.bundle import Entry, sealed
from ..core.commands import Create, Signed
from ..core.decide import decide
from ..core.envelope import PayloadType, sign
from ..core.handoff import evolve
from ..core.ids import grant_id, handoff_id
from ..core.keys import PrivateKey
from ..core.model import Frozen, digest_of
from ..core.outcomes import Outcome, Verdict
from ..core.packet import PacketDraft
from ..core.refusals import Code, Refusal, refuse
from ..core.registry import Grant, GrantTerms, Identity, Kind, default_policy
from ..core.replies import (
    Attachments,
    Health,
    LoggedRefusal,
    Outcomes,
    Page,
    Status,
    Streamed,
    Token,
)
from ..core.standing import Standing
from ..core.tokens import issue_token
from .responses import problem

_NOW = datetime(2027, 3, 4, 9, tzinfo=UTC)
_RULE = {"capabilities": "repo.read", "resources": "repo://acme/shop/**"}
_REFUSALS = {
    "400": (Code.MALFORMED, "commands: is required", "Mend the request and send it again."),
    "401": (Code.UNAUTHENTICATED, "the token has expired", "Get a token with `handoff token`."),
    "403": (Code.WRONG_RECEIVER, "eve cannot claim this handoff", "Leave it to its receiver."),
    "404": (Code.NOT_FOUND, "there is no such handoff that you can see", "Check the id."),
    "409": (Code.STALE_VERSION, "the command names an old version", "Read the handoff again."),
    "413": (Code.TOO_LARGE, "the request: larger than the limit of 2 MiB", "Send less."),
    "422": (Code.UNKNOWN_IDENTITY, "there is no identity bob", "Name one that is enrolled."),
    "429": (Code.RATE_LIMITED, "more requests than the limit", "Wait 3 s."),
    "503": (Code.UNAVAILABLE, "the service cannot reach Temporal", "Send the same request again."),
}


def example_of(schema: str, status: str) -> Any:
    if schema == "Problem":
        return problem(_refusal(status)).plain()
    if schema == "event-stream":
        return f"id: 7\ndata: {_examples()['Streamed'].text()}\n\n"
    return _examples()["Pending" if status == "202" else schema].plain()


def _refusal(status: str) -> Refusal:
    return refuse(*_REFUSALS[status]).refusal


@cache
def _examples() -> dict[str, Frozen]:
    key = PrivateKey.generate()
    triage = Identity(name="triage", kind=Kind.AGENT, keys=(key.public,))
    held = AuthorityDraft.of({"allow": _RULE, "expires": "7d", "depth": 1}).at(_NOW)
    given = GrantTerms(holder="triage", authority=held)
    grant = Grant(
        id=grant_id("acme", "ana", "triage"),
        digest=digest_of(given),
        issuer="ana",
        principal="ana",
        terms=given,
    )
    draft = {
        "receiver": "reviewer",
        "goal": "Review the lockfile for known vulnerabilities",
        "authority": {"allow": _RULE, "expires": "2h"},
        "context": {"pull_request": 431},
    }
    terms = PacketDraft.of(draft).at(_NOW, grant, work="pr-431")
    until = _NOW + timedelta(minutes=10)
    signed = Signed(tenant="acme", signer="triage", signer_key=key.public.id, valid_until=until)
    create = Create(
        **dict(signed),
        verb="create",
        key="review-pr-431",
        handoff=handoff_id("acme", "triage", "review-pr-431"),
        packet=terms.packet,
        durations=terms.durations,
    )
    submission = Submission.of(sign(PayloadType.COMMAND, create, key), terms.attachments)
    batch = Batch((submission,))
    members = {"reviewer": Kind.AGENT}
    standing = Standing(
        as_of=_NOW, signer=triage, policy=default_policy(), parent=grant, members=members
    )
    (decision,) = decide(None, batch, standing, _NOW)
    (event,) = decision.events
    status = Status.showing(evolve(None, event), cursor=7)
    streamed = Streamed(cursor=7, hash=event.hash, event=event)
    logged = LoggedRefusal(
        number=1,
        at=_NOW,
        signer="triage",
        authentic=True,
        outcome=Outcome.for_(submission, Verdict.REFUSED, refusal=_refusal("409")),
        version=status.version,
        state_hash=status.state_hash,
    )
    entries = (Entry(command=submission.envelope, events=(event,)),)
    return {
        "Envelope": sign(PayloadType.TOKEN_REQUEST, signed, key),
        "Token": Token(token=issue_token(signed, key), valid_until=until),
        "Request": batch.request,
        "Outcomes": Outcomes(outcomes=(decision.outcome,)),
        "Pending": Outcomes(outcomes=(Outcome.for_(submission, Verdict.PENDING),)),
        "Status": status,
        "Streamed": streamed,
        "Attachments": Attachments(context=terms.attachments[0], output=None, evidence=()),
        "Bundle": sealed(status.id, entries, None, key, _NOW),
        "Health": Health(status="ok"),
    } | {
        f"Page_{type(item).__name__}_": Page[Any](items=(item.plain(),), next=None, cursor=7)
        for item in (status, streamed, logged, grant, triage)
    }
