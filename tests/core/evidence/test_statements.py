"""The statement of a handoff that ended unverified, and what its check catches."""

import json
import sqlite3
from contextlib import closing

import pytest

from handoff_workbench.cli.commands.bundles import verify_bundle
from handoff_workbench.cli.render.bundle_check import report_lines
from handoff_workbench.client import InvalidInput, NotVerified, Refused
from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.base import limits
from handoff_workbench.core.base.encoding import canonical, digest
from handoff_workbench.core.crypto.envelope import PayloadType, sign, unverified
from handoff_workbench.core.evidence import statement as statements
from handoff_workbench.core.evidence.bundle import read_bundle
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.core.evidence.bundle_report import taken_on_trust
from handoff_workbench.core.evidence.statement import ENDINGS, ModelUse, StatedActions, Statement
from handoff_workbench.core.identity.trust import Trust
from handoff_workbench.core.protocol.commands import Signed
from handoff_workbench.core.state.lifecycle import FINAL
from handoff_workbench.core.views.selection import Selection
from handoff_workbench.core.views.statements import spend_lines
from handoff_workbench.ledger import Ledger, audit_log, lookups, read

from ...dishonest import pay, revoked_tree, stating, without
from ...exporting import exported, stated
from ...stored.test_stored import GOLDEN, keyring_of, stored
from ...tenant import KEYRING, SERVICE, paying
from .test_prefixes import rotate_service


async def checked(tenant, handoff, **selection):
    text = (await tenant.export(handoff, **selection)).text()
    return check_export(read_bundle(text), tenant.trust)


async def asked_for(tenant, handoff, by="admin"):
    await tenant.ledger.write(audit_log.sequence, tenant.name, KEYRING)
    return await tenant.ledger.read(stated, await tenant.reader(by), handoff.id, KEYRING)


def payload_of(envelope):
    return unverified(envelope, PayloadType.STATEMENT, Statement.of)


async def fails(tenant, contents, words):
    with pytest.raises(NotVerified, match=words):
        check_export(await tenant.sealed(contents), tenant.trust)


async def test_every_ending_has_a_statement_and_no_receipt(tenant):
    expected = {
        "denied": ("omar", "Not today"),
        "cancelled": ("triage", None),
        "failed": ("reviewer", "Not today"),
        "revoked": ("ana", "Stop"),
        "expired": (None, None),
    }
    assert {*expected} == {*ENDINGS} == {*FINAL} - {"verified"}
    for ending, (by, why) in expected.items():
        handoff = await tenant.reach("offered" if ending == "expired" else ending)
        if ending == "expired":
            tenant.ahead = handoff.due - handoff.created_at
            handoff = await tenant.tick(handoff)
        found = await checked(tenant, handoff)
        it = found.statements[handoff.id]
        assert (it.ending, it.ended_by, it.reason, it.head) == (ending, by, why, handoff.head)
        assert not found.receipts
        heading, *lines = report_lines(found)
        assert heading.endswith(f"Its work was NOT verified: it ended as {ending}.")
        assert not [each for each in (heading, *lines) if each.startswith("Verified")]


async def test_the_endings_in_a_released_ledger_have_one(tmp_path):
    golden, keyring = GOLDEN["v1"], keyring_of("v1")
    trust = Trust.of(golden["trust"])
    ended = {name: state for name, state in golden["handoffs"].items() if state in ENDINGS}
    assert {*ended.values()} == {*ENDINGS}
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as file:
        file.executescript(stored("v1", "ledger.sql"))

    def export(db):
        audit_log.sequence(db, trust.tenant, keyring)
        admin = lookups.identity(db, trust.tenant, "admin")
        token = Signed(
            tenant=trust.tenant, signer="admin", signer_key=trust.founder_key.id, valid_until=now()
        )
        return exported(db, read.Reader(token, admin), Selection(until=now()), keyring)

    with closing(Ledger(tmp_path / "ledger.db")) as ledger:
        found = check_export(await ledger.write(export), trust)
    assert {name: it.ending for name, it in found.statements.items()} == ended


