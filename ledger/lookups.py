"""Finding single things by name, and the standing that `decide` needs."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TypeVar

from sqlalchemy import Connection, Select, select

from ..core.bundle import Trust
from ..core.envelope import Envelope
from ..core.handoff import Handoff
from ..core.model import Frozen
from ..core.outcomes import Outcome
from ..core.registry import Grant, Identity, Kind, Policy
from ..core.standing import Inquiry, Standing, UsedKey
from .tables import (
    answers,
    commands,
    grants,
    handoffs,
    identities,
    policies,
    public_keys,
    tenants,
)

M = TypeVar("M", bound=Frozen)

_NAMES_TO_SUGGEST_FROM = 500


def handoff(db: Connection, handoff_id: str) -> Handoff | None:
    return _one(db, Handoff, select(handoffs.c.body).where(handoffs.c.id == handoff_id))


def receipt(db: Connection, handoff_id: str) -> Envelope | None:
    return _one(db, Envelope, select(handoffs.c.receipt).where(handoffs.c.id == handoff_id))


def trust(db: Connection, tenant: str) -> Trust | None:
    return _one(db, Trust, select(tenants.c.trust).where(tenants.c.name == tenant))


def identity(db: Connection, tenant: str, name: str) -> Identity | None:
    return _one(db, Identity, select(identities.c.body).filter_by(tenant=tenant, name=name))


def grant(db: Connection, tenant: str, grant_id: str) -> Grant | None:
    return _one(db, Grant, select(grants.c.body).filter_by(tenant=tenant, id=grant_id))


def policy(db: Connection, tenant: str) -> Policy | None:
    newest_first = select(policies.c.body).order_by(policies.c.version.desc())
    return _one(db, Policy, newest_first.filter_by(tenant=tenant).limit(1))


def outcomes(
    db: Connection, tenant: str, signer: str, digests: Sequence[str]
) -> dict[str, Outcome]:
    """How those of the signer's commands ended that have."""
    return {
        digest: Outcome.model_validate_json(outcome)
        for table in (commands, answers)
        for digest, outcome in db.execute(
            select(table.c.digest, table.c.outcome)
            .filter_by(tenant=tenant, signer=signer)
            .where(table.c.digest.in_(digests))
        )
    }


def standing(db: Connection, asked: Inquiry) -> Standing:
    tenant, now = asked.tenant, datetime.now(UTC)
    signer = identity(db, tenant, asked.signer)
    if signer is None:
        return Standing(as_of=now, signer=None)
    used = db.execute(
        select(commands.c.key, commands.c.fingerprint, commands.c.outcome)
        .filter_by(tenant=tenant, signer=asked.signer)
        .where(commands.c.key.in_(asked.keys))
    )
    answered = db.execute(
        select(answers.c.digest, answers.c.outcome)
        .filter_by(tenant=tenant)
        .where(answers.c.digest.in_(asked.commands))
    )
    return Standing(
        as_of=now,
        signer=signer,
        policy=policy(db, tenant),
        parent=grant(db, tenant, asked.parent) if asked.parent else None,
        members=_members(db, tenant, asked.names) if asked.names else {},
        key_holder=key_holder(db, tenant, asked.public_keys) if asked.public_keys else None,
        used_keys={
            key: UsedKey(fingerprint=fingerprint, outcome=Outcome.model_validate_json(outcome))
            for key, fingerprint, outcome in used
        },
        answered={digest: Outcome.model_validate_json(outcome) for digest, outcome in answered},
    )


def _members(db: Connection, tenant: str, names: Sequence[str]) -> dict[str, Kind]:
    everyone = select(identities.c.name, identities.c.kind).filter_by(tenant=tenant)
    rows = db.execute(everyone.where(identities.c.name.in_(names))).all()
    if len(rows) < len(set(names)):
        rows = [*rows, *db.execute(everyone.order_by("name").limit(_NAMES_TO_SUGGEST_FROM))]
    return {name: Kind(kind) for name, kind in rows}


def key_holder(db: Connection, tenant: str, key_ids: Sequence[str]) -> str | None:
    holders = select(public_keys.c.identity).filter_by(tenant=tenant)
    holder: str | None = db.scalar(holders.where(public_keys.c.id.in_(key_ids)).limit(1))
    return holder


def _one(db: Connection, model: type[M], query: Select[str]) -> M | None:
    body = db.scalar(query)
    return None if body is None else model.model_validate_json(body)
