"""The TypeScript client on one side of a handoff, and the Python client on the other."""

import asyncio
import json

import pytest

from handoff_workbench.api import exporting
from handoff_workbench.api.routes import evidence
from handoff_workbench.client import Unfinished
from handoff_workbench.client._local.key_files import write_key
from handoff_workbench.core.evidence.bundle import read_bundle
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.ledger.export import steps
from handoff_workbench.ledger.export.bundle import write_bundle

from ..live import eventually
from ..tenant import READ_ONLY, TRIAGES
from .node import running, said

pytestmark = pytest.mark.slow

TERMS = {"to": "reviewer", "goal": "Review the lockfile", "authority": READ_ONLY}
AWKWARD = {"ü😀": [1.5, 1e-7, 100.0, -0.0, "\u2028\x7f"], "\uffff": None, "10": {}, "9": False}


async def offered(live, **terms):
    handoff = await live.client("triage").delegate(**TERMS | terms)
    await (await live.client("omar").get(handoff.id)).approve()
    return handoff


async def approved_and_taken(live, handoff_id):
    await (await live.client("omar").get(handoff_id)).approve()
    return (await live.client("reviewer").get(handoff_id)).take()


async def test_a_python_sender_and_a_typescript_receiver(live):
    code = """
    await (await firstOffer()).take(async (task) => {
      say([task.packet.goal, task.approvers]);
      await task.complete(task.context, { evidence: [{ kind: "log" }], uncertainty: ["a bit"] });
    });
    """
    async with running(code, **live.settings) as read_line:
        handoff = await offered(live, context=AWKWARD)
        assert await read_line() == ["Review the lockfile", ["omar"]]
        result = await handoff.result()
    assert (result.output, result.evidence) == (AWKWARD, ({"kind": "log"},))
    assert result.notes.uncertainty == ("a bit",)
    assert (await handoff.check()).receipt.receiver == "reviewer"


async def test_a_typescript_sender_and_a_python_receiver(live):
    code = """
    const handoff = await connect("triage").delegate(given);
    say(handoff.id);
    say(await handoff.result());
    say(await handoff.export());
    """
    async with running(code, TERMS | {"context": AWKWARD}, **live.settings) as read_line:
        async with await approved_and_taken(live, await read_line()) as task:
            await task.complete(task.context, evidence=["seen"])
        result, bundle = await read_line(), read_bundle(json.dumps(await read_line()))
    assert (result["output"], result["evidence"]) == (AWKWARD, ["seen"])
    assert result["receipt"] == check_export(bundle, live.tenant.trust).receipts[task.id].plain()


async def test_a_plain_key_signs_too(live):
    signer = live.tenant.new_signer("edge", "Ed25519")
    await live.do(live.tenant.enrolment("admin", signer))
    write_key(live.home.key_file("edge"), "edge", signer.key)
    handoff = await offered(live, to="edge")
    code = """say(await (await connect("edge").get(given)).take((task) => task.complete(0)));"""
    await said(code, handoff.id, **live.settings)
    assert (await handoff.result()).output == 0


async def test_a_rerun_with_its_key_finds_the_handoff_whichever_client_made_it(live):
    terms = TERMS | {"key": "pr-431", "context": {"pr": 431}, "deadline": "10m"}
    first = await live.client("triage").delegate(**terms)
    await live.tenant.grant("ana", "triage", TRIAGES, live.tenant.root_grant)
    code = """
    const again = (changes) => connect("triage").delegate({ ...given, ...changes });
    const refused = (changes) => failure(() => again(changes));
    say([(await again()).id, await refused({ goal: "Other" }), await refused({ key: "new" })]);
    """
    same, changed, unclear = await said(code, terms, **live.settings)
    assert (same, changed[:2]) == (first.id, ["Refused", "key_reused"])
    assert "holds several grants" in unclear[2]


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"authority": READ_ONLY | {"depth": 3}}, "Refused", "asks for more than triage holds"),
        ({"authority": READ_ONLY | {"expires": "30"}}, "InvalidInput", "such as 90m"),
        ({"authority": READ_ONLY | {"budget": {"calls": None}}}, "InvalidInput", "budget.calls"),
        ({"deadline": "2027-03-04T17:00"}, "InvalidInput", "17:00Z"),
        ({"dead_line": "1h"}, "Refused", "dead_line"),
        ({"context": {"db": {"password": "hunter2"}}}, "Refused", "says that it is a secret"),
        ({"context": "\ud800"}, "InvalidInput", "not a JSON value"),
        ({"to": "no\x1bbody"}, "Refused", "is not a name"),
    ],
)
async def test_bad_terms_are_named_and_create_nothing(live, changes, error, words):
    code = """say(await failure(() => connect("triage").delegate(given)));"""
    name, _, message = await said(code, TERMS | changes, **live.settings)
    assert (name, words in message, "\x1b" in message) == (error, True, False), message
    assert [each async for each in live.client("audrey").handoffs()] == []


