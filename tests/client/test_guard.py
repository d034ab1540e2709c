"""The guard, against the running service."""

import asyncio
import threading
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import pytest

from handoff_workbench.cli.stack.serving import listen
from handoff_workbench.client import (
    BlockingClient,
    InvalidInput,
    NothingHappened,
    OutcomeUnknown,
    Refused,
    guarded,
)
from handoff_workbench.client.signer import Signer
from handoff_workbench.core.envelope import Envelope
from handoff_workbench.core.keys import PrivateKey

from ..live import eventually
from ..programs import run
from ..tenant import paying

ANA = "ana@acme.example"
LARGE = {"name": "large", "when": {"amount": {"over": "10 USD"}}, "approve": {}}


@dataclass
class Paid:
    number: int
    amount: Decimal


class Bank:
    """What really happened is in `paid`."""

    def __init__(self):
        self.paid, self.fault = [], None

    @guarded("pay", amount="{amount} USD", recipients="{to}", ignore="self")
    async def pay(self, amount, to=ANA) -> Paid:
        if isinstance(self.fault, NothingHappened):
            raise self.fault
        self.paid.append(amount)
        if self.fault:
            raise self.fault
        return Paid(len(self.paid), Decimal(amount))


@guarded("read", resources="shop://acme/{path}", read_only=True)
def read(path=None):
    return f"the text of {path}"


@asynccontextmanager
async def working(live, authority=None, client=None, **manner):
    tenant = live.tenant
    grant = await tenant.funded(100)
    running = await tenant.started(grant, "reviewer", authority or paying(50))
    async with (await (client or live.client("reviewer")).get(running.id)).resume(**manner) as task:
        yield task


@asynccontextmanager
async def refusing(code):
    with pytest.raises(Refused) as no:
        yield no
    assert no.value.code == code, no.value


async def waiting_action(live, who="omar"):
    client = live.client(who)
    return await eventually(lambda: anext(client.actions(state="waiting"), None))


async def reported(live, task):
    reports = [each async for each in live.client("ana").reports(task.id)]
    return [(c.capability, c.refusal, c.observed) for report in reports[::-1] for c in report.calls]


async def test_a_repeat_gets_the_recorded_result_in_the_tools_own_type(live):
    bank = Bank()
    async with working(live) as task:
        first = await bank.pay("12.50")
        assert await bank.pay(amount="12.50", to=ANA) == first == Paid(1, Decimal("12.50"))
        await bank.pay("3")
        async with refusing("exceeds_budget"):
            await bank.pay("35")
        assert (await task.budget())["money"].spent == 1550
    assert bank.paid == ["12.50", "3"]


async def test_tools_that_share_a_capability_are_told_apart_and_a_repeatable_one_runs_again(live):
    ran = []

    def tool(name, **binding):
        def run(issue):
            ran.append(name)

        run.__name__ = name
        return guarded("pay", **binding)(run)

    async with working(live):
        for each in (tool("open"), tool("close"), tool("save", repeatable=True)) * 2:
            await asyncio.to_thread(each, 7)
        await asyncio.to_thread(tool("charge", key="{issue}"), 7)
        async with refusing("key_reused"):
            await asyncio.to_thread(tool("refund", key="{issue}"), 7)
    assert ran == ["open", "close", "save", "save", "charge"]


async def test_a_retry_under_another_handoff_asks_anew_and_can_still_check(live):
    ran = []

    @guarded("pay", amount="20 USD", key="{order}", check=lambda order: "found")
    async def refund(order):
        ran.append(order)
        raise ConnectionError

    await live.tenant.set_policy(actions=LARGE)
    async with working(live):
        first = asyncio.create_task(refund(1042))
        await waiting_action(live)
        async with working(live) as retry:
            second = asyncio.create_task(refund(1042))
            async with refusing("wrong_state"):
                await first
            action = await waiting_action(live)
            assert action.status.link == retry.id
            await action.approve()
            with pytest.raises(ConnectionError):
                await second
        assert await refund(1042) == "found"
    assert ran == [1042]


async def test_the_same_call_made_many_times_at_once_runs_once(live):
    bank = Bank()
    async with working(live):
        results = await asyncio.gather(*(bank.pay(5) for _ in range(8)), return_exceptions=True)
    assert bank.paid == [5]
    assert {type(each) for each in results} <= {Paid, OutcomeUnknown}


