import asyncio
import inspect
import logging
from datetime import timedelta

import httpx2
import pytest

from handoff_workbench import client as public
from handoff_workbench.client import (
    Authority,
    BlockingClient,
    Client,
    InvalidInput,
    NotVerified,
    Refused,
    Result,
    Unfinished,
    Unreachable,
)
from handoff_workbench.client._transport.connection import Connection
from handoff_workbench.client._transport.loop import BackgroundLoop
from handoff_workbench.client._transport.signer import now
from handoff_workbench.client.client import session_of
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.core.crypto.keys import PrivateKey
from handoff_workbench.core.identity.trust import Trust
from handoff_workbench.core.protocol.watching import WatchedOffers
from handoff_workbench.service.serving import listen

from ..tenant import READ_ONLY, TRIAGES

LOCKFILE = "repo://acme/shop/poetry.lock"
TERMS = {"to": "reviewer", "goal": "Review the lockfile", "authority": READ_ONLY}


async def delegated(live, **terms):
    return await live.client("triage").delegate(**(TERMS | terms))


async def offered(live, **terms):
    """The sender's view and the receiver's."""
    sent = await delegated(live, **terms)
    await (await live.client("omar").get(sent.id)).approve()
    return sent, await live.client("reviewer").get(sent.id)


def tamper(live, sql, *values):
    return live.tenant.ledger.write(lambda db: db.exec_driver_sql(sql, values).rowcount)


async def test_a_sender_and_a_receiver_finish_a_handoff(live):
    async def receive():
        offer = await anext(live.client("reviewer").offers())
        async with offer.take() as task:
            await task.require("repo.read", resources=[LOCKFILE])
            await task.complete({"pr": task.context["pr"], "score": 0.5}, evidence=["log", None])
        return task

    receiving = asyncio.create_task(receive())
    handoff = await delegated(live, authority=Authority.parse(READ_ONLY), context={"pr": 431})
    waiting = asyncio.gather(
        handoff.result(), (await live.client("triage").get(handoff.id)).result()
    )
    await (await live.client("omar").get(handoff.id)).approve()
    assert await waiting == [Result({"pr": 431, "score": 0.5}, ("log", None))] * 2
    assert (await receiving).goal == "Review the lockfile"
    assert (await handoff.check()).receipt.approvers == ("omar",)


async def test_code_that_runs_again_gets_the_same_handoff(live):
    first = await delegated(live, key="k", context={"pr": 431}, deadline="10m")
    await live.tenant.grant("admin", "triage", TRIAGES | {"expires": "9d"})  # now a better fit
    again = await delegated(live, key="k", context={"pr": 431}, deadline="10m")
    assert again.status == first.status
    with pytest.raises(Refused) as refusal:
        await delegated(live, key="k", context={"pr": 432}, deadline="10m")
    assert refusal.value.code == "key_reused"


async def test_a_rerun_is_the_same_even_when_its_deadline_would_no_longer_fit(live):
    authority = READ_ONLY | {"expires": now() + timedelta(seconds=602)}
    first = await delegated(live, key="k", authority=authority, deadline="10m")
    await asyncio.sleep(2)
    assert (await delegated(live, key="k", authority=authority, deadline="10m")).id == first.id


async def test_while_no_worker_runs_a_command_is_signalled_once_and_awaited(live):
    sent = await delegated(live)
    async with live.service.another_api(outcome_wait=0.1) as url:
        seen = await live.client("omar", url=url).get(sent.id)
        await live.service.stop_worker()
        approving = asyncio.create_task(seen.approve())
        await asyncio.sleep(1.5)
        await live.service.start_worker()
        await approving
    events = (await live.workflow(sent).fetch_history()).events
    signals = [event.workflow_execution_signaled_event_attributes.signal_name for event in events]
    assert (seen.state, signals.count("approve")) == ("offered", 1)


async def test_a_key_reused_after_the_end_gives_that_ending_at_once(live):
    first = await delegated(live, key="k")
    await (await live.client("omar").get(first.id)).deny("Too soon")
    await live.workflow(first).result()
    with pytest.raises(Unfinished, match=r'omar denied it .* saying "Too soon"') as ending:
        await (await delegated(live, key="k")).result()
    assert (ending.value.status.id, ending.value.status.state) == (first.id, "denied")


