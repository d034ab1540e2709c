"""A failure that a tool returns is never `done`, in whichever form it comes."""

from dataclasses import dataclass

import httpx
import pytest
from pydantic import BaseModel

from handoff_workbench.client import OutcomeUnknown, guarded
from handoff_workbench.core.tools.results import reports_error

from .guarding import working


class Reply(BaseModel):
    success: bool
    error: str | None = None


@dataclass(slots=True)
class Outcome:
    status: str


FAILURES = [
    Reply(success=False, error="declined"),
    Outcome("failed"),
    '{"error": "declined"}',
    "Error: the card was declined",
    {"errors": [{"message": "declined"}], "data": None},
    {"errorMessage": "declined"},
    httpx.Response(502),
    ValueError("declined"),
]


async def test_a_returned_failure_spends_nothing_and_is_not_replayed(live):
    @guarded("pay", amount="1 USD", key="{number}")
    async def pay(number):
        return FAILURES[number]

    async with working(live) as task:
        for number, failure in enumerate(FAILURES):
            assert await pay(number) is failure
            with pytest.raises(OutcomeUnknown):
                await pay(number)
        assert not (await live.tenant.balance(task)).get("spent")


@pytest.mark.parametrize(
    "result",
    [
        Reply(success=True),
        Outcome("paid"),
        '{"error": null, "id": 7}',
        "{not JSON",
        "Errors were fixed",
        "Error: as the caller wrote it",
        {"imported": 98, "errors": ["row 7", "row 9"]},
        {"errors": []},
        {"slope": 1.5, "error": 0.02},
        httpx.Response(201),
    ],
)
def test_a_success_in_the_same_form_is_no_error(result):
    assert not reports_error(result, {"text": "Error: as the caller wrote it"}, read_only=False)


@pytest.mark.parametrize(
    "result",
    [
        "Error: line 1 of a log",
        {"errors": ["too short"]},
        {"isError": False, "content": [{"type": "text", "text": '{"error": "in a file"}'}]},
    ],
)
def test_a_read_may_be_about_errors(result):
    assert not reports_error(result, {}, read_only=True)
