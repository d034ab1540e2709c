"""Commands in one request are decided as they would be one by one."""

import random
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from sqlalchemy.exc import ResourceClosedError

from handoff_workbench.core.base.ids import action_id
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.core.protocol.commands import HandoffCommand
from handoff_workbench.core.state.lifecycle import TRANSITIONS
from handoff_workbench.ledger import lookups

from ..tenant import batch_of, paying

VERBS = [verb for verb in TRANSITIONS if verb != "create"]
SEEDS = [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))]


async def as_one_request_too(tenant, one_by_one):
    """`one_by_one` yields commands, each of which is sent before it makes the next."""

    def summary(outcome):
        code = outcome.refusal and outcome.refusal.code
        return outcome.verb, code, outcome.state, outcome.version, outcome.needed

    def effects():
        rows = tenant.record()
        return rows["budgets"], Counter((it.subject, it.type) for it in rows["events"])

    sent, alone = [], []
    with closing(sqlite3.connect(tenant.path)) as file, closing(sqlite3.connect("")) as before:
        file.backup(before)
        async for command in one_by_one:
            sent.append(command)
            first = batch_of(command).first
            if isinstance(first, HandoffCommand) and any(code for _, code, *_ in alone):
                alone.append((first.verb, "skipped", None, None, ()))
            else:
                alone += map(summary, await tenant.send(command))
        expected = effects()
        before.backup(file)
    assert list(map(summary, await tenant.send(*sent))) == alone
    assert effects() == expected
    return alone


def terms(dice, grant):
    """Ana is the principal, and so has most roles in one request."""
    return {
        "parent": grant,
        "receiver": dice.choice(["ana", "ana", "reviewer", "group:desk"]),
        "authority": paying(dice.randint(1, 9), depth=1),
        "reason": dice.choice(["routine", "routine", "other"]),
        "output_schema": dice.choice([None, {"type": "object"}, {"type": "array"}]),
    }


async def steps(tenant, dice, signer, grant, handoff):
    """Mostly a verb that its state allows, and at most one packet, as in any request."""
    proposed = handoff is None
    if proposed:
        yield (creating := tenant.sign_create(signer, sender="triage", **terms(dice, grant)))
        handoff = await tenant.get(batch_of(creating).first.handoff)
    for _ in range(dice.randint(1, 7)):
        handoff = await tenant.get(handoff.id)
        verbs = [verb for verb in VERBS if not (proposed and verb in ("revise", "resolve"))]
        parts = {part for part, name in handoff.participants.items() if name == signer}
        parts |= {"member"} if signer in handoff.members else set()
        parts |= {"approver"} if signer == "ana" != handoff.receiver else set()
        possible = [
            verb
            for verb in verbs
            if handoff.state in TRANSITIONS[verb].sources and parts & {*TRANSITIONS[verb].by}
        ]
        onward = [verb for verb in possible if verb not in ("cancel", "deny", "fail", "relay")]
        packet = [] if proposed else ["revise"]
        verb = dice.choice(
            dice.choices([onward, possible, verbs, packet], [8, 1, 1, 2])[0] or verbs
        )
        draft = {"revise": terms(dice, grant), "resolve": {"receiver": "ana"}}.get(verb)
        members = {"members": ("ana", "reviewer")} if handoff.packet.group else {}
        proposed |= draft is not None
        yield tenant.sign(signer, verb, handoff, draft, **(members if verb == "approve" else {}))


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_handoffs_commands_in_any_mix(tenant, seed):
    dice, seen = random.Random(seed), Counter()
    await tenant.by_admin("amend", identity="ana", add_roles=["approver"], add_groups=["desk"])
    await tenant.by_admin("amend", identity="reviewer", add_groups=["desk"])
    await tenant.set_policy(handoffs={"name": "on", "when": {"reason": "routine"}, "allow": True})
    grant = await tenant.funded(1000)
    for _ in range(40):
        handoff, signer = None, dice.choice(["ana", "ana", "ana", "triage"])
        if dice.random() < 0.7:
            state = dice.choice(["created", "escalated", "started", "started", "completed"])
            asked = terms(dice, grant) | {"reason": "other", "output_schema": None}
            handoff = await running_or(tenant, state, asked, with_child=dice.random() < 0.6)
            signer = dice.choice(
                [signer, handoff.participants["receiver"].replace("group:desk", "ana")]
            )
        outcomes = await as_one_request_too(tenant, steps(tenant, dice, signer, grant, handoff))
        seen.update(code or verb for verb, code, *_ in outcomes[1:])
    assert len(seen) >= 8, seen  # the walks went somewhere


