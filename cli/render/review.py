"""Show several handoffs and actions to the person who decides on them, and then the outcome."""

from collections.abc import Iterable, Mapping

from rich.console import Console
from typer import Exit

from ...client import Action, Handoff, Refused, Review, Unreachable
from ...core.authority.refusals import Code
from ...core.base.errors import HandoffError, NotVerified
from ...core.base.model import digest_of
from ...core.base.text import quoted, visible
from ...core.policy import describe_needs
from ...core.views.review import split_shared
from .approval import handoff_rows
from .descriptions import action_rows, authority_rows
from .errors import REFUSED, UNREACHABLE
from .output import columns, labelled, one_line, show

Terms = dict[str, list[str]]
"""The lines of each term, by its label."""

_CHANGED = (Code.STALE_DIGEST, Code.STALE_VERSION, Code.STALE_POLICY)


async def terms_of(item: Handoff | Action) -> Terms:
    """Return all that `handoff approve` shows of the item alone, after the same checks."""
    if isinstance(item, Handoff):
        rows = await handoff_rows(item, await item.check(), by_item=True)
        rows += authority_rows(item.packet.authority)
    else:
        arguments = (await item.arguments()).items()
        rows = action_rows(item.status, {})
        rows += [(f"argument {one_line(name)}", one_line(value)) for name, value in arguments]
        rows.append(("digest", digest_of(item.status.terms)))
    terms: Terms = {}
    last = ""
    for label, line in rows:
        terms.setdefault(last := label or last, []).append(line)
    return terms


def titles(items: Iterable[Handoff | Action]) -> list[str]:
    return [f"{it.id}: {_title(it)}" for it in items]


def present_review(
    console: Console, review: Review, terms: Mapping[str, Terms], unfit: Mapping[str, HandoffError]
) -> None:
    lines: list[str] = []
    for kind, noun in ((Handoff, "handoffs"), (Action, "actions")):
        if not (items := [it for it in review.items if isinstance(it, kind) and it.id in terms]):
            continue
        shared, differences = split_shared([terms[it.id] for it in items])
        if shared:
            lines += [f"Each of the {len(items)} {noun} has these terms:", *_rows(shared), ""]
        for title, own in zip(titles(items), differences, strict=True):
            lines += [title, *_rows(own), ""]
    refused = {id_: Refused(it) for id_, it in (review.left_out | review.deny_only).items()}
    lines += [f"Left out: {id_}: {_why(it)}" for id_, it in {**refused, **unfit}.items()]
    console.print(*lines, f"Together they can spend: {review.total}", "", sep="\n", soft_wrap=True)


def show_decided(
    review: Review, unfit: Mapping[str, HandoffError], done: str, as_json: bool
) -> None:
    """Print the outcome of each, and exit with an error unless all applied."""
    applied = [it.status for it in review.items if it.id in review.decided.applied]
    dropped, unknown = {**review.decided.dropped, **unfit}, review.decided.unknown
    lines = [
        f"{it.id} is {it.state}"
        + (f", and still needs {describe_needs(it.needed)}." if it.needed and it.due else ".")
        for it in applied
    ]
    for id_, error in dropped.items():
        lines.append(f"{id_} dropped out: {_why(error)}")
        if isinstance(error, Refused) and error.code in _CHANGED:
            lines.append(f"  It has changed. To see what it says now: handoff show {id_}")
    for id_, error in unknown.items():
        lines += [f"{id_} may have applied: {_why(error)}", f"  To find out: handoff show {id_}"]
    unsure = f", and perhaps {len(unknown)} more" if unknown else ""
    lines.append(f"{done} {len(applied)} of {len(applied) + len(dropped | unknown)}{unsure}.")
    if review.more:
        lines.append("More of this work waits. Run the command again for the next ones.")
    data = {
        "applied": [it.plain() for it in applied],
        "dropped": {id_: _plain(error) for id_, error in dropped.items()},
        "unknown": {id_: _plain(error) for id_, error in unknown.items()},
        "more": review.more,
    }
    show(as_json, data, *lines)
    if dropped or unknown:
        raise Exit(UNREACHABLE if unknown else REFUSED)


def _title(item: Handoff | Action) -> str:
    if isinstance(item, Action):
        return f"{item.status.holder} asks to {item.status.terms.capability}, once"
    packet = item.packet
    return f"{packet.sender} to {packet.receiver} (v{item.version}), {quoted(packet.goal, 60)}"


def _rows(terms: Mapping[str, list[str] | None]) -> list[str]:
    rows = (row for label, it in terms.items() for row in labelled(label, it or ["(not set)"]))
    return columns(rows, indent="  ")


def _why(error: HandoffError) -> str:
    return error.refusal.reason if isinstance(error, Refused) else visible(str(error))


def _plain(error: HandoffError) -> dict[str, object]:
    if isinstance(error, Refused):
        return error.refusal.plain()
    codes = {Unreachable: "unreachable", NotVerified: "not_verified"}
    code = next((it for kind, it in codes.items() if isinstance(error, kind)), "not_sent")
    return {"code": code, "detail": str(error)}
