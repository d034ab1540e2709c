"""The tables. A `body` is a model's JSON; the columns beside it exist only to be searched.

`events`, `commands` and `attachments` are the record. Identities, grants, policies and handoffs
follow from it. `answers` and `refusals` are bounded, and no part of it.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    }
)


def _tenant(*, primary_key: bool = True) -> Column[Any]:
    return Column(
        "tenant", Text, ForeignKey("tenants.name"), primary_key=primary_key, nullable=False
    )


def _text(*names: str) -> list[Column[Any]]:
    return [Column(name, Text, nullable=False) for name in names]


def _position() -> Column[Any]:
    """That of the event which made the row. Lists are ordered and paged by it."""
    return Column("position", BigInteger, nullable=False)


tenants = Table(
    "tenants",
    metadata,
    Column("name", Text, primary_key=True),
    *_text("trust"),
)

events = Table(
    "events",
    metadata,
    _tenant(),
    Column("position", BigInteger, primary_key=True),  # per tenant, in commit order
    Column("number", Integer, nullable=False),
    Column("command", Text),
    *_text("subject", "type", "hash", "body"),
    UniqueConstraint("tenant", "subject", "number"),  # the database itself refuses a fork
)

commands = Table(
    "commands",
    metadata,
    _tenant(),
    Column("digest", Text, primary_key=True),
    *_text("signer", "key", "fingerprint", "outcome", "envelope"),
    UniqueConstraint("tenant", "signer", "key"),
)

attachments = Table(
    "attachments",
    metadata,
    _tenant(),
    Column("handoff", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    *_text("body"),
)

identities = Table(
    "identities",
    metadata,
    _tenant(),
    Column("name", Text, primary_key=True),
    _position(),
    *_text("kind", "body"),
)

public_keys = Table(
    "public_keys",
    metadata,
    _tenant(),
    Column("id", Text, primary_key=True),
    *_text("identity"),
)

grants = Table(
    "grants",
    metadata,
    _tenant(),
    Column("id", Text, primary_key=True),
    _position(),
    *_text("holder", "issuer", "principal", "expires", "body"),
    Index("grants_by_holder", "tenant", "holder", "position"),
)

policies = Table(
    "policies",
    metadata,
    _tenant(),
    Column("version", Integer, primary_key=True),
    *_text("body"),
)

handoffs = Table(
    "handoffs",
    metadata,
    Column("id", Text, primary_key=True),  # it derives from the tenant, so is unique across them
    _tenant(primary_key=False),
    _position(),
    Column("cursor", BigInteger, nullable=False),
    *_text("state", "owner", "sender", "receiver", "work", "body"),
    Column("receipt", Text),
    Index("handoffs_in_order", "tenant", "position"),
    Index("handoffs_by_state", "tenant", "state", "position"),
    Index("handoffs_by_receiver", "tenant", "receiver", "state", "position"),
    Index("handoffs_by_work", "tenant", "work"),
)

parties = Table(
    "parties",
    metadata,
    Column("handoff", Text, ForeignKey("handoffs.id"), primary_key=True),
    Column("identity", Text, primary_key=True),
)

# The final word on a signed command that caused no event. It can go once the command is invalid.
answers = Table(
    "answers",
    metadata,
    _tenant(),
    Column("digest", Text, primary_key=True),
    *_text("signer", "keep_until", "outcome"),
    Index("answers_by_age", "keep_until"),
)

refusals = Table(
    "refusals",
    metadata,
    _tenant(),
    Column("handoff", Text, primary_key=True),  # empty where the refusal concerns no handoff
    Column("number", BigInteger, primary_key=True),
    Column("authentic", Boolean, nullable=False),
    *_text("body"),
)
