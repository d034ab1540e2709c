"""Reading what an approver decides on at once."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from ...core.base.model import ActionId, HandoffId, Label
from ...core.views.review import ToReview
from ...ledger.read.review import to_review
from ..auth import TheReading
from ..queries import StrictQuery
from ..responses import documented

router = APIRouter(tags=["Handoffs"], responses=documented(404))


class ReviewQuery(StrictQuery):
    id: list[HandoffId | ActionId] = Field([], description="A handoff or an action. Repeatable.")
    work: Label | None = Field(None, description="In place of `id`: all that waits in this work.")


@router.get("/v1/review", response_model=ToReview)
async def get_review(reading: TheReading, query: Annotated[ReviewQuery, Query()]) -> Response:
    """Get up to 50 handoffs and actions to approve or deny, and why any cannot be."""
    return await reading.reply(to_review, query.id, query.work)
