"""One checker for the invariants, read from the database and not through the API."""

import json
from collections import Counter, defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache, reduce
from itertools import pairwise
from pathlib import Path

from sqlalchemy import select

from handoff_workbench.core.authority import compare
from handoff_workbench.core.base import limits
from handoff_workbench.core.base.encoding import from_base64
from handoff_workbench.core.base.money import money
from handoff_workbench.core.evidence.audit import LogCheck, lineage_in
from handoff_workbench.core.evidence.bundle import seal_bundle
from handoff_workbench.core.evidence.bundle_check import (
    check_bundle,
    check_chain,
    check_entry,
    check_record,
)
from handoff_workbench.core.evidence.checkpoint import open_checkpoint
from handoff_workbench.core.evidence.replay import Replay
from handoff_workbench.core.protocol.commands import Signed
from handoff_workbench.core.state.handoff import evolve
from handoff_workbench.core.terms.budgets import Balance
from handoff_workbench.core.terms.chains import LinkState
from handoff_workbench.core.views.selection import Selection
from handoff_workbench.ledger import audit_log, lookups, read
from handoff_workbench.ledger.db import dialects
from handoff_workbench.ledger.db.tables import metadata
from handoff_workbench.ledger.db.wakeups import begin_announcements

from .exporting import exported

NOT_THE_RECORD = {
    *("uploads", "answers", "refusals", "refusal_counts"),
    *("nudges", "tickets", "sandboxes"),
}
THE_LOG = {"log_nodes", "checkpoints"}  # written later than the events, asynchronously
FINAL = {"verified", "denied", "cancelled", "expired", "failed", "revoked"}
NEW_WORK = {
    *("granted", "renewed", "topped_up", "created", "revised", "voted", "approved", "offered"),
    *("approved_by_policy", "claimed", "accepted", "started", "completed", "verified"),
    *("requested", "reserved", "appointed", "paused", "resumed", "relayed"),
}


@lru_cache(maxsize=4)
def _database(place):
    """Return an engine that is cached for its compiled statements, not its connections."""
    return dialects.sqlite(place) if isinstance(place, Path) else dialects.postgresql(place)


@contextmanager
def one_moment(place, writing=False):
    database = _database(place)
    try:
        with database.engine.begin() as db:
            db.exec_driver_sql(database.begin_write if writing else database.begin_read)
            yield db
    finally:
        database.engine.dispose()


def record_of(place, tenant=None):
    """Return all the data that a refusal must not change, for one tenant or for all."""

    def rows(table):
        every = select(
            *(column for column in table.c if column.name not in ("cursor", "signed_in"))
        )
        if tenant is None:
            return every
        return every.where(table.c.get("tenant", table.c.get("name")) == tenant)

    with one_moment(place) as db:
        return {
            name: set(db.execute(rows(table)))
            for name, table in metadata.tables.items()
            if name not in NOT_THE_RECORD | THE_LOG
        }


def check_invariants(place, tenant, keyring):
    with one_moment(place, writing=True) as db:
        begin_announcements(db)
        audit_log.sequence(db, tenant, keyring)
    with one_moment(place) as db:

        def rows(table):
            return db.execute(select(metadata.tables[table]).filter_by(tenant=tenant)).all()

        events, commands = rows("events"), {row.digest: row for row in rows("commands")}
        _applied_once(events, commands, rows("answers"))
        in_order = [json.loads(row.body) for row in sorted(events, key=lambda row: row.position)]
        _nothing_new_below_what_has_ended(in_order)
        _budgets_add_up(in_order, rows("budgets"))
        _dependents_are_indexed(rows)

        trust, stored = lookups.trust(db, tenant), lookups.SqlRecords(db, tenant)
        founder = stored.key_holder([trust.founder_key.id])
        now = datetime.now(UTC)
        token = Signed(
            tenant=tenant, signer=founder, signer_key=trust.founder_key.id, valid_until=now
        )
        reader = read.Reader(
            token, lookups.identity(db, tenant, founder).replace(roles=("auditor",))
        )

        service_key = keyring.signer(stored.service_keys()).key
        if len(events) <= limits.EXPORT_EVENTS:  # replaying more takes minutes
            replay = _audit_passes(db, reader, trust)
            for row in rows("budgets"):
                assert replay.balances(row.link)[row.counter] == Balance.of(row._asdict())
            for link in [*replay.handoffs][:1]:
                tree = Selection(link=link, tree=True)
                check_record(exported(db, reader, tree, keyring), trust)

        def bundle(link):
            return seal_bundle(
                read.bundles.rest_of_link(db, reader, link, ()).contents, tenant, service_key, now
            )

        def stored_as_signed(verified):
            # `last` is a sentence, which the release that stored it may have worded otherwise.
            assert [link.summary.replace(last="") for link in verified.chain] == [
                link.replace(last="") for link in stored.chain(verified.chain[-1].id)
            ]
            assert not any(
                compare(a.authority, b.authority)
                for a, b in pairwise(verified.chain)
                if a.claim == b.under
            )

        unchecked = {row.id for row in rows("grants")}
        for row in rows("handoffs"):
            verified = check_bundle(bundle(row.id), trust)
            unchecked -= {link.id for link in verified.chain}
            handoff = verified.handoff
            stored_as_signed(verified)
            assert lookups.handoff(db, row.id) == handoff
            assert (row.state, row.owner) == (handoff.state, handoff.owner)
            assert (row.receipt is not None) == (handoff.state == "verified")
            parties = db.execute(select(metadata.tables["parties"]).filter_by(handoff=row.id))
            assert {(it.identity, it.tenant, it.position, it.state) for it in parties} == {
                (name, row.tenant, row.position, row.state) for name in handoff.parties
            }
            _sound_at_every_step(verified, commands)
        for grant in sorted(unchecked):
            stored_as_signed(check_chain(bundle(grant), trust))
        for row in rows("actions"):
            assert (row.due is not None) == (
                row.state in ("waiting", "approved", "reserved", "unknown")
            )


