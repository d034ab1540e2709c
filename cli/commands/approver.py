"""The approver's commands."""

import sys
from asyncio import CancelledError
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from ...client import Action, Client, Handoff, Review
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.errors import HandoffError, InvalidInput, NotVerified
from ...core.base.ids import is_action
from ...core.base.model import digest_of
from ...core.state.action import ActionRecord
from ...core.views.replies import Status
from ..options import As, IdempotencyKey, Json, Reason, SignOnly
from ..render.approval import QUESTION, console_for, present_action, present_handoff
from ..render.output import confirm
from ..render.review import Terms, present_review, show_decided, terms_of, titles
from ..runner import command_with_reason, run_as, show_progress

Ids = Annotated[
    list[str] | None, Argument(metavar="[ID]...", help="The ids of up to 50 handoffs and actions.")
]
AllOfWork = Annotated[
    str | None, Option(metavar="ID", help="All that waits for you under this work id.")
]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation. It needs ids.")]


def approve(
    subjects: Ids = None,
    work: AllOfWork = None,
    yes: Yes = False,
    digest: Annotated[
        list[str] | None,
        Option(metavar="DIGEST", help="Approve only what has this digest. Repeatable."),
    ] = None,
    name: As = None,
    key: IdempotencyKey = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """What is shown has passed the bundle check. What changes meanwhile is not approved.

    For several, the terms that they share are shown once. One that has changed or is refused drops
    out by name, the rest apply, and the exit status is 1.

    A long context is truncated. To see all of it, run `handoff show ID --attachments`.
    """
    console = console_for(sys.stderr if as_json or sign_only else sys.stdout)
    only = _only_one(subjects, work, key, sign_only)

    async def approve_one(client: Client) -> Status | ActionRecord:
        assert only
        item = await _get(client, only)
        verified = await item.check() if isinstance(item, Handoff) else None
        _require_digest(digest, item)
        if not yes:  # do not prompt for an approval that would be refused
            review = await client.review([only])
            if refusal := (review.left_out | review.deny_only).get(only):
                raise Refused(refusal)
        if isinstance(item, Action):
            await present_action(console, item)
        elif verified:
            await present_handoff(console, item, verified)
        _confirm(yes, QUESTION, "approved")
        await item.approve(key=key)
        return item.status

    async def approve_several(client: Client) -> None:
        review = await _review(client, subjects, work)
        terms: dict[str, Terms] = {}
        unfit: dict[str, HandoffError] = {}
        for item in (it for it in review.items if it.id not in review.deny_only):
            try:
                _require_digest(digest, item)
                terms[item.id] = await terms_of(item)
            except (Refused, NotVerified) as error:
                unfit[item.id] = error
                review.remove(item.id)
        if terms:
            present_review(console, review, terms, unfit)
            digests = (f"--digest {_digest(it)}" for it in review.items if it.id in terms)
            by_ids = " ".join([*terms, *dict.fromkeys(digests)]) if work else None
            _confirm(yes, f"Approve exactly these {len(terms)}?", "approved", by_ids)
        with suppress(CancelledError):  # after Ctrl-C, still say which applied
            await review.approve()
        show_decided(review, unfit, "Approved", as_json)

    if only:
        show_progress(run_as(name, approve_one, sign_only), as_json)
    else:
        run_as(name, approve_several)


def deny(
    reason: Reason,
    subjects: Ids = None,
    work: AllOfWork = None,
    yes: Yes = False,
    name: As = None,
    key: IdempotencyKey = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """With --work, it lists what would be denied and asks first."""
    only = _only_one(subjects, work, key, sign_only)

    async def deny_one(client: Client) -> Status | ActionRecord:
        assert only
        item = await _get(client, only)
        await item.deny(reason, key=key)
        return item.status

    async def deny_several(client: Client) -> None:
        review = await _review(client, subjects, work)
        if work and review.items:
            print(*titles(review.items), sep="\n", file=sys.stderr if as_json else sys.stdout)
            by_ids = " ".join(it.id for it in review.items)
            _confirm(yes, f"Deny these {len(review.items)}?", "denied", by_ids)
        with suppress(CancelledError):
            await review.deny(reason)
        show_decided(review, {}, "Denied", as_json)

    if only:
        show_progress(run_as(name, deny_one, sign_only), as_json)
    else:
        run_as(name, deny_several)


request_changes = command_with_reason(Handoff.request_changes)


def _only_one(
    subjects: list[str] | None, work: str | None, key: str | None, sign_only: bool
) -> str | None:
    """Return the id, if exactly one is named."""
    if bool(subjects) == bool(work):
        raise InvalidInput("Give one or more ids, or else --work with a work id.")
    if subjects and len(subjects) == 1:
        return subjects[0]
    if key or sign_only:
        raise InvalidInput("--key and --sign-only are for one command, so they take only one id.")
    return None


async def _get(client: Client, subject: str) -> Handoff | Action:
    return await (client.action(subject) if is_action(subject) else client.get(subject))


async def _review(client: Client, subjects: list[str] | None, work: str | None) -> Review:
    review = await client.review(subjects or (), work=work)
    if work and not (review.items or review.left_out):
        detail = "nothing in that work waits for your decision"
        raise refuse(Code.NOT_FOUND, detail, "`handoff stuck` shows what waits for whom.")
    return review


def _digest(item: Handoff | Action) -> str:
    return digest_of(item.packet if isinstance(item, Handoff) else item.status.terms)


def _require_digest(named: list[str] | None, item: Handoff | Action) -> None:
    digest = _digest(item)
    if named and digest not in named:
        why = "it is not the one named by --digest"
        advice = f"Look at it again with `handoff show {item.id}`."
        raise refuse(Code.STALE_DIGEST, why, advice, expected=digest, got=", ".join(named))


def _confirm(yes: bool, question: str, done: str, by_ids: str | None = None) -> None:
    """Ask. `by_ids` is given for a work id, and holds the arguments that name what was shown."""
    instead = f", and these in place of --work: {by_ids}" if by_ids else "."
    if yes and by_ids:
        raise InvalidInput(
            f"Not {done}: --work would also cover whatever has arrived since you last looked."
            f" Leave out --yes to be asked. Or pass --yes{instead}"
        )
    if not yes:
        confirm(question, f"Not {done}. Nothing changed.", f"--yes{instead}")