async def test_after_an_error_the_outcome_is_unknown_until_a_person_settles_it(live):
    bank = Bank()
    async with working(live) as task:
        for amount, done, paid in [(5, True, [5]), (7, False, [5, 7, 7])]:
            bank.fault = TimeoutError("card 4111 did not answer")
            with pytest.raises(TimeoutError):
                await bank.pay(amount)
            bank.fault = None
            with pytest.raises(OutcomeUnknown) as unknown:
                await bank.pay(amount)
            action = await live.client("ana").action(unknown.value.action.id)
            assert (action.state, action.status.last.reason) == (
                "unknown",
                "the tool stopped with TimeoutError",
            )
            assert (await task.budget())["money"].unsettled == 100 * amount
            await action.settle(done=done, result={"number": 1, "amount": 5} if done else None)
            assert (await bank.pay(amount)).amount == amount
            assert bank.paid == paid


async def test_a_tool_that_knows_that_nothing_happened_may_run_again(live):
    bank = Bank()
    async with working(live, paying(50, calls=9)) as task:
        bank.fault = NothingHappened()
        with pytest.raises(NothingHappened):
            await bank.pay(50)
        bank.fault = None
        await bank.pay(50)
        assert {name: each.spent for name, each in (await task.budget()).items()} == {
            "money": 5000,
            "calls": 2,
        }


@pytest.mark.parametrize(
    ("found", "runs", "result"),
    [("paid", 1, "paid"), (NothingHappened(), 2, "ok"), (None, 1, None), (False, 1, None)],
)
async def test_a_check_settles_what_is_unknown_if_it_can_tell(live, found, runs, result):
    calls = []

    def look_up(order):
        if isinstance(found, Exception):
            raise found
        return found

    @guarded("pay", amount="1 USD", key="refund:{order}", check=look_up)
    def refund(order):
        calls.append(order)
        if len(calls) == 1:
            raise ConnectionError
        return "ok"

    async with working(live):
        with pytest.raises(ConnectionError):
            await asyncio.to_thread(refund, 1042)
        try:
            assert await asyncio.to_thread(refund, 1042) == result
        except OutcomeUnknown:
            assert result is None
    assert len(calls) == runs


async def test_the_rest_of_a_reservation_returns_and_an_odd_result_is_still_settled(live):
    @guarded("pay", amount="{most} USD", used=lambda result: {"money": result.cost})
    async def buy(most, cost):
        return type("Opaque", (), {"cost": cost})()

    async with working(live) as task:
        await buy(10, "4 USD")
        await buy(10, "11 USD")
        assert (await task.budget())["money"].spent == 1400
        async with refusing("already_exists"):
            await buy(10, "4 USD")


async def test_a_call_is_checked_on_the_values_that_will_really_run(live):
    ran = []

    @guarded("pay", recipients="{to}", ignore="session")
    async def notify(text, session=None, to="eve@other.example", **more):
        ran.append(text)

    async with working(live):
        for call, code in [
            (lambda: notify("by default"), "exceeds_authority"),
            (lambda: notify("no recipient", to=None), "unbound"),
            (lambda: notify("one of two", to=[ANA, "eve@other.example"]), "exceeds_authority"),
            (lambda: notify("read once", to=iter([ANA])), "unbound"),
            (lambda: notify("deep down", to=ANA, extra={"rows": iter([])}), "unbound"),
            (lambda: asyncio.to_thread(read, b"../billing"), "unbound"),
            (lambda: notify("opaque", to=ANA, extra=object()), "unbound"),
            (lambda: notify("not JSON", to=ANA, extra=2**60), "unbound"),
            (lambda: notify("too long", to=ANA, extra="x" * 2**20), "unbound"),
            (lambda: asyncio.to_thread(read), "unbound"),  # it leaves out its resource
            (lambda: asyncio.to_thread(read, "../billing"), "exceeds_authority"),
        ]:
            async with refusing(code):
                await call()
        await notify("fine", threading.Lock(), ANA)
    assert ran == ["fine"]
    async with refusing("no_grant"):
        await notify("under no guard", to=ANA)


