"""Building a revision from the current packet and the keys that change."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from ..core.authoring.drafts import PacketDraft
from ..core.base import limits
from ..core.base.errors import InvalidInput
from ..core.base.model import digest_of, path_of
from ..core.base.text import quoted
from ..core.protocol.packet import Packet
from ..core.terms.context import ItemLabel, item_path
from ._transport.remote import Remote
from ._transport.signer import now
from .documents import warn_if_expiry_shortened
from .grants import parent_by_id
from .templates import load_template
from .terms import warn_about_packet


async def revise(remote: Remote, changes: Mapping[str, Any], key: str | None) -> None:
    packet, connection = remote.status.packet, remote.connection
    _require_filter_restated(packet, changes)
    old = await remote.context()
    content = changes.get("context", old.content if old else None)
    labels = packet.filtering.labels_in(old.content if old else None)
    draft = PacketDraft.of(_as_draft(packet, labels, content, changes) | dict(changes))
    draft = draft.replace(trace=draft.trace or packet.trace)

    moment, above = now(), await parent_by_id(connection, packet.parent.id)
    template = await load_template(connection, draft.template) if draft.template else None
    terms = draft.at(moment, above, packet.work, template)
    revised, attachments = terms.packet, terms.attachments
    if old and attachments and attachments[0].content_digest == old.content_digest:
        revised, attachments = revised.replace(context=old.digest), (old,)  # keep the same digest
    if not changes.keys() & {"context", "share"}:  # items withheld earlier stay withheld
        before = packet.filtering
        withheld = (*before.withheld, *revised.filtering.withheld)[: limits.CONTRACT_ITEMS]
        filtering = revised.filtering.replace(withheld=withheld, allowlisted=before.allowlisted)
        revised = revised.replace(filtering=filtering)

    signed = {"packet": revised, "durations": terms.durations, "claim": above.claim}
    quote = await remote.session.quote("sender", remote.status.id, digest_of(revised))
    await remote.step("revise", attachments, key=key, quote=quote, **signed)
    warn_if_expiry_shortened(draft.wanted(template).at(moment), revised.authority)
    warn_about_packet(terms)


def _as_draft(
    packet: Packet, labels: Mapping[str, ItemLabel], content: Any, changes: Mapping[str, Any]
) -> dict[str, Any]:
    """Convert a signed packet back to the keys of a draft."""
    items = content if isinstance(content, Mapping) else {}
    return packet.contract() | {
        "receiver": packet.receiver,
        "goal": packet.goal,
        "template": packet.template.model_dump(exclude={"digest"}) if packet.template else None,
        "authority": None if changes.get("template") else packet.authority.plain(),
        "context": content,
        # A label stays with its item, or new content under an old name would lose its class.
        "labels": {k: label.plain() for k, label in labels.items() if k in items},
        "deadline": packet.deadline,
        "verifier": packet.verifier,
        "verify_within": timedelta(seconds=packet.verify_within),
    }


def _require_filter_restated(packet: Packet, changes: Mapping[str, Any]) -> None:
    """Require `share` or `labels` again: a packet stores no allowlist, and no withheld labels."""
    new_receiver = changes.get("receiver", packet.receiver) != packet.receiver
    if (
        packet.filtering.allowlisted
        and "share" not in changes
        and (new_receiver or "context" in changes)
    ):
        raise InvalidInput("Its context went through an allowlist. Give `share` again, or None.")
    gone = {each.item for each in packet.filtering.withheld if each.labelled}
    if isinstance(context := changes.get("context"), Mapping) and "labels" not in changes:
        for name in map(str, context):
            # Release 1 packets name each withheld key in full.
            if gone & {item_path(name), path_of(("context", name))}:
                raise InvalidInput(f"The item {quoted(name)} was withheld. Give `labels` again.")
