"""The filter that selects the handoffs for an export."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from ..authority.names import Names, name_pattern
from ..base.errors import InvalidInput
from ..base.model import Frozen, Label, LinkId, Name, pattern_validator
from ..base.money import Amount
from ..base.times import Instant
from ..state.handoff import Handoff

_valid_trace_id = pattern_validator(r"[0-9a-f]{32}", "a trace id, which is 32 hex digits")


def _trace_id(text: str) -> str:
    parts = text.strip().lower().split("-")  # a whole traceparent is accepted too
    return _valid_trace_id(parts[1] if len(parts) == 4 else parts[0])


class Selection(Frozen):
    """An export's filters, all of which must match."""

    link: LinkId | None = Field(None, description="One handoff, or a grant.")
    tree: bool = Field(False, description="With every link below each.")
    work: Label | None = None
    trace: Annotated[str, AfterValidator(_trace_id)] | None = None
    since: Instant | None = Field(None, description="Its last event is no earlier.")
    until: Instant | None = Field(None, description="Its first event is earlier.")
    approver: Name | None = Field(None, description="Who approved it, or one of its actions.")
    capability: Annotated[str, AfterValidator(name_pattern)] | None = Field(
        None, description="One that its authority allows; it may end in a star."
    )
    amount: Amount | None = Field(None, description="Its budget has at least this much money.")
    full: bool = Field(False, description="With the attachments.")

    @model_validator(mode="after")
    def _selects_something(self) -> Self:
        filters = self.plain().keys() - {"tree", "full"}
        if not filters:
            raise InvalidInput(
                "say what to export: an id, or a work, trace, period or other filter"
            )
        if self.link and filters != {"link"}:
            raise InvalidInput("give an id or filters, not both")
        if self.since and self.until and self.since >= self.until:
            raise InvalidInput("since must be earlier than until")
        return self

    @property
    def filters_authority(self) -> bool:
        return self.amount is not None or self.capability is not None

    def admits(self, handoff: Handoff) -> bool:
        """Apply the filters on authority. The ledger's query applies the rest."""
        authority, wanted = handoff.packet.authority, self.capability
        if self.amount and not (authority.money and self.amount.fits(authority.money)):
            return False
        return not wanted or any(
            rule.capability_patterns.overlaps(Names((wanted,))) for rule in authority.allow
        )
