"""SIGKILL of a receiver between reserving a payment and settling it."""

import asyncio
import sys
from pathlib import Path

import pytest

from ..programs import environment
from ..tenant import paying

PAYER = Path(__file__).with_name("payer.py")


@pytest.mark.slow
@pytest.mark.parametrize("settled_by", ["a person", "check"])
@pytest.mark.parametrize("killed", ["before paying", "after paying"])
async def test_the_payment_happens_once(live, tmp_path, killed, settled_by):
    tenant, bank = live.tenant, tmp_path / "statement"
    running = await tenant.started(await tenant.funded(100), "reviewer", paying(50))
    bank.touch()

    async def payer(stop_at="nowhere", check="none"):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, PAYER, running.id, bank, stop_at, check),
            env=environment(HANDOFF_URL=live.service.url),
            stdout=asyncio.subprocess.PIPE,
        )
        said = (await process.stdout.readline()).decode().split()
        if said == ["kill", "me"]:
            process.kill()
        await process.wait()
        return said

    assert await payer(stop_at=killed) == ["kill", "me"]
    paid = killed == "after paying"
    word, action_id = await payer()
    assert (word, bank.read_text().count("\n")) == ("unknown", paid)

    action = await live.client("ana").action(action_id)
    await live.reaches(action, "unknown")
    assert await tenant.balance(running) == {"unsettled": 24.90, "left": 25.10}
    if settled_by == "a person":
        await action.settle(done=paid, result="found" if paid else None)
    assert await payer(check=settled_by) == ["found" if paid else "paid"]
    assert bank.read_text() == "1042 24.90\n"
    assert await tenant.balance(running) == {"spent": 24.90, "left": 25.10}
