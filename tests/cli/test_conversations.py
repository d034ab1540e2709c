"""Conversations and model use in the terminal."""

import json
from pathlib import Path

from ..tenant import CONVERSATION, READ_ONLY, paying


async def test_a_revision_keeps_the_term_and_says_what_it_means(live, handoff):
    packet = {"to": "reviewer", "goal": "Talk", "authority": READ_ONLY, "mode": "transfer"}
    files = {"first.json": packet | {"until": "handed back"}, "next.json": packet | {"goal": "Ask"}}
    for name, content in files.items():
        Path(name).write_text(json.dumps(content))  # noqa: ASYNC240
    created = await handoff("create first.json --as triage --json")
    await handoff(f"revise {created['id']} next.json --as triage")
    shown = (await handoff(f"show {created['id']} --as omar")).stdout
    for said in ('"Ask"', "also gets the user's later messages", "silent for 1d"):
        assert said in shown


async def test_a_paused_handoff_shows_its_wait_and_its_exact_model_use(live, handoff):
    tenant = live.tenant
    terms = paying(1, tokens=10)
    running = await tenant.started(await tenant.funded(5), "reviewer", terms, **CONVERSATION)
    await live.do(tenant.sign_meter(running, 25, "0.00012375 USD"))
    await live.do(tenant.sign("reviewer", "pause", running, for_user=True))
    shown = (await handoff(f"show {running.id} --as ana")).stdout
    assert "It waits for the user's next message." in shown
    tree = (await handoff(f"show {running.id} --tree --as ana")).stdout
    assert "0.00012375 spent, 0.99987625 left; 10 tokens: 10 spent, 15 excess" in tree
