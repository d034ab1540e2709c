"""Each write is made to fail twice: before its commit, and after it with the reply lost."""

import re
from contextlib import closing, suppress
from datetime import timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError, OperationalError

from handoff_workbench.client._admin.bootstrap import BootstrapCommands
from handoff_workbench.client._local.joining import join
from handoff_workbench.client._transport.connection import Connection
from handoff_workbench.client._transport.signer import Signer, now
from handoff_workbench.core.authority.refusals import Refused
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.core.crypto.keys import PrivateKey
from handoff_workbench.core.identity.destinations import Attempt
from handoff_workbench.core.identity.trust import Trust
from handoff_workbench.core.protocol.commands import Signed
from handoff_workbench.core.protocol.logins import login_id
from handoff_workbench.ledger import (
    Ledger,
    LedgerError,
    audit_log,
    destinations,
    outbox,
    pending,
    sandboxes,
)
from handoff_workbench.ledger.auth import expiring_tokens, invitations, salts, sign_ins
from handoff_workbench.ledger.db import copying
from handoff_workbench.ledger.db.tables import events, metadata
from handoff_workbench.ledger.write import commit, uploads
from handoff_workbench.web.auth import logins, sessions
from handoff_workbench.web.auth.oidc import OidcUser

from ..invariants import one_moment
from ..programs import ROOT
from ..tenant import KEYRING, PATH, SERVICE, batch_of
from ..workflows.steps import finish

pytestmark = pytest.mark.on_both_databases

WRITES = {}
"""For each write function: its argument builder, and the tables that a retry may change."""
LAYERS = ("api", "activities", "cli", "scenarios", "web", "worker")
SECRET = (expiring_tokens.Kind.CHALLENGE, "secret")


def write(function, again=()):
    def register(prepare):
        WRITES[function] = prepare, {*again}
        return prepare

    return register


@write(commit.commit)
async def a_verification_with_its_receipt(tenant):
    verify = tenant.sign("triage", "verify", await tenant.reach("completed"))
    return await tenant.commit_arguments(verify)


@write(commit.commit_failure)
async def a_command_that_keeps_failing(tenant):
    return (batch_of(tenant.sign("omar", "approve", await tenant.reach("created"))),)


@write(commit.commit_handoff_transition)
async def a_deadline(tenant):
    return (await tenant.reach("created")).id, False, now() + timedelta(hours=25)


@write(uploads.save)
async def a_context(tenant):
    return (batch_of(tenant.sign_create(context="private")),)


@write(pending.save_request)
async def an_undecided_command(tenant):
    return batch_of(tenant.sign_create()), now()


@write(pending.drop_pending)
async def a_command_since_decided(tenant):
    await tenant.ledger.write(pending.save_request, *await an_undecided_command(tenant))
    ((_, name),) = await tenant.ledger.read(pending.keys, "command")
    return tenant.name, "command", name


@write(pending.save_notices)
async def an_undelivered_notice(tenant):
    await a_notice(tenant)
    (job,) = await tenant.ledger.read(outbox.due_jobs, now(), 9)
    return (await tenant.ledger.read(destinations.deliveries, tenant.name, job.position, ""),)


@write(uploads.drop_expired)
async def an_unused_context(tenant):
    await tenant.ledger.write(uploads.save, *await a_context(tenant))
    await tenant.ledger.write(lambda db: db.execute(update(uploads.uploads).values(until="2020")))
    return ()


@write(commit.commit_directly)
async def a_payment(tenant):
    payment = {"amount": "5 USD", "recipients": ["bo@acme.example"]}
    return (batch_of(tenant.sign_reserve(await tenant.funded(10), **payment)),)


@write(commit.commit_refusals)
async def a_refusal(tenant):
    return (batch_of(tenant.sign("eve", "claim", await tenant.reach("offered"))),)


@write(commit.commit_system_transition)
async def an_expiry(tenant):
    return tenant.name, tenant.triages_grant.id, now() + timedelta(hours=25)


