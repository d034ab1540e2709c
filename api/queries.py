"""Query strings. An unknown parameter is refused, or a mistyped filter would match everything."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..core import limits
from ..core.lifecycle import State
from ..core.model import GrantId, HandoffId, Label, Name
from ..ledger.reads import Paging

Cursor = Annotated[int, Field(ge=0, le=limits.LARGEST_INTEGER)]


class _Query(BaseModel):
    model_config = ConfigDict(extra="forbid")


class PageQuery(_Query):
    limit: int = Field(50, ge=1, le=200, description="The most items in a page.")
    page: Cursor | None = Field(None, description="The `next` of the page before.")

    @property
    def paging(self) -> Paging:
        return Paging(self.limit, self.page)


class HandoffQuery(PageQuery):
    state: list[State] = Field([], description="Repeat it to match several.")
    owner: Name | None = None
    sender: Name | None = None
    receiver: Name | None = None
    work: Label | None = None


class GrantQuery(PageQuery):
    id: GrantId | None = None
    holder: Name | None = None
    expired: bool = Field(False, description="Include those that have expired.")


class IdentityQuery(PageQuery):
    name: Name | None = None


class StreamQuery(_Query):
    after: Cursor = Field(0, description="A cursor, from a list or from an event.")
    handoff: HandoffId | None = None
    type: State | Literal["revised"] | None = Field(None, description="Only events of this type.")
