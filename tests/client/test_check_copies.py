"""`Handoff.check` returns a copy."""

from .test_client import delegated


async def test_changing_what_check_returned_changes_no_later_check(live):
    sent = await delegated(live, context={"order": 7}, labels={"order": {"source": "crm"}})
    (await sent.check()).handoff.packet.filtering.labels.clear()
    assert list((await sent.check()).handoff.packet.filtering.labels) == ["order"]