async def test_a_result_that_fails_inspection_can_be_fixed(live):
    handoff = await offered(live, output_schema={"type": "integer"})
    code = """
    await (await firstOffer()).take(async (task) => {
      const refused = (output) => failure(() => task.complete(output));
      say([await refused(new Map()), await refused("two")]);
      await task.complete(2);
    });
    """
    no_json, wrong = await said(code, **live.settings)
    assert (no_json[0], wrong[0]) == ("InvalidInput", "NeedsRework")
    assert (await handoff.result()).output == 2


@pytest.mark.parametrize(
    ("work", "reason"), [("{ throw new TypeError('sk-x'); }", "with TypeError"), ("1", "without a")]
)
async def test_work_that_stops_fails_the_handoff_and_keeps_the_errors_text(live, work, reason):
    handoff = await offered(live)
    assert await said(
        f"say(await failure(async () => (await firstOffer()).take(() => {work})));", **live.settings
    )
    with pytest.raises(Unfinished, match=reason) as ended:
        await handoff.result()
    assert "sk-x" not in str(ended.value)


async def test_the_lease_is_kept_and_a_revocation_aborts_the_signal(live):
    handoff = await offered(live, bounds={"lease": "3s"})
    code = """
    const working = async (task) => {
      say("working");
      await new Promise((resolve) => task.signal.addEventListener("abort", resolve));
    };
    say(await failure(async () => (await firstOffer()).take(working)));
    """
    async with running(code, **live.settings) as read_line:
        await read_line()
        await asyncio.sleep(5)
        await handoff.refresh()
        assert (handoff.state, handoff.status.rounds.lapses) == ("started", 0)
        await (await live.client("ana").get(handoff.id)).revoke("stop\x1b")
        assert (await read_line())[2].endswith("It is revoked: stop\\u{1b}")


async def test_of_two_who_take_one_offer_one_works_and_a_claim_can_be_resumed(live):
    handoff, claimed = await offered(live), await offered(live)
    await (await live.client("reviewer").get(claimed.id)).claim()
    code = """
    const both = await Promise.all([0, 1].map(() => connect("reviewer").get(given[0])));
    const tries = both.map((it) => failure(() => it.take((task) => task.complete("once"))));
    await (await connect("reviewer").get(given[1])).resume((task) => task.complete("resumed"));
    say((await Promise.all(tries)).map((it) => it?.[0] ?? "worked").sort());
    """
    assert await said(code, [handoff.id, claimed.id], **live.settings) == ["Refused", "worked"]
    assert [(await each.result()).output for each in (handoff, claimed)] == ["once", "resumed"]


async def test_a_packet_with_an_unsourced_fact_is_rejected(live):
    handoff = await offered(live, facts=["It is safe"])
    code = "say(await failure(async () => (await firstOffer()).take(() => process.exit(1))));"
    assert (await said(code, **live.settings))[0] == "Unfinished"
    with pytest.raises(Unfinished, match="names no source"):
        await handoff.result()


async def test_a_task_delegates_within_its_handoff_and_keeps_the_work(live):
    deep = await live.tenant.grant("admin", "triage", TRIAGES | {"depth": 2})
    terms = {"authority": READ_ONLY | {"depth": 1}, "constraints": ["Read only"], "parent": deep.id}
    handoff = await offered(live, **terms)
    code = """
    await (await firstOffer()).take(async (task) => {
      const child = await task.delegate({ ...given, to: "eve", goal: "Look one up" });
      say(child.id);
      await task.complete((await child.result()).output);
    });
    """
    async with running(code, TERMS, **live.settings) as read_line:
        child = await live.client("omar").get(await read_line())
        await child.approve()
        async with (await live.client("eve").get(child.id)).take() as task:
            await task.complete("found")
        assert (await handoff.result()).output == "found"
    assert child.packet.inherited_terms.replace(
        trace=None
    ) == handoff.packet.inherited_terms.replace(trace=None)
    assert child.packet.trace.id == handoff.packet.trace.id


