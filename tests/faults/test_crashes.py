"""SIGKILL of the real `handoff up`, and of its parts."""

import asyncio
import json
import signal
import socket
import sys
import time
from contextlib import ExitStack, nullcontext, suppress

import httpx2
import psutil
import pytest
from temporalio.client import Client

from handoff_workbench.client import BlockingClient, Unreachable
from handoff_workbench.client._local.home import Home
from handoff_workbench.core.identity.service_keys import Keyring
from handoff_workbench.service.bootstrap import ServiceFiles
from handoff_workbench.service.temporal_server import FLAGS, free_ports

from ..invariants import check_invariants
from ..programs import run, running, serving, still_running, up
from ..servers import caddy
from ..workflows.steps import local_activities

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

TERMS = {"to": "reviewer", "goal": "Survive", "authority": {"allow": [], "expires": "1h"}}
STEPS = {
    "created": (None, lambda handoff: handoff.approve()),
    "approved": ("triage", lambda handoff: handoff.offer()),
    "offered": ("reviewer", lambda handoff: handoff.claim()),
    "claimed": ("reviewer", lambda handoff: handoff.accept()),
    "accepted": ("reviewer", lambda handoff: handoff.start()),
    "started": ("reviewer", lambda handoff: handoff.complete("done")),
    "completed": ("triage", lambda handoff: handoff.verify()),
}


@pytest.fixture(autouse=True)
def _invariants_hold():
    yield
    folder = Home().path / "service"
    check_invariants(
        folder / "ledger.db",
        Home().trust().tenant,
        Keyring(ServiceFiles(Home(folder.parent)).find_key),
    )


def kill(service, children=True):
    for process in (service, *(service.children if children else ())):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    service.wait()


def create(**terms):
    with BlockingClient("triage") as triage:
        return triage.delegate(**TERMS, **terms).id


def act(name, handoff_id, step):
    with BlockingClient(name) as client:
        handoff = client.get(handoff_id)
        step(handoff)
        return handoff


def test_after_a_sigkill_in_each_state_the_handoff_goes_on_to_verified(tmp_path):
    with up() as service:
        run(["quickstart", tmp_path / "files"])
        name = create(hold=True, context="kept")
        kill(service)
    for state, (who, step) in STEPS.items():
        with up() as service:
            assert act(who, name, lambda handoff: None).state == state
            act(who, name, step)
            kill(service)
    with up(), BlockingClient("triage") as triage:
        handoff = triage.get(name)
        assert (handoff.result().output, handoff.context()) == ("done", "kept")
        assert handoff.check().receipt.events == 8


def test_after_a_restart_live_approvals_can_be_decided_and_the_overdue_expire(tmp_path):
    with up() as first:
        run(["quickstart", tmp_path / "files"])
        live, overdue = create(), create(deadline="4s")
        kill(first, children=False)
    time.sleep(4)
    with up():
        assert still_running(first.children) == []
        assert act(None, overdue, lambda handoff: handoff.wait(timeout=60)).state == "expired"
        assert act(None, live, lambda handoff: handoff.approve()).state == "offered"


def test_an_approval_outlives_the_worker_and_the_api_that_took_it(tmp_path):
    with ExitStack() as stack:
        temporal = stack.enter_context(up(HANDOFF_HOME=str(tmp_path / "lends-its-temporal")))
        shared = {
            "HANDOFF_TEMPORAL_ADDRESS": temporal.said["temporal_address"],
            "HANDOFF_TASK_QUEUE": "ours",
            "HANDOFF_OUTCOME_WAIT": "0.5",
        }
        with up(**shared) as whole:
            run(["quickstart", tmp_path / "files"])
            name = create()
            kill(whole)
        port = whole.said["url"].rpartition(":")[2]
        with serving("api", "--port", port, **shared) as api, BlockingClient(timeout=1) as me:
            with pytest.raises(Unreachable, match="no worker has decided it yet"):
                me.get(name).approve()
            kill(api)
        with serving("api", "--port", port, **shared), serving("worker", **shared):
            assert act(None, name, lambda it: it.wait("offered", timeout=60)).status.events == 3