async def running_or(tenant, state, asked, with_child):
    if state in ("created", "escalated"):
        return await tenant.reach(state, **asked)
    receiver = asked["receiver"].replace("group:desk", "ana")
    handoff = await tenant.started(asked["parent"], receiver, asked["authority"])
    if with_child:
        mode = "transfer" if state == "started" else "delegation"
        below = {"parent": handoff, "receiver": "eve", "authority": paying(1, expires="9m")}
        await tenant.accepted(tenant.sign_create(receiver, mode=mode, **below))
    if state == "completed":
        handoff = await tenant.accepted(tenant.sign(receiver, "complete", handoff))
    return handoff


@pytest.mark.parametrize("seed", SEEDS)
async def test_actions_in_any_mix(tenant, seed):
    dice, seen = random.Random(seed), Counter()
    large = {"name": "large", "when": {"amount": {"over": "8 USD"}}, "approve": {}}
    await tenant.set_policy(actions=[large, {"name": "pace", "rate": "14 in 1h"}])
    grant, known = await tenant.funded(30, calls=100), []

    async def calls():
        for _ in range(dice.randint(2, 6)):
            action = known and await tenant.get(dice.choice(known[-4:]))
            if not action or dice.random() < 0.5:
                known.append(action_id(tenant.name, "triage", key := f"key-{len(known)}"))
                yield tenant.sign_reserve(grant, key=key, amount=f"{dice.randint(1, 10)} USD")
            elif action.state in ("waiting", "approved") and dice.random() < 0.7:
                yield tenant.sign_for_action("triage", "redeem", action)
            else:
                outcome = dice.choice(["done", "not_done", "not_done", "unknown"])
                yield tenant.sign_for_action("triage", "settle", action, outcome=outcome)

    for _ in range(12):
        seen.update(code or verb for verb, code, *_ in await as_one_request_too(tenant, calls()))
        for action in [await tenant.get(each) for each in known]:
            if action and action.state == "waiting":
                await tenant.accepted(tenant.sign_for_action("omar", "approve_action", action))
    assert {"reserve", "settle", "wrong_state"} <= seen.keys(), seen


async def test_a_revision_beside_it_does_not_let_a_completion_pass_an_open_transfer(tenant):
    asked = {"parent": await tenant.funded(10), "receiver": "reviewer", "authority": paying(5, 1)}
    running = await running_or(tenant, "started", asked, with_child=True)
    complete, revise = (tenant.sign("reviewer", it, running) for it in ("complete", "revise"))
    codes = [each.refusal.code for each in await tenant.send(complete, revise)]
    assert codes == ["transferred", "skipped"]


async def test_a_result_is_inspected_against_the_revision_in_the_same_request(tenant):
    await tenant.set_policy(handoffs={"name": "any", "allow": True})
    offered = await tenant.accepted(tenant.sign_create(receiver="ana"))

    async def work():
        stricter = {"receiver": "ana", "output_schema": {"type": "array"}}
        for verb in ("revise", "claim", "accept", "start", "complete"):
            yield tenant.sign("ana", verb, await tenant.get(offered.id), stricter)
        good = Attachment.salted([])
        again = {"attachments": (good,), "output": good.digest}
        yield tenant.sign("ana", "complete", await tenant.get(offered.id), **again)

    outcomes = await as_one_request_too(tenant, work())
    assert [state for _, _, state, *_ in outcomes[-2:]] == ["started", "completed"]


async def test_a_context_has_no_defaults_to_read_after_its_transaction(tenant):
    claim = batch_of(tenant.sign("reviewer", "claim", await tenant.reach("offered")))
    _, ctx = await tenant.ledger.read(lookups.load_decision_context, claim, {})
    for field in ("revoked", "own_transfers", "has_open_child", "balances"):
        with pytest.raises(ResourceClosedError):
            getattr(ctx, field)


async def test_rates_are_loaded_before_balances_whichever_a_rule_reads_first(tenant, monkeypatch):
    await tenant.set_policy(actions={"name": "pace", "rate": "10 in 60s"})
    reserve, loaded = batch_of(tenant.sign_reserve(await tenant.funded(10), amount="1 USD")), []
    for name in ("balances", "recent"):
        monkeypatch.setattr(lookups.SqlRecords, name, lambda *_, it=name: loaded.append(it) or {})
    await tenant.ledger.read(lambda db: lookups.load_decision_context(db, reserve, {})[1].balances)
    assert loaded == ["recent", "balances"]
