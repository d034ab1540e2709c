"""What each format version left behind still opens: histories, a ledger and a bundle."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import (
    Interceptor,
    Replayer,
    WorkflowInboundInterceptor,
    WorkflowOutboundInterceptor,
)

from handoff_workbench.core.base.encoding import from_base64
from handoff_workbench.core.crypto.keys import PrivateKey
from handoff_workbench.core.evidence.bundle import read_bundle
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.core.identity.service_keys import Keyring
from handoff_workbench.core.identity.trust import Trust
from handoff_workbench.core.state.lifecycle import TRANSITIONS, State
from handoff_workbench.ledger import Ledger, lookups
from handoff_workbench.ledger.db import copying
from handoff_workbench.worker.upgrade import reset_point
from handoff_workbench.worker.worker import RUNNER
from handoff_workbench.workflows import DATA_CONVERTER, HandoffWorkflow
from handoff_workbench.workflows.notice import NoticeWorkflow

from ..invariants import check_invariants, one_moment
from ..programs import ROOT
from .record import HERE

GOLDEN = {file.parent.name: json.loads(file.read_text()) for file in HERE.glob("v*/golden.json")}
HISTORIES = [(version, name) for version, it in GOLDEN.items() for name in it["histories"]]


def stored(version, name):
    return gzip.decompress((HERE / version / f"{name}.gz").read_bytes()).decode()


def keyring_of(version):
    seeds = [from_base64(each, url=True) for each in GOLDEN[version]["throwaway_service_keys"]]
    return Keyring({key.public.id: key for key in map(PrivateKey, seeds)}.get)


class Steps(Interceptor):
    """Each activity that the workflow asks for, and the outcome that it reads from the result."""

    def __init__(self):
        self.found = {"steps": [], "ending": None}

    def workflow_interceptor_class(self, _):
        found = self.found

        def watched(given, handle):
            def note(_):
                if not (handle.cancelled() or handle.exception()):
                    result = handle.result()
                    found["steps"].append([given.activity, result and result.outcome])

            handle.add_done_callback(note)
            return handle

        class Outbound(WorkflowOutboundInterceptor):
            def start_activity(self, given):
                return watched(given, super().start_activity(given))

            def start_local_activity(self, given):
                return watched(given, super().start_local_activity(given))

        class Inbound(WorkflowInboundInterceptor):
            def init(self, outbound):
                super().init(Outbound(outbound))

            async def execute_workflow(self, given):
                result = await super().execute_workflow(given)
                found["ending"] = result and result.state
                return result

        return Inbound


def test_each_format_version_is_stored():
    migrations = (ROOT / "ledger/migrations/versions").glob("v*.py")
    assert GOLDEN.keys() == {file.name.partition("_")[0] for file in migrations}


def history_of(version, name):
    workflow_id = GOLDEN[version]["histories"][name]["id"]
    return WorkflowHistory.from_json(workflow_id, stored(version, f"histories/{name}.json"))


@pytest.mark.parametrize(("version", "name"), HISTORIES)
async def test_a_history_replays_to_its_golden_results_or_is_one_that_the_upgrade_resets(
    version, name
):
    history, steps = history_of(version, name), Steps()

    async def events():
        for event in history.events:
            yield event

    point = await reset_point(events())
    if version == "v1" and not name.startswith("notice"):
        ends = (
            it for it in history.events if it.HasField("workflow_task_completed_event_attributes")
        )
        assert point == next(ends).event_id
        return
    assert point is None
    replayer = Replayer(
        workflows=[HandoffWorkflow, NoticeWorkflow],
        workflow_runner=RUNNER,
        data_converter=DATA_CONVERTER,
        interceptors=[steps],
    )
    await replayer.replay_workflow(history)
    if version != "v1":
        assert {"id": history.workflow_id} | steps.found == GOLDEN[version]["histories"][name]


def test_the_newest_histories_take_every_verb_and_reach_every_state():
    version, verbs, states = max(GOLDEN, key=lambda it: int(it[1:])), set(), set()
    for name in GOLDEN[version]["histories"]:
        for event in history_of(version, name).events:
            verbs.add(event.workflow_execution_signaled_event_attributes.signal_name)
            shown = event.upsert_workflow_search_attributes_event_attributes.search_attributes
            states.add(shown.indexed_fields["HandoffState"].data.decode().strip('"'))
    assert verbs >= {*TRANSITIONS, "reserve", "settle", "review"}
    assert states >= set(State)


@pytest.mark.parametrize("version", GOLDEN)
async def test_a_ledger_opens_whole_and_moves_to_postgresql(version, tmp_path, new_database):
    golden, file, address = GOLDEN[version], tmp_path / "ledger.db", new_database()
    with closing(sqlite3.connect(file)) as db:
        db.executescript(stored(version, "ledger.sql"))
    with closing(Ledger(file)) as ledger, closing(Ledger(address)) as other:
        with one_moment(file) as source:
            await other.write(copying.copy, source)
        for it, place in ((ledger, file), (other, address)):
            found = {
                name: (await it.read(lookups.handoff, name)).state for name in golden["handoffs"]
            }
            assert found == golden["handoffs"]
            check_invariants(place, golden["trust"]["tenant"], keyring_of(version))


@pytest.mark.parametrize("version", GOLDEN)
def test_a_bundle_verifies(version):
    trust = Trust.of(GOLDEN[version]["trust"])
    assert check_export(read_bundle(stored(version, "bundle.json")), trust).checkpoint
