"""More time for an escalated handoff is added to what it has."""

from datetime import timedelta

import pytest

from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.authoring.drafts import new_deadline
from handoff_workbench.core.base.errors import InvalidInput

from ..tenant import paying

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


@pytest.fixture
async def escalated(live):
    """Return an escalated handoff under a ten-day grant."""
    grant = await live.tenant.grant("admin", "eve", paying(90, depth=2, expires="10d"))

    async def new(**terms):
        sent = await live.client("eve").delegate(
            to="reviewer", goal="Pay", parent=grant.id, arbiter="ana", **terms
        )
        await sent.escalate("Stuck")
        return await live.client("ana").get(sent.id)

    new.ends = grant.terms.authority.expires
    return new


async def test_a_duration_is_added_and_the_expiry_follows_only_if_it_must(escalated):
    for deadline, more_authority in ((None, 2 * HOUR), ("167h", HOUR), ("1d", 0 * HOUR)):
        handoff = await escalated(authority=paying(1, expires="7d"), deadline=deadline)
        before = handoff.packet
        await handoff.resolve(extend="2h", key=handoff.id)
        await handoff.resolve(extend="2h", key=handoff.id)  # a rerun adds nothing
        assert handoff.packet.due - before.due == 2 * HOUR
        assert handoff.packet.authority.expires - before.authority.expires == more_authority


async def test_it_stops_at_the_parents_end_and_never_shortens(escalated, caplog):
    handoff = await escalated(authority=paying(1, expires="7d"))
    assert new_deadline(handoff.packet, HOUR, later := now() + 8 * DAY) == later + HOUR
    with pytest.raises(InvalidInput, match="is before the deadline"):
        await handoff.resolve(extend=now() + DAY)
    await handoff.resolve(extend="30d")
    assert handoff.packet.due == escalated.ends
    assert "allows no later" in caplog.text


async def test_it_stops_at_what_the_template_allows(live, escalated):
    await live.client("admin").set_template({"name": "pay", "authority": paying(1, expires="3h")})
    handoff = await escalated(template="pay", authority={"expires": "2h"})
    before = handoff.packet.due
    await handoff.resolve(extend="2h")
    assert before + HOUR <= handoff.packet.due <= now() + 3 * HOUR


async def test_a_revision_of_something_else_keeps_the_times(live, escalated):
    sent = await live.client("eve").delegate(
        to="reviewer", goal="Pay", authority=paying(1, expires="7d"), deadline="2d"
    )
    before = sent.packet
    await sent.revise(goal="Pay them")
    assert sent.packet == before.replace(goal="Pay them")
