"""Query strings. An unknown parameter is refused, or a mistyped filter would match everything."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ..core.base import limits
from ..core.base.model import GrantId, HandoffId, Label, LinkId, Name, Receiver
from ..core.base.periods import Period
from ..core.base.times import LONGEST_SECONDS
from ..core.crypto.keys import KeyId
from ..core.evidence.prefixes import ID_LENGTH, MAX_KNOWN_PREFIXES
from ..core.protocol.watching import Cursor as Cursor
from ..core.state.action import ActionState
from ..core.state.lifecycle import State
from ..core.views.selection import Selection
from ..ledger.read import Paging


class StrictQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")


class PageQuery(StrictQuery):
    limit: int = Field(50, ge=1, le=200, description="The maximum number of items in a page.")
    page: Cursor | None = Field(None, description="The `next` of the previous page.")

    @property
    def paging(self) -> Paging:
        return Paging(self.limit, self.page)


class PeriodQuery(PageQuery):
    since: str | None = Field(
        None, description="Created from this time, date in UTC, or duration ago, such as 7d."
    )
    until: str | None = Field(None, description="Created before this. A date includes that day.")

    @property
    def period(self) -> Period:
        return Period.of(self.since, self.until, datetime.now(UTC))


class HandoffQuery(PeriodQuery):
    state: list[State] = Field([], description="Repeat it to match several.")
    owner: Name | None = None
    sender: Name | None = None
    receiver: Receiver | None = Field(None, description="Includes offers to its groups.")
    work: Label | None = None


class GrantQuery(PageQuery):
    id: GrantId | None = None
    holder: Name | None = None
    ended: bool = Field(False, description="Include those that are revoked or have expired.")
    expiring: int | None = Field(
        None, ge=1, le=LONGEST_SECONDS, description="Only those that expire in this many seconds."
    )


class TemplateQuery(PageQuery):
    name: Name | None = None
    version: int | None = Field(None, ge=1, le=limits.LARGEST_INTEGER)


class ActionsQuery(PeriodQuery):
    state: list[ActionState] = Field([], description="Repeat it to match several.")
    under: LinkId | None = Field(None, description="Only those under this handoff or grant.")


class ActionQuery(StrictQuery):
    unless: ActionState | None = Field(None, description="Wait while it is in this state.")
    wait: float = Field(30, ge=0, le=60, description="The longest wait, in seconds.")


class WatchQuery(StrictQuery):
    every: float = Field(2, ge=0.1, le=2, description="Seconds between two confirmations.")
    key: KeyId | None = Field(None, description="Also halt if this key is revoked.")


class BundleQuery(StrictQuery):
    known: str = Field(
        "",
        max_length=MAX_KNOWN_PREFIXES * (ID_LENGTH + 1),
        description="The ids of the prefixes that you have checked, joined by dots.",
    )


class IdentityQuery(PageQuery):
    name: Name | None = None


class ExportQuery(Selection):
    model_config = ConfigDict(defer_build=False)  # FastAPI reads its fields at once


class ConsistencyQuery(StrictQuery):
    old: Cursor
    size: Cursor


class EntriesQuery(StrictQuery):
    after: Cursor = Field(0, description="The `next` of the previous page.")
    upto: Cursor = Field(limits.LARGEST_INTEGER, description="The size in a checkpoint.")
    commands: bool = Field(False, description="Include the signed commands.")


class StreamQuery(StrictQuery):
    after: Cursor = Field(0, description="A cursor, from a list or from an event.")
    handoff: HandoffId | None = None
    type: (
        State
        | Literal[
            "revised",
            "voted",
            "judged",
            "reminded",
            "rework",
            "failed_inspection",
            "approved_by_policy",
        ]
        | None
    ) = Field(None, description="Only events of this type.")