@write(commit.create_tenant)
async def a_bootstrap(tenant):
    founding = BootstrapCommands.signed_by(
        admin := Signer("another", "admin", PrivateKey.generate())
    )
    trust = Trust.from_keys("another", SERVICE.public, admin.key.public)
    return trust, founding.enrolment.identity, *founding.batches


@write(outbox.delete_jobs)
async def an_outbox_job(tenant):
    await tenant.accepted(tenant.sign_revoke("admin", tenant.root_grant))
    return (await tenant.ledger.read(outbox.due_jobs, now(), 9),)


@write(audit_log.number)
async def a_numbering(tenant):
    await tenant.ledger.write(lambda db: db.execute(update(events).values(cursor=None)))
    return (tenant.name,)


@write(audit_log.sequence)
async def a_checkpoint(tenant):
    return tenant.name, KEYRING


@write(destinations.note)
async def a_notice(tenant):
    target, desk = (
        Attachment.salted({"address": "desk@acme.example"}),
        {"name": "desk", "kind": "email"},
    )
    await tenant.by_admin(
        "set_destination", attachments=(target,), destination=desk, target=target.digest
    )
    return tenant.name, "desk", Attempt(at=now(), trouble=None)


@write(invitations.save)
async def an_invitation(tenant, once=None):
    key, nina = (once or PrivateKey.generate()).public, {"identity": "nina"}
    invite = tenant.signers["admin"].command(
        "invite", public_key=key, newcomer={"kind": "agent"}, **nina
    )
    return (batch_of(invite),)


@write(invitations.accept)
async def an_accepted_invitation(tenant):
    once = tenant.new_signer("nina")
    await tenant.ledger.write(invitations.save, *await an_invitation(tenant, once.key))
    keys = {"replaces": once.key.public.id, "public_key": PrivateKey.generate().public}
    return (batch_of(once.command("rotate", identity="nina", **keys)),)


@write(salts.create)
async def a_first_action(tenant):
    return await tenant.reader("triage"), (await tenant.funded(10)).id


@write(expiring_tokens.issue)
async def a_challenge(tenant):
    return *SECRET, now() + timedelta(minutes=5), "open"


@write(expiring_tokens.consume)
async def a_challenge_response(tenant):
    await tenant.ledger.write(expiring_tokens.issue, *await a_challenge(tenant))
    return SECRET


@write(logins._admit, again=["tickets"])  # a new login ends the link of the one before
async def a_login(tenant):
    await tenant.set_policy(login={"groups": {"Staff": {}}})
    service = SimpleNamespace(signer=lambda db, name: SERVICE)
    visitor = OidcUser(login_id("https://id.example", "7"), "fay", frozenset(["Staff"]))
    return SimpleNamespace(tenant=tenant.name, service=service), visitor, logins._Cookies()


@write(sign_ins.note_sign_in)
async def a_sign_in(tenant):
    return tenant.name, tenant.signers["ana"].key.public.id, "Firefox/140.0", now()


@write(sessions._sign_out)
async def a_sign_out(tenant):
    once = await tenant.ledger.write(logins._admit, *await a_login(tenant))
    fay, key = Signer(tenant.name, "fay.sso", once), PrivateKey.generate().public
    rotate = fay.command("rotate", identity="fay.sso", replaces=once.public.id, public_key=key)
    await tenant.ledger.write(invitations.accept, batch_of(rotate))
    until = now() + timedelta(hours=1)
    session = Signed(tenant=tenant.name, signer="fay.sso", signer_key=key.id, valid_until=until)
    await tenant.ledger.write(
        expiring_tokens.issue, expiring_tokens.Kind.SESSION, "s", until, session.text()
    )
    return SimpleNamespace(is_public_demo=False), "s"


@write(sandboxes.reserve)
async def a_sandbox(tenant):
    names = {"name": "sandbox-1", "owner": "ana", "visitor": "ana", "seed": "0" * 64}
    key, until = tenant.signers["ana"].key.public.id, now() + timedelta(hours=1)
    return sandboxes.Sandbox(**names, key=key, until=until), 9, None


@write(sandboxes.remove)
@write(sandboxes.end, again=["sandboxes"])
@write(sandboxes.make_ready)
async def an_existing_sandbox(tenant):
    await tenant.ledger.write(sandboxes.reserve, *await a_sandbox(tenant))
    return ("sandbox-1",)


