"""What the terminal tells an approver."""

from ..core.test_changes import IBAN, OTHER
from ..tenant import READ_ONLY


async def test_it_shows_a_changed_item_of_the_context_and_what_is_not_enforced(handoff, live):
    def context(iban):
        return {"mail": "Please pay. " * 500 + iban}

    sent = await live.client("triage").delegate(
        to="reviewer",
        goal="Pay",
        authority=READ_ONLY | {"budget": {"calls": 5, "tokens": 100}},
        constraints=["Stay under 5000 EUR"],
        context=context(IBAN),
    )
    await sent.revise(context=context(OTHER))
    for command in ("show", "approve --yes"):
        said = (await handoff(f"{command} {sent.id} --as omar")).stdout
        old, new = (line for line in said.splitlines() if "context.mail:" in line)
        assert (IBAN in old, OTHER in new, len(new) < 300) == (True, True, True)
        assert "100 tokens: binds model requests made through a framework adapter" in said
        assert "5 calls: binds" not in said
        assert "constraints: not enforced" in said
    assert OTHER not in (await handoff(f"show {sent.id} --as reviewer")).stdout