def _closed(port, folder):
    return nullcontext()


def _frozen(port, folder):
    return socket.create_server(("127.0.0.1", port))  # connections open, and nothing answers


def _behind_a_proxy(port, folder):
    """Its 502 is gRPC's `Unavailable`, which a Temporal that is still starting also answers."""
    (folder / "Caddyfile").write_text(f"""{{
        admin off
        servers {{
            protocols h1 h2c
        }}
    }}
    http://:{port} {{
        bind 127.0.0.1
        reverse_proxy h2c://127.0.0.1:{free_ports((0,))[0]}
    }}""")
    return caddy(folder)


@pytest.mark.parametrize("outage", [_closed, _frozen, _behind_a_proxy])
def test_an_api_that_starts_while_temporal_is_down_revokes_and_later_connects(outage, tmp_path):
    with up() as whole:
        run(["quickstart", tmp_path / "files"])
        doomed, other = create(), create()
    url, (port,) = whole.said["url"], free_ports((0,))
    down = {"HANDOFF_TEMPORAL_ADDRESS": f"127.0.0.1:{port}"}
    with ExitStack() as api:
        with outage(port, tmp_path), BlockingClient(timeout=1) as me:
            api.enter_context(serving("api", "--port", url.rpartition(":")[2], **down))
            me.revoke(doomed, "Stop")
            assert me.get(doomed).state == "revoked"
            assert httpx2.get(f"{url}/readyz", timeout=30, trust_env=False).status_code == 503
            with pytest.raises(Unreachable, match="cannot reach Temporal"):
                me.get(other).approve()
        server = f"server start-dev --headless --port {port} {' '.join(FLAGS)}"
        with running(f"{whole.said['temporal_program']} {server}") as lines:
            assert any("Server:" in line for line in lines)
            with serving("worker", **down):
                assert act(None, other, lambda it: it.approve()).state == "offered"


DIES_AFTER_A_COMMIT = """
import os, signal
from handoff_workbench.activities.results import Result
from handoff_workbench.cli.main import main

Result.after = lambda committed: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


@pytest.mark.parametrize("state", ["started", "completed"])
def test_a_worker_killed_between_a_commit_and_the_end_of_its_task_applies_it_once(tmp_path, state):
    with ExitStack() as stack:
        temporal = stack.enter_context(up(HANDOFF_HOME=str(tmp_path / "lends-its-temporal")))
        address = temporal.said["temporal_address"]
        shared = {"HANDOFF_TEMPORAL_ADDRESS": address, "HANDOFF_TASK_QUEUE": "ours"}
        with up(**shared) as whole:
            run(["quickstart", tmp_path / "files"])
            name = create(hold=True)
            for who, step in list(STEPS.values())[: list(STEPS).index(state)]:
                act(who, name, step)
        port = whole.said["url"].rpartition(":")[2]
        stack.enter_context(serving("api", "--port", port, **shared))
        with serving("-c", DIES_AFTER_A_COMMIT, "worker", program=sys.executable, **shared) as it:
            moved = act(STEPS[state][0], name, STEPS[state][1])
            assert (it.wait(60), moved.state != state) == (-signal.SIGKILL, True)
        with serving("worker", **shared), BlockingClient("triage") as triage:
            handoff = triage.get(name)
            assert handoff.result().output == "done"
            ending, outcomes = asyncio.run(_ending_and_outcomes(address, name))
            assert ending["receipt"] == json.loads(handoff.export())["receipts"][name]
            assert handoff.check().receipt.events == 8
            assert [each for each in outcomes if "repeat" in each or "refused" in each] == [
                f"{'complete by reviewer' if state == 'started' else 'verify by triage'}:"
                f" {moved.state} (a repeat)"
            ]


async def _ending_and_outcomes(address, name):
    workflow = (await Client.connect(address)).get_workflow_handle(name)
    ending = await workflow.result()
    return ending, [result.get("outcome", "") for _, result in await local_activities(workflow)]