async def test_an_invented_receiver_gets_the_list_of_real_ones(live):
    with pytest.raises(Refused) as refusal:
        await delegated(live, to="security-reviewer")
    assert refusal.value.refusal.expected.startswith("one of reviewer, ")
    assert "triage" not in refusal.value.refusal.expected


async def test_a_handoff_that_is_sent_back_is_revised_and_approved_again(live):
    sent, offer = await offered(live, context="kept", deadline="10m")
    await offer.reject("Wrong file")
    with pytest.raises(Unfinished, match="waits for triage to revise"):
        await sent.result()
    before = sent.packet
    await sent.revise(goal="Review the other lockfile")
    assert (sent.state, await sent.context()) == ("created", "kept")
    assert sent.packet.replace(goal=before.goal, context=before.context) == before


async def test_an_approval_is_for_the_view_that_the_approver_has(live):
    sent = await delegated(live)
    seen = await live.client("omar").get(sent.id)
    await sent.revise(to="eve")
    with pytest.raises(Refused) as refusal:
        await seen.approve()
    assert refusal.value.code == "stale_digest"


async def test_a_held_handoff_waits_for_its_offer(live):
    sent, _ = await offered(live, hold=True)
    await sent.wait("approved")
    await sent.offer()
    assert sent.state == "offered"


async def test_a_named_verifier_is_left_to_verify(live):
    sent, offer = await offered(live, verifier="eve")
    async with offer.take() as task:
        await task.complete("done")
    assert ((await sent.result()).output, sent.state) == ("done", "completed")
    verifier = await live.client("eve").get(sent.id)
    assert ((await verifier.result()).output, verifier.state) == ("done", "verified")


async def test_the_fitting_grant_is_found_and_a_long_duration_is_shortened(live, caplog):
    await live.tenant.grant("admin", "triage", {"allow": [], "expires": "9d", "depth": 1})
    with caplog.at_level(logging.WARNING):
        handoff = await delegated(live, authority=READ_ONLY | {"expires": "7d"}, deadline="6d")
    grant = live.tenant.triages_grant
    assert (handoff.packet.parent, handoff.packet.due) == (
        grant.link,
        grant.terms.authority.expires,
    )
    assert "shortened" in caplog.text
    with pytest.raises(Refused, match="handoff grant eve FILE"):
        await live.client("eve").delegate(**TERMS)


async def test_a_grant_under_a_key_is_given_once(live):
    first = await live.client("admin").grant("pia", TRIAGES, key="k")
    await live.client("admin").grant("admin", TRIAGES | {"depth": 3, "expires": "2d"})
    assert await live.client("admin").grant("pia", TRIAGES, key="k") == first


async def test_a_root_grant_to_another_principals_agent_must_be_asked_for(live):
    with pytest.raises(Refused, match="already acts for ana"):
        await live.client("admin").grant("triage", TRIAGES)
    assert (await live.client("admin").grant("triage", TRIAGES, root=True)).principal == "admin"


async def test_require_refuses_outside_the_authority_and_once_completed(live):
    _, offer = await offered(live)
    async with offer.take() as task:
        with pytest.raises(Refused, match=r"secrets\.env"):
            await task.require("repo.read", resources=["repo://acme/shop/secrets.env"])
        await task.complete("done")
        with pytest.raises(Refused, match="is completed"):
            await task.require("repo.read", resources=[LOCKFILE])


@pytest.mark.parametrize(
    ("error", "reason"), [(KeyError("sk-secret"), "with KeyError"), (None, "without a result")]
)
async def test_a_receiver_that_stops_fails_the_handoff(live, error, reason):
    sent, offer = await offered(live)
    try:
        async with offer.take():
            if error:
                raise error
    except KeyError:
        pass
    await sent.refresh()
    assert (sent.state, sent.status.last.reason) == ("failed", f"the receiver stopped {reason}")


async def test_an_interrupted_receiver_resumes(live):
    sent, offer = await offered(live, context="c")
    with pytest.raises(asyncio.CancelledError):
        async with offer.take():
            raise asyncio.CancelledError
    (mine,) = [each async for each in live.client("reviewer").handoffs(state="started")]
    async with mine.resume() as task:
        await task.complete(task.context)
    assert (await sent.result()).output == "c"