def _dependents_are_indexed(rows):
    links = (LinkState.model_validate_json(row.body) for row in rows("links") if row.is_open)
    expected = {(each, link.id) for link in links for each in link.depends_on}
    pending = [row for row in rows("handoffs") if row.state == "created"]
    pending += [row for row in rows("actions") if row.state in ("waiting", "approved")]
    for row in pending:
        votes = json.loads(row.body).get("approvals", ())
        expected |= {(f"vote:{each['approver']}", row.id) for each in votes}
    assert {(row.dependency, row.subject) for row in rows("dependents")} == expected


def _audit_passes(db, reader, trust):
    head, replay, after = read.audit.head(db, reader), Replay(trust), 0
    checkpoint = open_checkpoint(head.checkpoint, trust.origin, lineage_in(head.rotations, trust))
    check = LogCheck(trust.tenant, checkpoint, ())
    while after is not None:
        page = read.audit.entries(db, reader, after, checkpoint.size, commands=True)
        for entry in page.entries:
            check_entry(replay, entry, check.size + 1)
            check.add(entry)
        after = page.next
    check.finish()
    return replay


def _walk(events):
    """Yield each event with its subject's terms and the ids above it, without using `core`."""
    terms, above = {}, defaultdict(list)
    for event in events:
        subject, fact = event["subject"], event["fact"]
        if new := fact.get("packet") or fact.get("terms"):
            terms[subject] = {"principal": fact.get("principal")} | terms.get(subject, {}) | new
        if parent := fact.get("link") or (new or {}).get("parent", {}).get("id"):
            above[subject] = [*above[parent], parent]
        yield event, terms, above[subject]


def _nothing_new_below_what_has_ended(events):
    over, below = set(), {}
    for event, terms, above in _walk(events):
        subject, kind = event["subject"], event["fact"]["type"]
        assert over.isdisjoint([event.get("actor_key"), f"identity:{event.get('actor')}"])
        if kind in NEW_WORK:
            links = [terms[each] for each in (*above, subject) if each[:2] in ("g_", "h_")]
            people = [
                each.get(part) for each in links for part in ("holder", "receiver", "principal")
            ]
            assert over.isdisjoint([*above, *(f"identity:{name}" for name in people)]), event
        if kind in (*FINAL, "completed"):
            over.add(subject)
        if kind == "rework":
            over.remove(subject)
        if kind in (
            "lapsed",
            "escalated",
            "rework",
        ):  # it may run again, but its children are over for good
            over.update(
                child for child, links in below.items() if subject in links and child[0] == "h"
            )
        below[subject] = above
        if kind == "key_revoked":
            over.add(event["fact"]["key"])