def test_a_binding_that_does_not_fit_its_tool_is_refused_when_it_is_applied():
    def lines(path):
        yield path

    with pytest.raises(InvalidInput, match="no parameter pth; did you mean path"):
        guarded("read", resources="{pth}")(lambda path: None)
    with pytest.raises(InvalidInput, match="generator"):
        guarded("read", resources="{path}")(lines)
    with pytest.raises(InvalidInput, match="is fixed text"):
        guarded("pay", recipients="to")(lambda to: None)
    for method in (lambda self, amount: None, Bank().__init__):
        with pytest.raises(InvalidInput, match="is a method"):
            guarded("pay")(method)


async def test_objects_are_told_apart_by_what_the_binding_names(live):
    class Account:
        def __init__(self, owner):
            self.owner = owner

        @guarded("pay", recipients="{self.owner}")
        async def pay(self, amount):
            return self.owner

    async with working(live):
        for owner in (ANA, "omar@acme.example"):
            assert await Account(owner).pay(2) == owner


def test_equal_arguments_give_the_same_json_in_every_process():
    code = (
        "from handoff_workbench.client.guard.values import *; print(argument_json([{*'abcdef'}]))"
    )
    said = {run(f'python -c "{code}"', PYTHONHASHSEED=seed).stdout for seed in "12"}
    assert said == {f"{[list('abcdef')]}\n"}


async def test_nothing_happened_speaks_only_for_the_tool_that_raised_it(live):
    @guarded("read", read_only=True)
    async def notify():
        raise NothingHappened

    @guarded("pay", amount="40 USD")
    async def pay_and_notify():
        await notify()

    async with working(live):
        for error in (NothingHappened, OutcomeUnknown):
            with pytest.raises(error):
                await pay_and_notify()


async def test_a_call_that_had_no_effect_can_be_corrected_under_its_key(live):
    @guarded("pay", recipients="{to}", key="{order}")
    async def refund(order, to):
        if to != ANA:
            raise NothingHappened
        return to

    async with working(live):
        with pytest.raises(NothingHappened):
            await refund(1, "anna@acme.example")
        assert await refund(1, ANA) == ANA
        for other in ((1, "anna@acme.example"), ("1/", ANA)):
            async with refusing("key_reused") as no:
                await refund(*other)
            assert 'the key "1" belongs to' in str(no.value)


async def test_work_that_would_run_after_the_guard_has_left_does_not_run(live):
    async with working(live) as task:
        with pytest.raises(InvalidInput, match="use async def"):
            guarded("read", read_only=True)(lambda: asyncio.sleep(0))()
        with pytest.raises(InvalidInput, match="as the amount"):
            await task.require("pay", counts={"money": "900 USD"})


async def test_reads_that_use_no_budget_stay_local_and_are_reported_together(live):
    async with working(live) as task:
        assert [read(f"orders/{n}") for n in range(30)][-1] == "the text of orders/29"
        async with refusing("exceeds_authority"):
            await task.require("write")
    record = live.tenant.record()
    assert not record["actions"]
    assert len(record["reports"]) < 31 / 2
    assert await reported(live, task) == [("read", None, False)] * 30 + [
        ("write", "exceeds_authority", False)
    ]


async def test_reads_that_are_counted_go_to_the_service_and_are_never_replayed(live):
    async with working(live, paying(50, calls=3)) as task:
        await task.require("pay", amount="2 USD")
        for _ in range(2):
            await asyncio.to_thread(read, "orders/1")
        async with refusing("exceeds_budget"):
            await asyncio.to_thread(read, "orders/1")
        assert (await task.budget())["money"].spent == 200


async def test_a_running_guard_follows_a_new_policy(live):
    async def denied():
        try:
            return not read("orders/1")
        except Refused as no:
            return no.code == "denied"

    async with working(live):
        assert not await denied()
        await live.tenant.set_policy(actions={"name": "freeze", "deny": "Stocktaking"})
        await eventually(denied)


async def test_a_large_payment_waits_for_its_approval_and_a_denial_stays(live):
    bank = Bank()
    await live.tenant.set_policy(actions=LARGE)
    async with working(live):
        paying_out = asyncio.create_task(bank.pay(20))
        action = await waiting_action(live)
        assert (await action.arguments(), bank.paid) == ({"amount": 20, "to": ANA}, [])
        await action.approve()
        await paying_out

        paying_out = asyncio.create_task(bank.pay(21))
        await (await waiting_action(live)).deny("Too much")
        for again in (paying_out, bank.pay(21)):
            async with refusing("denied") as no:
                await again
            assert "Too much" in str(no.value)
    assert bank.paid == [20]