async def test_offers_come_once_each_and_oldest_first(live):
    first, second, withdrawn = [(await offered(live))[0] for _ in range(3)]
    await live.tenant.reach("offered", receiver="eve")
    offers = live.client("reviewer").offers()
    assert (await anext(offers)).id == first.id
    await withdrawn.cancel()
    assert (await anext(offers)).id == second.id
    coming = asyncio.ensure_future(anext(offers))
    last, _ = await offered(live)
    assert (await coming).id == last.id


async def test_a_receiver_rejects_a_chain_that_its_trust_file_does_not_vouch_for(live, tmp_path):
    sent, _ = await offered(live)
    ours = live.tenant.trust
    other = Trust.from_keys(ours.tenant, ours.service, PrivateKey.generate().public)
    (tmp_path / "other.json").write_text(other.text())
    offer = await live.client("reviewer", trust_file=tmp_path / "other.json").get(sent.id)
    with pytest.raises(NotVerified, match="first admin"):
        async with offer.take():
            pytest.fail("the work must not start")
    assert offer.state == "rejected"


async def test_context_and_output_that_the_service_changed_are_caught(live):
    swap = "UPDATE attachments SET body = ? WHERE subject = ?"
    sent, offer = await offered(live, context="real")
    await tamper(live, swap, Attachment.salted("planted").text(), sent.id)
    with pytest.raises(NotVerified, match="context"):
        async with offer.take():
            pytest.fail("the work must not start")
    sent, offer = await offered(live)
    async with offer.take() as task:
        await task.complete("real")
    await tamper(live, swap, Attachment.salted("planted").text(), sent.id)
    with pytest.raises(NotVerified, match="output"):
        await sent.result()
    assert sent.state == "completed"


async def test_a_packet_that_the_service_shows_wrongly_is_caught_and_cannot_be_approved(live):
    sent = await delegated(live)
    reword = "UPDATE handoffs SET body = replace(body, ?, ?) WHERE id = ?"
    await tamper(live, reword, "Review the lockfile", "Something harmless", sent.id)
    seen = await live.client("omar").get(sent.id)
    await tamper(live, reword, "Something harmless", "Review the lockfile", sent.id)
    with pytest.raises(NotVerified, match="bear out"):
        await seen.check()
    with pytest.raises(Refused):
        await seen.approve()


async def test_waiting_makes_no_requests_and_can_time_out(live, monkeypatch):
    handoff, paths, request = await delegated(live), [], Connection._request

    def counted(self, method, path, *args, **kwargs):
        paths.append(path.partition("?")[0])
        return request(self, method, path, *args, **kwargs)

    monkeypatch.setattr(Connection, "_request", counted)
    with pytest.raises(TimeoutError):
        await handoff.result(timeout=2)
    assert paths == [f"/v1/handoffs/{handoff.id}", "/v1/watch"]


async def test_a_wait_and_a_command_outlast_a_restart_of_the_api(live):
    async with live.service.another_api() as url:
        sent = await live.client("triage", url=url).delegate(**TERMS)
        seen = await live.client("omar", url=url).get(sent.id)
        waiting = asyncio.create_task(sent.wait("offered"))
        await asyncio.sleep(0.2)
    approving = asyncio.create_task(seen.approve())
    await asyncio.sleep(0.3)
    async with live.service.another_api(port=int(url.rpartition(":")[2])):
        await asyncio.gather(waiting, approving)
    assert sent.status.events == 3


async def test_a_command_whose_reply_is_lost_applies_once(live):
    host, port = live.service.url.removeprefix("http://").split(":")
    lost = []

    async def relay(reader, writer):
        upstream_reader, upstream_writer = await asyncio.open_connection(host, port)

        async def pump(source, sink):
            while data := await source.read(65_536):
                if b'"outcomes"' in data and not lost:
                    lost.append(data)
                    break
                sink.write(data)
            sink.close()

        await asyncio.gather(pump(reader, upstream_writer), pump(upstream_reader, writer))

    sent = await delegated(live)
    async with (
        await asyncio.start_server(relay, "127.0.0.1", 0) as proxy,
        live.client("omar", url=f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}") as omar,
    ):
        seen = await omar.get(sent.id)
        await seen.approve()
    assert (len(lost), seen.state, seen.status.events) == (1, "offered", 3)


