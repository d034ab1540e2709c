"""What the filter and the inspection of results leave on record, through a real service."""

from contextlib import nullcontext

import pytest

from handoff_workbench.client import InvalidInput, NeedsRework
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.core.redaction.filter import MARKER

from ..tenant import batch_of
from .test_client import delegated, offered

KEY = "q7Lm2Xv9Rt4Kp8Zs1Wd6Yb3N"
PRIVATE = ["ana@acme.example", "Ana Silva", "PT50000201231234567890154", "+351912345678"]


async def test_the_rest_of_a_row_and_of_a_text_arrives(live):
    def context(secret):
        return {
            "rows": [["id", "password", "city"], [1, secret, "Porto"]],
            "log": f'start\nPOST "{{\\"api_key\\": \\"{secret}\\"}}"\nSHOP_TOKEN={secret}\nend',
            "env": [{"name": "DB_PASSWORD", "value": secret}],
        }

    _, offer = await offered(live, context=context(KEY))
    async with offer.take() as task:
        assert task.context == context(MARKER)


async def test_no_private_key_of_a_mapping_is_signed(live):
    logins = {key: {"password": KEY} for key in (*PRIVATE, "bob")}
    context = {"users": logins} | {key: logins[key] for key in PRIVATE}
    labels = {PRIVATE[0]: "instruction", PRIVATE[1]: {"data": "salaries"}}
    sent = await delegated(live, context=context, labels=labels)
    with pytest.raises(InvalidInput, match="Give `labels` again"):
        await sent.revise(context=context)
    await sent.revise(goal="Another goal")
    assert not [key for key in (*PRIVATE, "bob") if key in sent.packet.text()]
    await (await live.client("omar").get(sent.id)).approve()
    async with (await live.client("reviewer").get(sent.id)).take() as task:
        assert "context.users.bob.password" in task.brief()
        assert f"Instruction from the sender: {PRIVATE[0]}" in task.brief()


async def test_an_ordinary_result_is_accepted_and_a_refusal_says_where(live):
    sent, offer = await offered(live)
    async with offer.take() as task:
        with pytest.raises(NeedsRework, match=r"output\.rows\[1\]\.ana@acme\.example\.password"):
            await task.complete({"rows": [{}, {PRIVATE[0]: {"password": KEY}}]})
        await sent.refresh()
        assert sent.status.feedback.startswith("output.rows[1].#1.password: ")
        await task.complete(
            {
                "password": "********",
                "schema": {"properties": {"password": {"type": "string"}}},
                "errors": {"password": ["too short"]},
            }
        )
    await sent.refresh()
    assert sent.status.state == "completed"


async def test_the_service_refuses_the_context_of_a_sender_that_runs_no_filter(tenant):
    context = Attachment.salted({PRIVATE[0]: {"log": f"SHOP_TOKEN={KEY}"}})
    packet = tenant.terms("w").packet.replace(context=context.digest)
    seen = await tenant.reach("created")
    signed = tenant.sign("triage", "revise", seen, packet=packet, attachments=(context,))
    with pytest.raises(InvalidInput, match=r"context\.#1\.log: it seems to hold a password"):
        batch_of(signed)


@pytest.mark.parametrize("verb", ["revise", "resolve"])
async def test_only_an_arbiter_may_repeat_a_packet_that_seems_to_hold_a_secret(tenant, verb):
    seen = await tenant.reach("created")
    packet = seen.packet.replace(goal=f"Deploy with SHOP_TOKEN={KEY}")
    signed = tenant.sign("triage", verb, seen, packet=packet)
    with nullcontext() if verb == "resolve" else pytest.raises(InvalidInput, match="kept for good"):
        assert batch_of(signed).first.packet == packet