async def test_work_that_is_open_or_verified_has_none(tenant):
    for state in ("started", "verified"):
        handoff = await tenant.reach(state)
        assert not (await tenant.export(handoff)).statements
        with pytest.raises(Refused, match="only a handoff that has ended without a verified"):
            await asked_for(tenant, handoff)


@pytest.mark.on_both_databases
async def test_it_says_what_was_done_and_spent_and_follows_a_later_settlement(tenant):
    top, child, done, unknown = await revoked_tree(tenant)
    before = await checked(tenant, top, tree=True)
    it = before.statements[top.id]
    assert [(a.action, a.target, str(a.amount)) for a in it.done.listed] == [
        (done.id, "bo@acme.example", "5.00 USD")
    ]
    assert [(a.action, a.state) for a in it.unknown.listed] == [(unknown.id, "unknown")]
    assert spend_lines(it) == ["13.50 USD of 50.00 USD, and 3.00 USD still held"]
    assert [(each.handoff, each.state) for each in it.below.children] == [(child.id, "revoked")]
    assert before.statements[child.id].ended_by is None
    assert "ana revoked it" in before.statements[child.id].reason

    # Its sender may not read the child, and still gets the whole spend.
    alone = await checked(tenant, top, by="triage")
    assert alone.statements == {top.id: it}
    assert any("their receipts and statements" in each for each in taken_on_trust(alone))
    assert (await asked_for(tenant, top, "triage")).payload == alone.bundle.statements[
        top.id
    ].payload

    await tenant.accepted(tenant.sign_for_action("ana", "settle", unknown))
    behind = (exported, await tenant.reader(), Selection(link=top.id, tree=True), KEYRING)
    assert check_export(await tenant.ledger.read(*behind), tenant.trust).statements[top.id] == it
    after = await checked(tenant, top, tree=True)
    later = after.statements[top.id]
    assert [each.settled_by for each in later.done.listed] == [None, "ana"]
    assert [each for each in report_lines(after) if "3.00 USD, settled by ana at 2" in each]
    assert (later.done.money, later.unknown.count) == ({"USD": 800}, 0)
    assert spend_lines(later) == ["16.50 USD of 50.00 USD"]
    assert later.log_size > it.log_size


async def test_a_statement_that_hides_or_alters_anything_fails(tenant):
    top, child, done, _ = await revoked_tree(tenant)
    tree, alone = await tenant.export(top, tree=True), await tenant.export(top)
    below = check_export(tree, tenant.trust).statements[top.id].below

    def spending(**money):
        return below.replace(spend={"money": below.spend["money"].replace(**money)})

    for bundle in (tree, alone):
        for lie, words in [
            ({"done": StatedActions()}, "its actions"),
            ({"unknown": StatedActions()}, "its actions"),
            ({"ending": "cancelled"}, "does not match"),
            ({"ended_by": "omar"}, "does not match"),
            ({"reason": "All went well"}, "does not match"),
            ({"log_size": 1}, "another size"),
            ({"below": spending(spent=499)}, "spend|less use of money"),
            ({"below": spending(spent=500)}, "spend|less use of money"),  # without its model use
            ({"below": spending(unsettled=0)}, "spend|less use of money"),
            ({"below": below.replace(spend={})}, "spend|counters"),
        ]:
            await fails(tenant, stating(bundle, top, **lie), rf"^check 14 .*({words})")
        await fails(tenant, without(bundle, lambda it: it.subject == done.id), "its actions")

    await fails(tenant, stating(tree, top, below=spending(spent=650)), "its spend")
    childless = below.replace(children=(), count=0)
    await fails(tenant, stating(tree, top, below=childless), "its children")
    partial = stating(tree.replace(trees=(child.id,)), top, below=childless)
    await fails(tenant, partial, f"leaves out or misstates its child {child.id}")
    of_a_parent = (await tenant.export(child)).replace(statements=tree.statements)
    await fails(tenant, of_a_parent, "not that handoff's record")