async def test_arguments_that_change_between_the_approval_and_the_call_are_refused(live):
    ran = []

    @guarded("pay", amount="{order.amount} USD", recipients="{order.to}", key="{order.id}")
    async def refund(order):
        ran.append(order)

    await live.tenant.set_policy(actions=LARGE)
    async with working(live) as task:
        order = {"id": 1, "amount": 20, "to": ANA}
        first = asyncio.create_task(refund(order))
        action = await waiting_action(live)
        async with refusing("key_reused") as no:
            await refund(order | {"amount": 30})
        assert "approval and result are for other values" in str(no.value)

        order["to"] = "omar@acme.example"  # in place, while the call waits
        await action.approve()
        async with refusing("stale_digest"):
            await first
        assert (await task.budget())["money"].left == 5000
    assert ran == []


async def test_an_approval_that_never_comes_ends_and_a_new_policy_asks_again(live):
    bank, tenant = Bank(), live.tenant
    await tenant.set_policy(actions=LARGE | {"approve": {"within": "1s"}})
    async with working(live):
        async with refusing("deadline_passed"):
            await bank.pay(20)
        await tenant.set_policy(actions=LARGE)
        again = asyncio.create_task(bank.pay(20))
        await waiting_action(live)
        await tenant.set_policy()
        await again
    assert bank.paid == [20]


async def test_a_revocation_cancels_the_block_and_the_call_in_it(live):
    started, cleaned_up = asyncio.Event(), []

    @guarded("pay", amount="5 USD")
    async def slow():
        started.set()
        try:
            await asyncio.Future()
        finally:
            cleaned_up.append(await asyncio.sleep(0, "yes"))

    async def work():
        async with working(live):
            await slow()

    worker = asyncio.create_task(work())
    await started.wait()
    (grant, *_) = await live.client("ana").grants("triage")
    await live.client("ana").revoke(grant.id, "Wrong customer")
    async with refusing("revoked") as no:
        await worker
    assert "ana revoked it at" in str(no.value)
    assert cleaned_up == ["yes"]
    assert (await anext(live.client("ana").actions())).state == "unknown"


async def test_sync_work_stops_at_its_next_check(live):
    running = await live.tenant.started(await live.tenant.funded(100), "reviewer", paying(50))
    busy = threading.Event()

    def work():
        with (
            BlockingClient("reviewer", url=live.service.url) as me,
            me.get(running.id).resume() as task,
        ):
            task.require("pay", amount="1 USD")
            while read("orders/1"):
                busy.set()
                threading.Event().wait(0.01)

    worker = asyncio.create_task(asyncio.to_thread(work))
    await asyncio.to_thread(busy.wait, 60)
    await live.client("admin").revoke("reviewer", "Its host was broken into")
    async with refusing("revoked"):
        await worker
    await live.reaches(running, "revoked")


async def test_a_guard_that_cannot_reach_the_service_refuses_until_it_can(live):
    with listen(0) as probe:
        port = probe.getsockname()[1]

    async def verdict():
        try:
            return read("orders/1") and "allowed"
        except Refused as no:
            return no.code

    async def says(wanted):
        return await verdict() == wanted

    async with AsyncExitStack() as api:
        client = live.client(
            "reviewer", url=await api.enter_async_context(live.service.another_api(port))
        )
        async with working(live, client=client, confirm_within=1.5):
            await eventually(lambda: says("allowed"))
            await api.aclose()
            await eventually(lambda: says("unconfirmed"))
            async with refusing("unconfirmed"):
                await Bank().pay(1)
            await api.enter_async_context(live.service.another_api(port))
            await eventually(lambda: says("allowed"))


async def test_observe_mode_only_reports(live):
    bank = Bank()
    async with working(live, observe=True) as task:
        await bank.pay(5)
        await bank.pay(500)
        assert read() == "the text of None"
        assert (await task.budget())["money"].left == 5000
    assert bank.paid == [5, 500]
    assert await reported(live, task) == [
        ("pay", None, True),
        ("pay", "exceeds_authority", True),
        ("read", "unbound", True),
    ]


