"""The optional keys of a packet, and of a result's notes. See docs/reference/packets.md."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from ..core.authoring.drafts import Terms
from ..core.base.model import Frozen
from ..core.base.text import quoted
from ..core.terms.contract import Mode

_log = logging.getLogger(__name__)

_Items = Iterable[str | Mapping[str, Any] | Frozen]


class MoreTerms(TypedDict, total=False):
    mode: Mode
    run: str | None
    trace: str | Mapping[str, str] | None
    reason: str | None
    user_goal: str | None
    constraints: Iterable[str]
    facts: _Items
    questions: Iterable[str]
    completed: _Items
    artifacts: _Items
    criteria: Iterable[str]
    return_when: Iterable[str]
    escalate_when: Iterable[str]
    arbiter: str | None
    bounds: Mapping[str, Any]
    output_schema: Mapping[str, Any] | str | None
    evidence: Mapping[str, Any]
    labels: Mapping[str, str | Mapping[str, str]]
    share: Mapping[str, Iterable[str]] | None


class MoreNotes(TypedDict, total=False):
    outcome: Literal["done", "partial"]
    artifacts: _Items
    answers: Mapping[str, str]
    uncertainty: Iterable[str]
    next_decision: str | None
    data: Iterable[str]


def warn_about_packet(terms: Terms) -> None:
    packet, context = terms.packet, terms.attachments[0].content if terms.attachments else None
    for fact in packet.facts:
        if fact.lacks_provenance:
            _log.warning(
                "The fact %s has no source; its receiver will reject it.", quoted(fact.claim)
            )
    for each in packet.filtering.withheld_from(context):
        _log.warning("Withheld %s from %s: %s.", each.item, packet.receiver, each.why)