def _budgets_add_up(events, rows):
    def amounts(budget):
        return Counter({k: money(v).minor_units if k == "money" else v for k, v in budget.items()})

    totals, ended, chains, held, spent = {}, set(), {}, {}, {}
    metered = defaultdict(Counter)
    used = defaultdict(Counter)  # by a link and all below it, spent or unsettled
    for event, terms, above in _walk(events):
        subject, fact, kind = event["subject"], event["fact"], event["fact"]["type"]
        chains[subject] = above
        if kind in ("granted", "created", "revised", "topped_up"):
            totals[subject] = amounts(
                fact.get("budget") or terms[subject]["authority"].get("budget", {})
            )
        if kind == "metered":
            budget = terms[fact["link"]]["authority"].get("budget", {})
            metered[fact["link"]].update(_model_use(fact, budget))
        if not subject.startswith("a_"):
            ended |= {subject} if kind in FINAL else set()
            continue
        asked = terms[subject]
        cost = (
            {"calls": 1}
            | asked.get("counts", {})
            | ({"money": asked["amount"]} if "amount" in asked else {})
        )
        before = held.get(subject, Counter()) + spent.get(subject, Counter())
        held[subject] = amounts(cost) if kind in ("reserved", "unknown") else Counter()
        outcomes = {"done": fact.get("spent"), "not_done": {"calls": 1}, "presumed": amounts(cost)}
        spent[subject] = Counter(outcomes.get(kind, {}))
        for link in above:
            used[link] = used[link] + held[subject] + spent[subject] - before
            assert all(used[link][counter] <= total for counter, total in totals[link].items())

    balances = {(row.link, row.counter): row for row in rows}
    assert {key: row.total for key, row in balances.items()} == {
        (link, counter): total for link, each in totals.items() for counter, total in each.items()
    }
    below = defaultdict(list)
    for subject, above in chains.items():
        below[above[-1] if above else None].append(subject)
    for (link, counter), row in balances.items():
        actions = [each for each in below[link] if each in held]
        children = [balances[each, counter] for each in below[link] if (each, counter) in balances]
        rolled_up = sum(child.spent for child in children if child.link in ended)
        assert row.unsettled == sum(held[each][counter] for each in actions)
        by_actions = sum(spent[each][counter] for each in actions)
        over = [child for child in children if child.link in ended]
        covered = _spent(row) - by_actions - sum(map(_spent, over))  # of its own model use
        excess = metered[link][counter] - covered + sum(map(_excess, over))
        assert 0 <= covered <= metered[link][counter]
        assert _excess(row) == min(excess, limits.LARGEST_INTEGER)
        assert all(0 <= it < 10**12 for it in (row.remainder, row.excess_remainder))
        assert _spent(row) + row.unsettled + row.delegated <= row.total
        assert row.delegated == sum(child.total - child.returned for child in children) - rolled_up
        left = row.total - row.spent - row.unsettled - row.delegated - row.returned
        assert left >= 0
        assert (left if link in ended else row.returned) == 0


def _model_use(fact, budget):
    tokens = fact.get("input_tokens", 0) + fact.get("output_tokens", 0)
    use = {name: tokens for name in budget if name.lower() in ("token", "tokens")}
    number, currency = fact.get("cost", "0 none").split()
    if budget.get("money", "").endswith(currency):
        use["money"] = Fraction(number) * money(f"1 {currency}").minor_units
    return use


def _spent(row):
    return row.spent + Fraction(row.remainder, 10**12)


def _excess(row):
    return row.excess + Fraction(row.excess_remainder, 10**12)


def _applied_once(events, commands, answers):
    caused = [row for row in events if row.command]
    assert {row.command for row in caused} == commands.keys()
    by_actor = [row.command for row in caused if "actor" in json.loads(row.body)]
    assert sorted(by_actor) == sorted(commands)
    assert {json.loads(row.outcome)["head"] for row in commands.values()} <= {
        e.hash for e in caused
    }
    assert not commands.keys() & {row.digest for row in answers}


def _sound_at_every_step(verified, commands):
    voters, receiver = defaultdict(set), None
    for count, event in enumerate(verified.events, start=1):
        handoff = reduce(evolve, verified.events[:count], None)
        packet, state = handoff.packet, handoff.state
        if event.fact.type == "claimed":
            receiver = event.actor
            assert receiver == packet.receiver or receiver in handoff.members
            assert receiver not in {
                packet.sender,
                packet.verifier,
                *voters[handoff.digest, handoff.policy],
            }
        owners = {"accepted": receiver, "started": receiver, "paused": receiver}
        owners["completed"] = receiver if packet.mode == "transfer" else packet.sender
        owners["escalated"] = packet.arbiter or handoff.principal
        assert handoff.owner == (owners | {"verified": handoff.principal}).get(state, packet.sender)
        assert (handoff.due is None) == (state in FINAL)

        if verified.chain[-2].claim == handoff.under:  # else the parent may have been revised since
            assert not compare(verified.chain[-2].authority, packet.authority)

        if event.fact.type in ("voted", "approved"):
            envelope = json.loads(commands[event.command].envelope)
            signed = json.loads(from_base64(envelope["payload"]))
            assert signed["version"] == event.version - (event.fact.type == "approved")
            assert (signed["receiver"], signed["policy"]) == (packet.receiver, handoff.policy)
            assert signed["signer"] not in (packet.sender, packet.receiver)
            voters[signed["digest"], signed["policy"]].add(signed["signer"])
        if state in ("offered", "claimed", "accepted", "started", "completed", "verified"):
            needed = max((need.count for need in handoff.ruling.needs), default=0)
            assert len(voters[handoff.digest, handoff.policy]) >= needed
            assert needed or handoff.ruling.rules, "only a named rule approves in a person's place"