async def test_a_statement_and_a_receipt_never_pass_for_each_other(tenant):
    ended, verified = (
        await tenant.reach("revoked", work="w"),
        await tenant.reach("verified", work="w"),
    )
    bundle = await tenant.export(work="w")
    statement, receipt = bundle.statements[ended.id], bundle.receipts[verified.id]
    assert "The work of 1 was NOT verified" in next(
        report_lines(check_export(bundle, tenant.trust))
    )
    relabelled = statement.replace(payloadType=receipt.payloadType)
    for it, words in ((statement, "payloadType"), (relabelled, "signature")):
        as_receipt = bundle.replace(receipts=bundle.receipts | {ended.id: it})
        await fails(tenant, as_receipt, f"^check 9 .*{words}")
    await fails(tenant, bundle.replace(statements={ended.id: receipt}), "^check 14 .*payloadType")
    await fails(tenant, bundle.replace(statements={verified.id: statement}), "no such ending")
    with pytest.raises(InvalidInput, match="in the bundle that has it"):
        read_bundle(statement.text())


async def test_it_is_signed_by_the_services_current_key(tenant):
    handoff = await tenant.reach("revoked")
    saved = await tenant.export(handoff)
    await rotate_service(tenant)
    assert check_export(saved, tenant.trust).statements
    found = await checked(tenant, handoff)
    assert found.statements[handoff.id].signer_key != SERVICE.key.public.id
    old = sign(PayloadType.STATEMENT, found.statements[handoff.id], SERVICE.key)
    await fails(tenant, found.bundle.replace(statements={handoff.id: old}), "^check 14 ")


async def test_long_lists_are_cut_and_still_counted(tenant, monkeypatch):
    monkeypatch.setattr(statements, "LISTED_ACTIONS", 2)
    handoff = await tenant.started(await tenant.funded(100), "reviewer", paying(50))
    for _ in range(3):
        await pay(tenant, handoff, 2, recipients=[f"{n}{'x' * 50}@acme.example" for n in range(9)])
    await tenant.accepted(tenant.sign("reviewer", "fail", handoff))
    found = await checked(tenant, handoff)
    done = found.statements[handoff.id].done
    assert (done.count, done.money, len(done.listed)) == (3, {"USD": 600}, 2)
    assert (len(done.listed[0].target), done.listed[0].target[-1]) == (80, "…")
    assert "and 1 more" in map(str.strip, report_lines(found))


async def test_long_capabilities_do_not_make_it_too_large_to_check(tenant, monkeypatch):
    authority = {"allow": {"capabilities": "repo.*"}, "expires": "1h"}
    grant = await tenant.grant("admin", "triage", authority | {"expires": "1d", "depth": 1})
    handoff = await tenant.started(grant, "reviewer", authority)
    for _ in range(3):
        await tenant.accepted(tenant.sign_reserve(handoff, capability="repo." + "x" * 7000))
    await tenant.accepted(tenant.sign("reviewer", "fail", handoff))
    with monkeypatch.context() as patch:
        patch.setattr(limits, "COMMAND_BYTES", 16_000)
        assert (await checked(tenant, handoff)).statements[handoff.id].unknown.count == 3


@pytest.mark.on_both_databases
async def test_a_tree_that_no_bundle_holds_has_one_unless_it_has_just_changed(tenant, monkeypatch):
    top, child, *_ = await revoked_tree(tenant)
    expected = (await checked(tenant, top, tree=True)).statements
    with monkeypatch.context() as patch:
        patch.setattr(limits, "EXPORT_LINKS", 1)
        assert (await checked(tenant, top)).statements == {top.id: expected[top.id]}
        assert payload_of(await asked_for(tenant, top)) == expected[top.id]

        behind = (stated, await tenant.reader(), top.id, KEYRING)
        await tenant.reach("started")  # other work does not matter
        assert payload_of(await tenant.ledger.read(*behind)) == expected[top.id]
        await tenant.send(tenant.sign_meter(child, cost="1 USD"))
        with pytest.raises(InvalidInput, match="still changing; ask again"):
            await tenant.ledger.read(*behind)
    with monkeypatch.context() as patch:  # a page does not wait for a long replay; an export does
        patch.setattr(limits, "EXPORT_EVENTS", 1)
        with pytest.raises(InvalidInput, match="still changing; ask again"):
            await tenant.ledger.read(*behind)
        bundle = await tenant.ledger.read(exported, behind[1], Selection(link=top.id), KEYRING)
        assert payload_of(bundle.statements[top.id]) == expected[top.id]
    assert payload_of(await tenant.ledger.read(*behind)) == expected[top.id]


