import random
from collections import Counter
from datetime import timedelta

import pytest

from handoff_workbench.core.state.lifecycle import NEXT_VERB, TRANSITIONS

from ..tenant import READ_ONLY

VERBS = [verb for verb in TRANSITIONS if verb != "create"]
TOO_WIDE = READ_ONLY | {"allow": {"capabilities": "repo.*"}}


def next_command(tenant, dice, views, sent):
    """Mostly what would move it on, else any verb, by anyone, on any earlier view, or a replay."""
    latest = views[-1]
    if dice.random() < 0.15:
        return dice.choice(sent)
    if dice.random() < 0.55 and not latest.is_final:
        return tenant.sign(latest.awaited or "omar", NEXT_VERB[latest.state], latest)
    verb, view = dice.choice(VERBS), dice.choice([latest, latest, dice.choice(views)])
    usual = view.participants.get(TRANSITIONS[verb].by[0], "pia")
    signer = dice.choice([usual, dice.choice(sorted(tenant.signers))])
    draft = dice.choice([None, {"receiver": "omar"}, {"authority": TOO_WIDE}])
    draft = None if verb == "resolve" else draft
    command = tenant.sign(signer, verb, view, draft, key=f"key-{dice.randrange(12)}")
    if dice.random() < 0.1:
        return command.replace(
            envelope=command.envelope.replace(signatures=sent[0].envelope.signatures)
        )
    return command


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
async def test_random_command_sequences_keep_the_invariants(tenant, seed):
    dice, seen = random.Random(seed), Counter()
    for _ in range(10):
        tenant.ahead = timedelta()
        sent = [tenant.sign_create(hold=dice.random() < 0.3, context=None, verify_within="10m")]
        views, first_outcomes = [await tenant.accepted(sent[0])], {}
        for _ in range(18):
            if dice.random() < 0.03:
                tenant.ahead = timedelta(minutes=40)
            if dice.random() < 0.2:
                views.append(await tenant.tick(views[-1]))
            command, before = next_command(tenant, dice, views, sent), tenant.record()
            (outcome,) = await tenant.send(command)
            changed = outcome.refusal is None and not outcome.repeat
            assert (tenant.record() != before) == changed
            assert not (changed and views[-1].is_final)
            first = first_outcomes.setdefault(command.envelope, outcome)
            assert outcome.replace(repeat=False) == first.replace(repeat=False)
            sent.append(command)
            views.append(await tenant.get(views[0].id))
            seen[outcome.refusal.code if outcome.refusal else views[-1].state.value] += 1
    # The fixture runs the invariant checker. This shows that the walk went somewhere.
    assert {"verified", "stale_version", "wrong_state", "bad_signature"} <= seen.keys()
