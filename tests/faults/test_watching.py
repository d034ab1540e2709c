"""What an SRE sees of real processes: probes, metrics, traces and logs, and how they stop."""

import asyncio
import json
import re
import signal

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from handoff_workbench.core.protocol.batch import Request

from ..fake_servers import Receiver
from ..live import eventually
from ..tenant import batch_of, paying
from .cluster import cluster

pytestmark = pytest.mark.slow

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture(scope="module")
async def running(tmp_path_factory):
    collector = Receiver()
    await collector.up()
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url(""), "OTEL_BSP_SCHEDULE_DELAY": "100"}
    async with cluster(tmp_path_factory.mktemp("cluster"), each=1, **settings) as it:
        it.collector, (it.api,), (it.worker,) = (
            collector,
            it.processes["api"],
            it.processes["worker"],
        )
        yield it
    await collector.down()


async def post(running, command):
    body = Request(commands=(command,)).text()
    return await running.http.post(f"{running.urls[0]}/v1/commands", content=body, timeout=60)


async def metrics(running, process):
    text = (await running.http.get(f"{process.watch}/metrics")).text
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return {
        " ".join([it.name.removeprefix("handoff_"), *it.labels.values()]): it.value
        for it in samples
    }


async def readiness(running):
    """Ask as the chart's probes do."""
    api, worker = f"{running.api.watch}/readyz", f"{running.worker.watch}/readyz"
    asked = map(running.http.get, (f"{api}?exclude=temporal&exclude=worker", worker))
    return [each.status_code for each in await asyncio.gather(*asked)]


async def test_a_command_shows_in_metrics_logs_and_the_packets_trace_but_its_context_nowhere(
    running,
):
    tenant, trace = running.tenant, f"00-{TRACE}-{SPAN}-00"
    create = tenant.sign_create(goal="Tune the xylophone", context="Zebedee", trace=trace)
    handoff = await tenant.get((await post(running, create)).json()["outcomes"][0]["subject"])
    await post(running, create)
    await post(running, tenant.sign("eve", "claim", handoff))
    junk = batch_of(tenant.sign("eve", "claim", handoff)).request.plain() | {"Zebedee": 1}
    await running.temporal.get_workflow_handle(handoff.id).signal("claim", junk)

    found = await metrics(running, running.api)
    counted = ("create accepted", "create repeat", "claim refused")
    assert [found[f"commands_total {each}"] for each in counted] == [1, 1, 1]
    assert found["refusals_total wrong_receiver"] == found["open created"] == 1
    assert found["longest_wait_seconds created"] > 0

    async def spans():
        sent = [ExportTraceServiceRequest.FromString(each.sent) for each in running.collector.got]
        all_ = [s for it in sent for r in it.resource_spans for c in r.scope_spans for s in c.spans]
        return len(all_) >= 3 and all_  # a repeat has none

    ours = await eventually(spans)
    parents = {(each.trace_id.hex(), each.parent_span_id.hex()) for each in ours}
    assert parents == {(TRACE, handoff.packet.trace.traceparent[36:52])}
    assert {each.name for each in ours} == {"handoff create", "handoff commit", "handoff claim"}

    async def logs():
        text = running.api.log.read_text() + running.worker.log.read_text()
        return "Ignored a signal" in text and text

    text = await eventually(logs)
    claim = {"message": "claim", "signer": "eve", "code": "wrong_receiver", "trace_id": TRACE}
    assert any(claim.items() <= line.items() for line in map(json.loads, text.splitlines()))
    assert not re.search("Zebedee|xylophone", text + str(ours))


async def test_the_lags_grow_while_no_worker_runs_and_sigterm_answers_who_waits(running):
    tenant = running.tenant
    grant = await tenant.funded(5)
    await post(running, tenant.sign_create(parent=grant, authority=paying(1)))
    running.worker.popen.send_signal(signal.SIGTERM)
    assert await asyncio.to_thread(running.worker.popen.wait) == 0
    await post(running, tenant.sign_revoke("ana", grant))
    found = await metrics(running, running.api)
    assert min(found["log_lag_seconds"], found["ledger_lag_seconds"]) > 0

    waiting = asyncio.create_task(post(running, tenant.sign_create()))
    await asyncio.sleep(1)
    running.api.popen.send_signal(signal.SIGTERM)
    assert (await waiting).status_code == 202
    assert await asyncio.to_thread(running.api.popen.wait) == 0
    await asyncio.gather(running.api.start(), running.worker.start())

    async def caught_up():
        found = await metrics(running, running.worker)
        return found["log_lag_seconds"] == found["ledger_lag_seconds"] == 0

    await eventually(caught_up)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize(("part", "ready"), [("postgresql", [503, 503]), ("temporal", [200, 503])])
async def test_while_a_server_is_down_callers_get_503_and_nothing_is_half_done(
    running, part, ready, how
):
    (server,), create = running.processes[part], running.tenant.sign_create()
    name = "ledger" if part == "postgresql" else part

    async def is_reported():
        is_counted = (await metrics(running, running.api))[f"reachable {name}"] == 0
        return is_counted and await readiness(running) == ready

    server.send(how)
    try:
        answer = await post(running, create)
        assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")
        await eventually(is_reported)  # readiness is cached for a moment
        assert (await running.http.get(f"{running.worker.watch}/healthz")).is_success
    finally:
        await (server.kill(0) if how == signal.SIGKILL else server.stop(0))

    async def accepted():
        return (answer := await post(running, create)).status_code == 200 and answer

    assert (await eventually(accepted)).json()["outcomes"][0]["version"] == 1
    password = re.search(r":(\w+)@", running.database)[1]
    logs = running.api.log.read_text() + running.worker.log.read_text()
    assert all(json.loads(line)["level"] for line in logs.splitlines())
    assert not any(it in logs for it in (password, running.settings["HANDOFF_PAYLOAD_KEYS"]))