async def test_model_use_is_stated_even_if_no_budget_counts_it(tenant):
    handoff = await tenant.reach("started")
    for tokens, cost in ((1000, "40.005 USD"), (500, "2 USD"), (7, None), (0, "3 EUR")):
        await tenant.send(tenant.sign_meter(handoff, tokens, cost))
    await tenant.accepted(tenant.sign_revoke("ana", handoff))
    found = await checked(tenant, handoff)
    said = "4 requests, with 1,507 tokens, for 3.00 EUR and 42.005 USD"
    assert [each for each in report_lines(found) if each.endswith(said)]
    await fails(tenant, stating(found.bundle, handoff, model_use=ModelUse()), "its model use")

    for _ in range(2):  # absurd reports must not keep it from being signed
        most = limits.LARGEST_INTEGER
        (outcome,) = await tenant.send(tenant.sign_meter(handoff, most, f"{most} JPY"))
        assert not outcome.refusal
    assert (await checked(tenant, handoff)).statements[handoff.id].model_use.tokens == most


async def test_a_bundle_without_the_tree_shows_what_it_can_of_a_lie(tenant):
    top, child, *_ = await revoked_tree(tenant)
    found = await checked(tenant, top, tree=True)
    partial, statements = found.bundle.replace(trees=()), found.statements
    check_export(await tenant.sealed(partial), tenant.trust)
    below, leaf = statements[top.id].below, statements[child.id].below
    (true,), more = below.children, {"money": leaf.spend["money"].replace(spent=701)}

    def listing(it, *children):
        whole = digest(canonical([each.plain() for each in children]))
        return it.replace(children=children, count=len(children), digest=whole)

    for handoff, lie, words in [
        (top, below.replace(count=2), "list of children"),
        (top, below.replace(digest=leaf.digest), "list of children"),
        (top, listing(below, true, true), "list of children"),
        (top, listing(below, true.replace(receipt=true.head)), "list of children"),
        (child, leaf.replace(spend=more), "more use of money"),
    ]:
        await fails(tenant, stating(partial, handoff, below=lie), words)

    denied = await tenant.reach("denied")
    alone = (await tenant.export(denied)).replace(trees=())
    await fails(tenant, stating(alone, denied, below=listing(leaf, true)), "could have none")


@pytest.mark.parametrize("state", ["verified", "revoked", "started"])
async def test_only_work_with_a_receipt_is_called_verified(tenant, state, tmp_path, capsys):
    await tenant.reach("verified", work="w")
    handoff, bundle, trust = await tenant.reach(state, work="w"), tmp_path / "b", tmp_path / "t"
    trust.write_text(tenant.trust.text())
    for export in (await tenant.export(handoff), await tenant.export(work="w")):
        bundle.write_text(export.text())
        verify_bundle(bundle, trust, as_json=True)
        report = json.loads(capsys.readouterr().out)
        assert (report["verified"], report["authentic"]) == (state == "verified", True)
        verify_bundle(bundle, trust)
        heading = capsys.readouterr().out.splitlines()[0]
        assert heading.startswith("Verified") == ("NOT" not in heading) == report["verified"]


async def test_only_those_who_may_read_its_actions_get_it(tenant):
    for name in ("reviewer", "eve"):
        await tenant.by_admin("amend", identity=name, add_groups=["desk"])
    handoff = await tenant.reach("created", receiver="group:desk")
    approving = tenant.sign("omar", "approve", handoff, members=["eve", "reviewer"])
    handoff = await tenant.accepted(
        tenant.sign("reviewer", "claim", await tenant.accepted(approving))
    )
    await tenant.accepted(tenant.sign_revoke("ana", handoff))
    envelope = await asked_for(tenant, handoff, "reviewer")
    assert payload_of(envelope).receiver == "reviewer"
    with pytest.raises(Refused, match="only its participants"):
        await asked_for(tenant, handoff, "eve")
    with pytest.raises(Refused, match="that you can see"):
        await asked_for(tenant, await tenant.reach("revoked"), "eve")
