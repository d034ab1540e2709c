"""Refusals: a stable code, the cause, and what to do next."""

from enum import StrEnum

from ..base.errors import HandoffError, InvalidInput, TooLarge
from ..base.model import Reply
from ..base.text import visible
from . import Violation

_LONGEST_TEXT = 1_000
_MOST_VIOLATIONS = 20
_KINDS = {"h": ("handoff", "list"), "g": ("grant", "grants"), "a": ("action", "actions")}


class Code(StrEnum):
    MALFORMED = "malformed"
    TOO_LARGE = "too_large"
    RATE_LIMITED = "rate_limited"
    UNAVAILABLE = "unavailable"
    UNAUTHENTICATED = "unauthenticated"
    UNKNOWN_SIGNER = "unknown_signer"
    BAD_SIGNATURE = "bad_signature"
    BAD_ATTACHMENT = "bad_attachment"
    COMMAND_EXPIRED = "command_expired"
    VALID_TOO_LONG = "valid_too_long"
    KEY_REUSED = "key_reused"
    SKIPPED = "skipped"
    NOT_FOUND = "not_found"
    ALREADY_EXISTS = "already_exists"
    UNKNOWN_IDENTITY = "unknown_identity"
    NOT_ALLOWED = "not_allowed"
    WRONG_RECEIVER = "wrong_receiver"
    WRONG_STATE = "wrong_state"
    STALE_VERSION = "stale_version"
    STALE_DIGEST = "stale_digest"
    STALE_POLICY = "stale_policy"
    DEADLINE_PASSED = "deadline_passed"
    NO_GRANT = "no_grant"
    EXCEEDS_AUTHORITY = "exceeds_authority"
    EXCEEDS_BUDGET = "exceeds_budget"
    ALTERS_WORK = "alters_work"
    TRANSFERRED = "transferred"
    STALE_FACT = "stale_fact"
    STALE_CLAIM = "stale_claim"
    REVOKED = "revoked"
    NOT_LIVE = "not_live"
    ALREADY_VOTED = "already_voted"
    DENIED = "denied"
    OVER_RATE = "over_rate"
    VETOED = "vetoed"
    WEAK_KEY = "weak_key"
    UNATTESTED = "unattested"
    CHILDREN_OPEN = "children_open"
    ERASED = "erased"
    INTERNAL_ERROR = "internal_error"
    UNBOUND = "unbound"
    UNCONFIRMED = "unconfirmed"


GUARD_ONLY_CODES = (Code.UNBOUND, Code.UNCONFIRMED)  # the service never answers with these


class Refusal(Reply):
    code: str
    """One of `Code`. A newer service may send other codes."""
    detail: str
    next: str
    expected: str | None = None
    got: str | None = None
    violations: tuple[Violation, ...] = ()

    @property
    def reason(self) -> str:
        """The detail and each violation, on one line."""
        return visible("; ".join([self.detail, *(each.message for each in self.violations)]))

    def __str__(self) -> str:
        rows = [(str(each.facet), each.message) for each in self.violations]
        if self.expected and self.got:
            rows += [("expected", self.expected), ("got", self.got)]
        width = max((len(label) for label, _ in rows), default=0)
        lines = [
            f"Refused: {self.detail}" + "." * (not self.detail.endswith("?")),
            *(f"  {label:{width}}  {text}" for label, text in rows),
            f"Nothing changed. {self.next}",
        ]
        return "\n".join(map(visible, lines))


class Refused(HandoffError):
    """A command or an action was refused, and nothing changed."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal)
        self.refusal = refusal

    @property
    def code(self) -> str:
        return self.refusal.code


def refuse(
    code: Code,
    detail: str,
    next_step: str,
    *,
    expected: object = None,
    got: object = None,
    violations: tuple[Violation, ...] = (),
) -> Refused:
    """Build a refusal. It is stored and passed around, so text from the caller is truncated."""
    refusal = Refusal(
        code=code.value,
        detail=_cut(detail),
        next=next_step,
        expected=None if expected is None else _cut(str(expected)),
        got=None if got is None else _cut(str(got)),
        violations=tuple(map(_trimmed, violations[:_MOST_VIOLATIONS])),
    )
    return Refused(refusal)


def refuse_input(error: InvalidInput) -> Refused:
    if isinstance(error, TooLarge):
        return refuse(Code.TOO_LARGE, str(error), "Send less, or refer to large things by name.")
    return refuse(Code.MALFORMED, str(error), "Fix the request and send it again.")


def is_forgery(refusal: Refusal | None) -> bool:
    """Return whether the refusal means that the named signer did not sign the command."""
    return refusal is not None and refusal.code in (Code.UNKNOWN_SIGNER, Code.BAD_SIGNATURE)


def not_found(subject: str) -> Refused:
    """Refuse a read, in the same way whether the subject is missing or hidden from the reader."""
    kind, lister = _KINDS[subject[0]]
    detail = f"there is no {kind} {subject} that you can see"
    return refuse(Code.NOT_FOUND, detail, f"Check the id against `handoff {lister}`.")


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"


def _trimmed(violation: Violation) -> Violation:
    fits = violation.example and len(violation.example.text()) <= 2 * _LONGEST_TEXT
    example = violation.example if fits else None
    return violation.replace(message=_cut(violation.message), example=example)