async def test_a_guard_works_under_a_grant_and_sees_it_topped_up(live):
    bank, grant = Bank(), await live.tenant.grant("admin", "eve", paying(10))
    async with live.client("eve").guard() as guard:
        await bank.pay(8)
        async with refusing("exceeds_budget"):
            await bank.pay(7)
        await live.client("admin").top_up(guard.id, {"money": "5 USD"})
        await bank.pay(7)
    assert await live.tenant.balance(grant) == {"spent": 15}
    async with refusing("no_grant"), live.client("ana").guard(live.tenant.triages_grant.id):
        pass


# A tool server, here eve, that does not trust the agent


async def test_a_tool_server_admits_a_caller_once_and_then_checks_its_calls(live):
    bank, server = Bank(), live.client("eve")
    async with working(live) as task:
        async with refusing("not_allowed"):  # or any agent could borrow the authority
            await server.admit(task.prove(to="eve"))
        await live.client("admin").amend("eve", add_roles=["tool-server"])
        proof = task.prove(to="eve")
        guard = await server.admit(proof)
        async with refusing("key_reused"):
            await server.admit(proof)
        with guard.applied():
            await bank.pay(5)
            async with refusing("exceeds_authority"):
                await bank.pay(5, "eve@other.example")
            bank.fault = TimeoutError()
            with pytest.raises(TimeoutError):
                await bank.pay(6)
        unknown = await anext(live.client("reviewer").actions(state="unknown"))
        assert (guard.holder, unknown.status.guard) == ("reviewer", "eve")
        async with refusing("not_allowed"):  # or the agent could have its money twice
            await unknown.settle(done=False)
        async with refusing("not_found"):
            await server.get(task.id)
        await task.complete("done")

    async def halted():
        with guard.applied():
            try:
                return not read("orders/1")
            except Refused as no:
                return no.code == "not_live"

    await eventually(halted)


async def test_a_tool_server_turns_away_whoever_cannot_prove_holding_the_key(live):
    server, signers = live.client("eve"), live.tenant.signers
    await live.client("admin").amend("eve", add_roles=["tool-server"])
    async with working(live) as task:
        status = (await live.client("ana").get(task.id)).status

        def proof(signer, **changes):
            fields = {
                "link": task.id,
                "digest": status.digest,
                "claim": status.claim,
                "guard": "eve",
            }
            return signer.command(
                "appoint", life=timedelta(minutes=1), **fields | changes
            ).envelope.text()

        borrowed = Envelope.model_validate_json(proof(signers["triage"])).signatures
        for text, code in [
            ("let me in", "malformed"),
            (None, "malformed"),
            (live.tenant.signing("reviewer", "fail", status).envelope.text(), "malformed"),
            (task.prove(to="triage"), "not_allowed"),
            (proof(signers["triage"]), "no_grant"),
            (proof(Signer(live.tenant.name, "reviewer", PrivateKey.generate())), "unknown_signer"),
            (
                Envelope.model_validate_json(task.prove("eve")).but(signatures=borrowed).text(),
                "bad_signature",
            ),
            (proof(signers["reviewer"], claim=status.digest), "stale_claim"),
            (proof(signers["reviewer"], valid_until=status.created_at), "command_expired"),
        ]:
            async with refusing(code):
                await server.admit(text)
        assert (await live.get("eve", f"/v1/links/{task.id}/bundle")).status_code == 404


async def test_a_tool_server_drops_a_caller_whose_key_is_revoked(live):
    tenant, admin = live.tenant, live.client("admin")
    await admin.amend("eve", add_roles=["tool-server"])
    stolen, spare = (Signer(tenant.name, "scout", PrivateKey.generate()) for _ in "12")
    keys = [stolen.key.public, spare.key.public]
    await tenant.by_admin("enrol", identity={"name": "scout", "kind": "agent", "keys": keys})
    grant, life = await tenant.grant("admin", "scout", paying(10)), timedelta(minutes=1)
    proofs = [
        each.command("appoint", life=life, link=grant.id, digest=grant.digest, guard="eve")
        for each in (stolen, spare)
    ]
    thiefs, owners = [await live.client("eve").admit(each.envelope.text()) for each in proofs]
    await admin.revoke("scout", "Stolen", public_key=stolen.key.public.id)

    async def halted():
        try:
            return await thiefs.require("read")
        except Refused as no:
            return no.code == "revoked"

    await eventually(halted)
    await owners.require("pay", amount="1 USD")