async def test_a_service_that_is_not_there_is_unreachable(live):
    with listen(0) as gone:
        url = f"http://127.0.0.1:{gone.getsockname()[1]}"
    with pytest.raises(Unreachable, match="handoff up"):
        await live.client("triage", url=url, timeout=0.2).grants()


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({"to": "Re Viewer"}, "not a name"),
        ({"to": "triage"}, "other than the sender"),
        ({"goal": " "}, "empty"),
        ({"goal": "a\ud800"}, "surrogate"),
        ({"key": "two words"}, "without spaces"),
        ({"context": {"a": object()}}, "context"),
        ({"context": float("nan")}, "context"),
        ({"context": "x" * 2**20}, "1 MiB"),
        ({"deadline": "2h"}, "after the authority expires"),
        ({"authority": {"allow": []}}, "expires: is required"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_arguments_are_named(live, terms, words):
    with pytest.raises(InvalidInput, match=words):
        await delegated(live, **terms)


async def test_a_client_elsewhere_needs_only_the_address_its_key_and_the_trust_file(
    live, monkeypatch, tmp_path
):
    monkeypatch.setenv("HANDOFF_HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("HANDOFF_URL", live.service.url + "/")
    monkeypatch.setenv("HANDOFF_KEY_FILE", str(live.home.key_file("triage")))
    monkeypatch.setenv("HANDOFF_TRUST_FILE", str(live.home.trust_file))
    async with Client() as workbench:
        assert (await workbench.delegate(**TERMS)).packet.sender == "triage"
    with pytest.raises(InvalidInput, match="key of triage, not of omar"):
        Client("omar")
    assert live.home.key_file("triage").stat().st_mode & 0o777 == 0o600
    live.home.key_file("triage").chmod(0o640)
    with pytest.raises(InvalidInput, match="chmod 600"):
        Client()


async def test_the_blocking_client_finishes_a_handoff(live):
    def story():
        place = {"url": live.service.url, "home": live.home.path}
        with (
            BlockingClient("triage", **place) as triage,
            BlockingClient("omar", **place) as omar,
            BlockingClient("reviewer", **place) as reviewer,
        ):
            good, bad = triage.delegate(**TERMS, context=1), triage.delegate(**TERMS, context=0)
            for handoff in omar.handoffs(state="created"):
                handoff.approve()
            offers = reviewer.offers()
            with next(offers).take() as task:
                task.complete(1 / task.context)
            with pytest.raises(ZeroDivisionError), next(offers).take() as task:
                task.complete(1 / task.context)
            bad.wait()
            return good.result().output, good.state, bad.state

    assert await asyncio.to_thread(story) == (1, "verified", "failed")


async def test_closing_a_blocking_client_ends_another_threads_call_with_our_error():
    loop = BackgroundLoop("test")

    async def closed_meanwhile():
        loop.stop()
        await asyncio.Event().wait()

    with pytest.raises(Unreachable, match="closed"):
        await asyncio.to_thread(loop.call, closed_meanwhile())


async def test_a_stream_that_is_not_an_event_stream_is_an_error(live, monkeypatch):
    async def rewritten(path, query, stream, body):
        return httpx2.Response(200, text="data: {}\n\n")

    connection = session_of(live.client("triage")).connection
    monkeypatch.setattr(connection, "_read", rewritten)
    with pytest.raises(Unreachable, match="HTTP 200"):
        await connection.waits.wait(WatchedOffers(offers_after=0))


@pytest.mark.parametrize("name", ["Client", "Handoff", "Task"])
def test_the_blocking_client_has_the_same_members_and_arguments(name):
    def members(kind):
        return {
            member: list(inspect.signature(value).parameters) if callable(value) else None
            for member, value in inspect.getmembers(kind)
            if not member.startswith("_") or (member, name) == ("__init__", "Client")
        }

    assert members(getattr(public, f"Blocking{name}")) == members(getattr(public, name))


def test_every_public_name_can_be_imported():
    assert [getattr(public, name).__name__ for name in public.__all__] == public.__all__
