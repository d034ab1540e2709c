"""`make chaos`: run handoffs under a seeded schedule of faults, and check the results."""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import product
from pathlib import Path

from sqlalchemy import select

from handoff_workbench.ledger import backlog
from handoff_workbench.ledger.db import tables

from ..invariants import one_moment
from .cluster import cluster
from .stories import Clients, Stopped

FAULTS = [
    *product(("kill", "stop"), ("api", "worker", "postgresql", "temporal")),
    *product(("cut",), ("api", "postgresql", "temporal")),
]
HARMS = ("lost", "duplicated", "overspent", "stuck")
_AT_ONCE = 12  # stories


async def chaos(folder, handoffs, rounds, seed, timeout):
    """Inject each kind of fault once a round, then wait up to `timeout` seconds for the end."""
    rng, began = random.Random(seed), time.monotonic()
    faults = [fault for _ in range(rounds) for fault in rng.sample(FAULTS, len(FAULTS))]
    schedule = [(*fault, rng.random(), rng.choice([0.5, 1, 2, 3, 12])) for fault in faults]
    plans = _plans(handoffs, rng)
    settings = {"HANDOFF_RECONCILE_EVERY": "10", "HANDOFF_OUTCOME_WAIT": "5"}
    async with cluster(folder, **settings) as running:
        clients = Clients(running, await running.tenant.funded(100 * handoffs), rng)
        room, stories, made = asyncio.Semaphore(_AT_ONCE), [], Counter()

        async def run_story(plan):
            async with room:
                await (clients.tree(*plan) if plan else clients.abandoned())

        for number, (how, kind, which, seconds) in enumerate(schedule):
            stories += [
                asyncio.create_task(run_story(each)) for each in plans[number :: len(schedule)]
            ]
            await asyncio.sleep(1 + 3 * which)  # so that it meets them at any step
            targets = (running.relays if how == "cut" else running.processes)[kind]
            await getattr(targets[int(which * 1000) % len(targets)], how)(
                seconds if how == "stop" else min(seconds, 3)
            )
            made[f"{how} {kind}"] += 1

        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await asyncio.wait(stories)
                while await running.tenant.ledger.read(backlog.open_handoffs):  # noqa: ASYNC110
                    await asyncio.sleep(0.5)
        report = _account(running, clients, _unfinished(stories))
        try:
            await asyncio.to_thread(running.tenant.check)
            report["invariants"] = "hold, and every bundle verifies"
        except AssertionError as error:
            report["invariants"] = f"BROKEN: {error}"
    seconds = round(time.monotonic() - began)
    return report | {"faults": made.total(), "by_kind": made, "seed": seed, "seconds": seconds}


def has_passed(report):
    return not any(report[harm] for harm in HARMS) and report["invariants"].startswith("hold")


def _plans(handoffs, rng):
    """Plan each tree's children and whether it is revoked. None means an abandoned handoff."""
    plans = []
    while handoffs:
        children = min(rng.choice([0, 1, 2, 2]), handoffs - 1)
        is_abandoned = len(plans) % 12 == 3
        plans.append(None if is_abandoned else (children, len(plans) % 4 == 1))
        handoffs -= 1 if is_abandoned else 1 + children
    return plans


def _unfinished(stories):
    late = [each for each in stories if each.cancel()]
    errors = [each.exception() for each in stories if each not in late and each.exception()]
    for error in errors:
        if not isinstance(error, Stopped):
            raise error
    return len(late) + len(errors)


def _account(running, clients, unfinished):
    """Compare the outcomes that the clients received with what the ledger holds."""
    with one_moment(running.database) as db:
        events, handoffs, actions = (
            db.execute(select(table).filter_by(tenant=running.tenant.name)).all()
            for table in (tables.events, tables.handoffs, tables.actions)
        )
        still_open = backlog.open_handoffs(db)
    stored = {(each.command, each.hash) for each in events}
    applied = Counter(each.command for each in events if each.actor)  # only the first event has one

    lost = duplicated = 0
    for digest, outcomes in clients.received.items():
        heads = {each.head for each in outcomes if not each.refusal}
        lost += any((digest, head) not in stored for head in heads)
        # A refused client tries again, so a refused command that applied is a duplicate too.
        is_denied = digest in clients.hostile or any(each.refusal for each in outcomes)
        duplicated += len(heads) > 1 or applied[digest] > (0 if is_denied else 1)

    spent = Counter()
    for link, amount in clients.paid.items():
        spent.update(dict.fromkeys((link, clients.parents[link]), amount))
    return {
        "handoffs": len(handoffs),
        "lost": lost,
        "duplicated": duplicated + len({each.id for each in handoffs} - clients.budgets.keys()),
        "overspent": sum(spent[link] > budget for link, budget in clients.budgets.items()),
        "stuck": max(len(still_open), unfinished),
        "endings": Counter(each.state for each in handoffs),
        "commands": len(clients.received),
        "hostile": len(clients.hostile),
        "answers": sum(map(len, clients.received.values())),
        "payments": len(actions),
        "refusals": Counter(o[0].refusal.code for o in clients.received.values() if o[0].refusal),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    for name, usual in {"handoffs": 300, "rounds": 4, "seed": 1, "timeout": 300}.items():
        parser.add_argument(f"--{name}", type=int, default=usual)
    options = vars(parser.parse_args())
    file = options.pop("report")
    file.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="chaos-", dir=file.parent)).resolve()
    report = asyncio.run(chaos(folder, **options))
    file.write_text(text := json.dumps(report, indent=2) + "\n")
    print(f"{text}The processes' logs are in {folder}.")
    sys.exit(not has_passed(report))


if __name__ == "__main__":
    main()
