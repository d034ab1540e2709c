"""One checker for the invariants, read from the database file and not through the API."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from functools import reduce

from sqlalchemy import create_engine

from handoff_workbench.core.authority import compare
from handoff_workbench.core.bundle import sealed
from handoff_workbench.core.bundle_check import check_bundle
from handoff_workbench.core.encoding import from_base64
from handoff_workbench.core.handoff import evolve
from handoff_workbench.ledger import lookups, reads
from handoff_workbench.ledger.tables import metadata

NOT_THE_RECORD = {"answers", "refusals"}
FINAL = {"verified", "denied", "cancelled", "expired", "failed"}


def record_of(path):
    """Every byte that a refusal must leave alone."""
    with closing(sqlite3.connect(path)) as db:
        db.execute("BEGIN")
        return {
            table: db.execute(f"SELECT * FROM {table}").fetchall()
            for table in metadata.tables.keys() - NOT_THE_RECORD
        }


def check_invariants(path, tenant, service_key):
    engine = create_engine(f"sqlite:///{path}")
    with engine.connect() as db:
        db.exec_driver_sql("BEGIN")

        def rows(table):
            return db.exec_driver_sql(f"SELECT * FROM {table} WHERE tenant = ?", (tenant,)).all()

        events, commands = rows("events"), {row.digest: row for row in rows("commands")}
        assert sorted(row.position for row in events) == list(range(1, len(events) + 1))
        _applied_once(events, commands, rows("answers"))

        trust = lookups.trust(db, tenant)
        admin = lookups.identity(db, tenant, lookups.key_holder(db, tenant, [trust.founder_key.id]))
        now = datetime.now(UTC)
        reader = reads.Reader(tenant, admin, now)
        for row in rows("handoffs"):
            entries, receipt = reads.bundle_parts(db, reader, row.id)
            verified = check_bundle(sealed(row.id, entries, receipt, service_key, now), trust)
            handoff = verified.handoff
            assert lookups.handoff(db, row.id) == handoff
            assert (row.state, row.owner) == (handoff.state, handoff.owner)
            assert (receipt is not None) == (handoff.state == "verified")
            parties = db.exec_driver_sql(
                "SELECT identity FROM parties WHERE handoff = ?", (row.id,)
            )
            assert set(parties.scalars()) == set(handoff.cast.values())
            _sound_at_every_step(verified, commands)
    engine.dispose()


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
    approved = None
    for count, event in enumerate(verified.events, start=1):
        handoff = reduce(evolve, verified.events[:count], None)
        packet, state = handoff.packet, handoff.state
        owners = {"accepted": packet.receiver, "started": packet.receiver}
        assert handoff.owner == (owners | {"verified": handoff.principal}).get(state, packet.sender)
        assert (handoff.due is None) == (state in FINAL)

        authorities = [*(grant.terms.authority for grant in verified.chain), packet.authority]
        assert not any(map(compare, authorities, authorities[1:]))

        if event.fact.type == "approved":
            envelope = json.loads(commands[event.command].envelope)
            signed = json.loads(from_base64(envelope["payload"]))
            assert signed["version"] == event.version - 1
            assert (signed["receiver"], signed["policy"]) == (packet.receiver, handoff.policy)
            assert signed["signer"] not in (packet.sender, packet.receiver)
            approved = signed["digest"]
        if state in ("offered", "claimed", "accepted", "started", "completed", "verified"):
            assert approved == handoff.digest