@write(sandboxes.charge, again=["sandboxes"])  # each try counts against its limit
async def a_charge(tenant):
    return *await an_existing_sandbox(tenant), 100


@write(sandboxes.save_result)
async def a_lab_result(tenant):
    return (await a_sandbox(tenant))[0], "attempts/stale_version", "{}"


def everything(place):
    with one_moment(place) as db:
        return {name: set(db.execute(select(table))) for name, table in metadata.tables.items()}


def cut_short(function):
    def failing(db, *arguments):
        function(db, *arguments)
        raise OperationalError("COMMIT", None, OSError("the connection was lost"))

    return failing


def test_no_write_is_left_out(database):
    sources = [
        file for file in ROOT.glob("[a-z]*/**/*.py") if file.parts[len(ROOT.parts)] in LAYERS
    ]
    calls = re.compile(r"(?:ledger|target)\.write[(,]\s*(?:\w+\.)?(\w+)")
    written = {name for file in sources for name in calls.findall(file.read_text())}
    by_the_sequencer, in_a_test_below = {"do"}, {"copy"}
    assert written - by_the_sequencer - in_a_test_below == {each.__name__ for each in WRITES} - {
        "number"
    }


@pytest.mark.parametrize("function", WRITES, ids=lambda each: each.__name__)
async def test_not_stored_leaves_nothing_and_stored_is_not_stored_again(tenant, function):
    prepare, may_change = WRITES[function]
    arguments = await prepare(tenant)
    before = everything(tenant.path)
    with pytest.raises(LedgerError):
        await tenant.ledger.write(cut_short(function), *arguments)
    assert everything(tenant.path) == before

    await tenant.ledger.write(function, *arguments)
    stored = everything(tenant.path)
    assert stored != before
    # Writes that collide are never retried as they are: each attempt picks a new name or key.
    with suppress(Refused, IntegrityError):
        await tenant.ledger.write(function, *arguments)
    assert {
        name for name, rows in everything(tenant.path).items() if rows != stored[name]
    } <= may_change


async def test_a_move_that_failed_either_way_can_be_run_again(tenant, new_database):
    address = new_database()
    with closing(Ledger(address)) as target, one_moment(tenant.path) as source:
        with pytest.raises(LedgerError):
            await target.write(cut_short(copying.copy), source)
        assert not any(everything(address).values())
        assert await target.write(copying.copy, source) == await target.write(copying.copy, source)
    assert everything(address) == everything(tenant.path)


@pytest.mark.parametrize("stored", [False, True], ids=["not stored", "stored"])
@pytest.mark.slow
async def test_users_get_the_true_answer_though_each_kind_of_write_fails_at_first(
    live, stored, monkeypatch, tmp_path
):
    tenant, ledger, failed = live.tenant, live.service.deps.ledger, set()
    real = ledger.write

    async def failing(function, *arguments):
        name = getattr(function, "func", function).__name__
        if name in failed:
            return await real(function, *arguments)
        failed.add(name)
        await real(function if stored else cut_short(function), *arguments)
        raise LedgerError("the answer was lost")

    monkeypatch.setattr(ledger, "write", failing)
    handoff = await finish(live, await live.do(tenant.sign_create()), PATH[:1])
    eve = Connection(live.service.url, tenant.signers["eve"], 30)
    live.stack.push_async_callback(eve.aclose)
    with pytest.raises(Refused, match="only its receiver"):
        await eve.send(tenant.sign("eve", "claim", handoff))
    assert len(await tenant.refusals(handoff.id)) == 1
    handoff = await finish(live, handoff, PATH[1:4])

    code = (await live.client("admin").invite("nina")).code
    assert await join(live.service.url, code, home=tmp_path / "nina") == "nina"
    await live.client("admin").revoke(tenant.root_grant.id, "Stop")
    assert (await live.reaches(handoff, "revoked")).events == 7
    await live.client("audrey").audit()
    assert failed >= {"commit", "commit_directly", "commit_refusals", "accept", "delete_jobs"}
