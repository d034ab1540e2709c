"""Finding single things by name, and the standing that `decide` needs.

Every command runs these several times, and building a statement costs more than running it.
So they are built once, here at the top.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from sqlalchemy import Column, Connection, Select, bindparam, select, union_all

from ..core.envelope import Envelope
from ..core.handoff import Handoff
from ..core.model import Frozen
from ..core.outcomes import Outcome
from ..core.registry import Grant, Identity, Kind, Policy
from ..core.standing import Inquiry, Standing, UsedKey
from ..core.trust import Trust
from .tables import answers, commands, grants, handoffs, identities, policies, public_keys, tenants

M = TypeVar("M", bound=Frozen)

_NAMES_TO_SUGGEST_FROM = 500


def _find(*columns: Column[Any], by: str, among: str | None = None) -> Select[*tuple[Any, ...]]:
    """Each column named in `by` equals, and that in `among` is in, the parameter of its name."""
    table = columns[0].table
    query = select(*columns).filter_by(**{name: bindparam(name) for name in by.split()})
    return query.where(table.c[among].in_(bindparam(among))) if among else query


_HANDOFF = _find(handoffs.c.body, by="id")
_RECEIPT = _find(handoffs.c.receipt, by="id")
_TRUST = _find(tenants.c.trust, by="name")
_IDENTITY = _find(identities.c.body, by="tenant name")
_GRANT = _find(grants.c.body, by="tenant id")
_POLICY = _find(policies.c.body, by="tenant").order_by(policies.c.version.desc()).limit(1)
_SIGNER_AND_POLICY = select(_IDENTITY.scalar_subquery(), _POLICY.scalar_subquery())
_MEMBERS = _find(identities.c.name, identities.c.kind, by="tenant", among="name")
_EVERYONE = _find(identities.c.name, identities.c.kind, by="tenant").limit(_NAMES_TO_SUGGEST_FROM)
_KEY_HOLDER = _find(public_keys.c.identity, by="tenant", among="id")
_USED_KEYS = _find(
    commands.c.key, commands.c.fingerprint, commands.c.outcome, by="tenant signer", among="key"
)
_ANSWERED = _find(answers.c.digest, answers.c.outcome, by="tenant signer", among="digest")
_OUTCOMES = union_all(
    _find(commands.c.digest, commands.c.outcome, by="tenant signer", among="digest"), _ANSWERED
)


def handoff(db: Connection, handoff_id: str) -> Handoff | None:
    return _parsed(Handoff, db.scalar(_HANDOFF, {"id": handoff_id}))


def receipt(db: Connection, handoff_id: str) -> Envelope | None:
    return _parsed(Envelope, db.scalar(_RECEIPT, {"id": handoff_id}))


def trust(db: Connection, tenant: str) -> Trust | None:
    return _parsed(Trust, db.scalar(_TRUST, {"name": tenant}))


def identity(db: Connection, tenant: str, name: str) -> Identity | None:
    return _parsed(Identity, db.scalar(_IDENTITY, {"tenant": tenant, "name": name}))


def key_holder(db: Connection, tenant: str, key_ids: Sequence[str]) -> str | None:
    holder: str | None = db.scalar(_KEY_HOLDER, {"tenant": tenant, "id": key_ids})
    return holder


def outcomes(
    db: Connection, tenant: str, signer: str, digests: Sequence[str]
) -> dict[str, Outcome]:
    """How those of the signer's commands ended that have."""
    rows = db.execute(_OUTCOMES, {"tenant": tenant, "signer": signer, "digest": digests})
    return {digest: Outcome.model_validate_json(outcome) for digest, outcome in rows}


def standing(db: Connection, asked: Inquiry) -> Standing:
    tenant, now = asked.tenant, datetime.now(UTC)
    signer, policy = db.execute(_SIGNER_AND_POLICY, {"tenant": tenant, "name": asked.signer}).one()
    if signer is None:
        return Standing(as_of=now, signer=None)
    theirs = {"tenant": tenant, "signer": asked.signer}
    used = db.execute(_USED_KEYS, theirs | {"key": asked.keys}).all()
    answered = db.execute(_ANSWERED, theirs | {"digest": asked.commands}).all()
    parent = db.scalar(_GRANT, {"tenant": tenant, "id": asked.parent}) if asked.parent else None
    return Standing(
        as_of=now,
        signer=_parsed(Identity, signer),
        policy=_parsed(Policy, policy),
        parent=_parsed(Grant, parent),
        members=_members(db, tenant, asked.names) if asked.names else {},
        key_holder=key_holder(db, tenant, asked.public_keys) if asked.public_keys else None,
        used_keys={
            key: UsedKey(fingerprint=fingerprint, outcome=Outcome.model_validate_json(outcome))
            for key, fingerprint, outcome in used
        },
        answered={digest: Outcome.model_validate_json(outcome) for digest, outcome in answered},
    )


def _members(db: Connection, tenant: str, names: Sequence[str]) -> dict[str, Kind]:
    rows = db.execute(_MEMBERS, {"tenant": tenant, "name": names}).all()
    if len(rows) < len(set(names)):
        rows = [*rows, *db.execute(_EVERYONE, {"tenant": tenant})]
    return {name: Kind(kind) for name, kind in rows}


def _parsed(model: type[M], body: str | None) -> M | None:
    return None if body is None else model.model_validate_json(body)