async def test_a_sender_reworks_cancels_and_stops_waiting(live):
    code = """
    const handoff = await connect("triage").delegate(given);
    const gaveUp = await failure(() => handoff.result({ signal: AbortSignal.timeout(300) }));
    say([handoff.id, gaveUp[0]]);
    await handoff.wait(["completed"]);
    await handoff.rework(`not ${(await handoff.returned()).output}`);
    await handoff.cancel();
    say([handoff.status.feedback, (await failure(() => handoff.result()))[2]]);
    """
    async with running(code, TERMS, **live.settings) as read_line:
        name, gave_up = await read_line()
        async with await approved_and_taken(live, name) as task:
            await task.complete("this")
        assert gave_up == "TimeoutError"
        assert await read_line() == ["not this", f"Handoff {name} did not finish. It is cancelled."]


async def test_a_proof_lets_a_tool_server_guard_the_task(live):
    await live.do(
        live.tenant.signers["admin"].command("amend", identity="eve", add_roles=["tool-server"])
    )
    handoff = await offered(live)
    code = """
    await (await firstOffer()).take(async (task) => {
      say(await task.prove("eve"));
      await new Promise((resolve) => task.signal.addEventListener("abort", resolve));
    }).catch(() => undefined);
    """
    async with running(code, **live.settings) as read_line:
        guard = await live.client("eve").admit(await read_line())
        assert guard.id == handoff.id
        await guard.close()
        await handoff.cancel()


async def test_a_command_outlasts_a_stopped_worker(live):
    code = """say((await connect("triage").delegate(given)).state);"""
    async with live.service.another_api(outcome_wait=0.1) as url:
        await live.service.stop_worker()
        try:
            creating = asyncio.create_task(
                said(code, TERMS, **live.settings | {"HANDOFF_URL": url})
            )
            query = f"HandoffTenant = '{live.tenant.name}'"
            await eventually(lambda: anext(live.service.outside.list_workflows(query), None))
        finally:
            await live.service.start_worker()
        assert await creating == "created"


async def test_bad_settings_say_what_is_wrong_and_never_quote_a_key(live, tmp_path):
    write_key(tmp_path / "locked", "triage", live.tenant.signers["triage"].key, "passphrase")
    key, trust = live.home.key_file("triage").read_text(), live.home.trust_file.read_text()
    good = {"url": live.service.url, "key": key, "trust": trust, "timeout": 0.3}
    cases = [
        ({"key": "\ufeff" + key.replace("\n", "\r\n"), "url": live.service.url + "/"}, None),
        ({"key": key[:-8]}, "the text of a key file"),
        ({"key": (tmp_path / "locked").read_text()}, "no encrypted key"),
        ({"trust": trust.replace(live.tenant.name, "other")}, "handoff trust export"),
        ({"url": "localhost:8400"}, "such as http://"),
    ]
    code = """
    say(await Promise.all(given.map((it) => failure(() => new hw.Client(it).handoffs()))));
    """
    errors = await said(code, [good | changes for changes, _ in cases])
    for error, (_, words) in zip(errors, cases, strict=True):
        assert error is None if words is None else words in error[2]
    assert json.loads(key)["priv"][:12] not in str(errors)


async def test_a_create_without_a_grant_is_counted_and_creates_nothing(live):
    code = """say(await failure(() => connect("eve").delegate(given)));"""
    assert (await said(code, TERMS, **live.settings))[:2] == ["Refused", "no_grant"]
    admin = live.client("admin")
    assert [it.reason async for it in admin.refusals(agent="eve")] == ["eve holds no live grant"]
    assert [it async for it in admin.handoffs()] == []


async def test_a_streamed_bundle_passes_and_one_that_breaks_off_says_what_to_do(live, monkeypatch):
    def unsealed(*arguments, **named):
        return (it for it in write_bundle(*arguments, **named) if b'"seal"' not in it)

    code = """
    const handoff = await connect("triage").get(given.id), trust = hw.readTrust(given.trust);
    const check = async () => (await hw.checkBundle(await handoff.export(), trust)).verifier;
    say(await check().catch((error) => error.message));
    """
    given = {"id": (await live.tenant.reach("verified")).id, "trust": live.tenant.trust.text()}
    monkeypatch.setattr(steps, "STEP_BYTES", 4096)
    monkeypatch.setattr(exporting, "CHUNK_BYTES", 4096)
    async with running(code, given, **live.settings) as read_line:
        assert await read_line() == "triage"
    monkeypatch.setattr(evidence, "write_bundle", unsealed)
    async with running(code, given, **live.settings) as read_line:
        assert "did not arrive whole" in await read_line()
