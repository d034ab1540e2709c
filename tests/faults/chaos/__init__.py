"""Run handoffs under a seeded schedule of faults. See docs/reference/fault-testing.md."""

import asyncio
import json
import random
import time
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, suppress

from ...programs import lacking
from ..cluster import Cluster
from ..cluster.disks import NoSmallDisk, SmallDisk
from .injection import Injector
from .load import Load
from .schedule import KINDS, schedule
from .upgrade import Upgrade, unpack_release

HARMS = ("lost", "duplicated", "overspent", "stuck")
_SETTINGS = {"HANDOFF_RECONCILE_EVERY": "10", "HANDOFF_OUTCOME_WAIT": "5"}
_LOAD_SECONDS = 40 * 60  # then it begins no more faults, and fails for falling short
_CHECK_SECONDS = 10 * 60


async def chaos(folder, handoffs, faults, seed=1, timeout=180, kinds=KINDS, patch=""):
    """Run at least so many handoffs and faults, then wait up to `timeout` seconds for the end."""
    began, repeated = time.monotonic(), [each for each in kinds if each != "upgrade"]
    groups = schedule(random.Random(seed), faults - ("upgrade" in kinds), repeated)
    release = unpack_release(folder) if "upgrade" in kinds else None
    if fills_disks := any(each.startswith("fill") for each in kinds):
        require_small_disks()

    async with (
        AsyncExitStack() as stack,
        asyncio.timeout(_LOAD_SECONDS + 2 * timeout + _CHECK_SECONDS),
    ):
        cluster = Cluster(folder, stack, patch, **_SETTINGS)
        injector, upgrade = Injector(cluster), Upgrade(cluster, release)
        stack.callback(lambda: (folder / "faults.json").write_text(json.dumps(injector.log)))
        await cluster.start_servers(fills_disks, standby="promote postgresql" in kinds)
        await cluster.start_service(2, release)
        if release:
            await asyncio.wait_for(upgrade.run(injector), 300)

        database = cluster.postgresql.url((await cluster.relay_to_primary()).port)
        load = Load(cluster, database, seed=seed, timeout=timeout)
        with suppress(TimeoutError):
            # Spread the faults over the handoffs. The last, empty group waits for them all.
            for number, group in enumerate([*groups, ()], start=1):
                left = began + _LOAD_SECONDS - time.monotonic()
                await asyncio.wait_for(load.until(handoffs * number / (len(groups) + 1)), left)
                await injector.inject(group)
        last_fault = time.monotonic()
        report = await load.finish()
        if release:
            report["upgrade"] = released = await upgrade.account(timeout=10)
            for name in ("handoffs", "handoffs_that_paid", *HARMS):
                report[name] += released[name]
        await injector.restart_crashed()

    made = [each for each in injector.log if not each.get("had_no_effect")]
    return report | {
        "faults": len(made),
        "faults_in_flight": sum(each["in_flight"] > 0 for each in made),
        "faults_overlapping": sum(each["overlaps"] for each in made),
        "by_kind": Counter(sorted(each["kind"] for each in made)),
        "crashes": injector.crashes,
        "asked": {"handoffs": handoffs, "faults": faults, "kinds": kinds},
        "seed": seed,
        "seconds": round(time.monotonic() - began),
        "seconds_after_faults": round(time.monotonic() - last_fault),
    }


def failures(report):
    """Say what went wrong in a run, and where it proved less than it was asked to."""
    asked, faults = report["asked"], report["faults"]
    found = [f"{report[harm]} {harm}" for harm in HARMS if report[harm]]
    checks = (each["invariants"] for each in (report, report.get("upgrade")) if each)
    found += [f"The invariants are {each}" for each in checks if not each.startswith("hold")]
    found += [f"A story raised {each}" for each in report["errors"]]
    found += [f"A process exited by itself: see {each}" for each in report["crashes"]]
    found += [
        f"Only {report[size]} of {asked[size]} {size}"
        for size in ("handoffs", "faults")
        if report[size] < asked[size]
    ]
    found += [
        f"No fault of the kind '{it}'" for it in asked["kinds"] if it not in report["by_kind"]
    ]
    if 2 * report["faults_in_flight"] < faults:
        found.append(f"Only {report['faults_in_flight']} of {faults} faults hit a command")
    if faults >= len(KINDS) and not report["faults_overlapping"]:
        found.append("No faults overlapped")
    return found


def require_small_disks():
    try:
        with ExitStack() as stack:
            SmallDisk(stack)
    except NoSmallDisk as error:
        lacking(
            f"A full disk needs a private mount namespace, and this machine gives none: {error}"
        )
