"""What an outside policy engine is asked, and what its answer means."""

from typing import Any

from ..authority.refusals import Refused
from ..base.money import Money
from ..base.text import quoted
from ..protocol.authentication import authenticate, require_attachments
from ..protocol.batch import Batch, Submission
from ..protocol.commands import Proposal, Redeem, Reserve
from .decision_context import Finding, Standing


def no(reason: str) -> Finding:
    return Finding(allowed=False, reason=reason)


NO_ENGINE = no("the policy asks for one, and the service has no HANDOFF_OPA_URL")


def questions(batch: Batch, standing: Standing) -> dict[str, dict[str, Any]]:
    """By idempotency key. A stranger's command, or one that was answered, asks nothing."""
    draws = any(isinstance(each, Proposal | Reserve | Redeem) for each in batch.commands)
    if not (draws and standing.policy and standing.policy.veto and standing.parent):
        return {}
    asked = {}
    for submission in batch.submissions:
        command, question = submission.command, _question(submission, standing)
        if (
            question
            and f"{question['kind']}s" in standing.policy.veto
            and is_new(submission, standing)
        ):
            asked[command.key] = question | {"tenant": command.tenant, "signer": command.signer}
    return asked


def finding_in(answer: Any) -> Finding:
    """The rule's value is `true`, or an object whose `allow` is."""
    if not isinstance(answer, dict) or "result" not in answer:
        return no("its rule is undefined for this input")
    result = answer["result"] if isinstance(answer["result"], dict) else {"allow": answer["result"]}
    if result.get("allow") is True:
        return Finding(allowed=True)
    reason = result.get("reason")
    return no(quoted(reason, 300) if isinstance(reason, str) else "its answer is not true")


def _question(submission: Submission, standing: Standing) -> dict[str, Any] | None:
    command, link = submission.command, standing.parent
    assert link, "`questions` asks only under a link"
    around = {"principal": link.principal, "chain": [each.holder for each in standing.chain]}
    if isinstance(command, Proposal):
        packet = command.packet
        parties = {
            "sender": packet.sender,
            "receiver": packet.receiver,
            "members": list(standing.group_of(packet)),
        }
        amount = _amount(packet.authority.money)
        return {"kind": "handoff", **parties, **around, "amount": amount, "packet": packet.plain()}
    if isinstance(command, Reserve):
        terms = command.terms
    elif isinstance(command, Redeem) and command.action in standing.actions:
        terms = standing.actions[command.action].terms
    else:
        return None
    parties = {"sender": link.giver, "receiver": link.holder, "members": []}
    action = terms.action.model_dump(mode="json", exclude={"amount"}) | {"tool": terms.tool or ""}
    return {
        "kind": "action",
        **parties,
        **around,
        "amount": _amount(terms.amount),
        "action": action,
    }


def _amount(money: Money | None) -> dict[str, Any]:
    """Never null, which Rego holds to be less than any number."""
    return {
        "minor_units": money.minor_units if money else 0,
        "currency": money.currency if money else "",
    }


def is_new(submission: Submission, standing: Standing) -> bool:
    if submission.digest in standing.answered or submission.command.key in standing.used_keys:
        return False
    try:
        authenticate(submission.envelope, submission.command, standing.signer)
        require_attachments(submission)
    except Refused:
        return False
    return True
