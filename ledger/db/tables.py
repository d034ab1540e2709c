"""The tables. A `body` is a model's JSON; the other columns exist only for searching.

`events`, `commands` and `attachments` are the record. `uploads`, `answers`, `refusals`, `nudges`
(the outbox), `pending`, `tickets` (expiring tokens) and `sandboxes` are bounded, and not part of
it. Nor are `refusal_counts` and `salts`, which must be kept with it. Every other table is derived
from it.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)
from sqlalchemy.schema import SchemaItem

from ...core.terms.budgets import BALANCE_PARTS

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    }
)


def _tenant(*, primary_key: bool = True) -> Column[Any]:
    reference = ForeignKey("tenants.name")
    return Column("tenant", Text, reference, primary_key=primary_key, nullable=False)


def _per_tenant(name: str, *items: SchemaItem) -> Table:
    """Define a table whose primary key starts with the tenant."""
    return Table(name, metadata, _tenant(), *items)


def _keys(*names: str, of: type[Text | BigInteger] = Text) -> list[Column[Any]]:
    return [Column(name, of, primary_key=True) for name in names]


def _text(*names: str) -> list[Column[Any]]:
    return [Column(name, Text, nullable=False) for name in names]


def _position() -> Column[Any]:
    """Return a column for the position of the event that created the row. Lists page by it."""
    return Column("position", BigInteger, nullable=False)


def _wait() -> list[Column[Any]]:
    """Return the columns that `ledger.write.waits` fills."""
    return [Column("waits_for", Text), Column("waiting_since", Text)]


def _by_wait(name: str, *first: str) -> Index:
    """Index only the rows that wait, longest wait first, with what totals would load a row for."""
    columns = dict.fromkeys((*first, "waiting_since", "position", "id", "waits_for"))
    waiting = text("waiting_since IS NOT NULL")
    return Index(name, *columns, sqlite_where=waiting, postgresql_where=waiting)


tenants = Table(
    "tenants",
    metadata,
    *_keys("name"),
    *_text("trust"),
    Column("own", Boolean, unique=True),  # true or null, so a service has one tenant of its own
)

events = _per_tenant(
    "events",
    *_keys("position", of=BigInteger),  # higher than those of its dependencies; has gaps
    Column("cursor", BigInteger),  # its number in the audit log, from 1; null until sequenced
    Column("number", Integer, nullable=False),
    *(Column(name, Text) for name in ("command", "actor", "actor_key", "under")),
    *_text("subject", "type", "hash", "body"),
    Column("rules", Integer, nullable=False),
    UniqueConstraint("tenant", "subject", "number"),  # the database itself refuses a fork
    Index("events_in_the_log", "tenant", "cursor", unique=True),
    Index("events_by_link", "tenant", "under", "position"),
    Index("events_by_actor", "tenant", "actor", "type"),
    Index("events_by_key", "tenant", "actor_key", "position"),
)

log_nodes = _per_tenant(
    "log_nodes", *_keys("id", of=BigInteger), Column("hash", LargeBinary, nullable=False)
)

checkpoints = _per_tenant("checkpoints", Column("size", BigInteger, nullable=False), *_text("note"))

commands = _per_tenant(
    "commands",
    *_keys("digest"),
    *_text("signer", "key", "fingerprint", "outcome", "envelope"),
    UniqueConstraint("tenant", "signer", "key"),
)

attachments = _per_tenant("attachments", *_keys("subject", "digest"), *_text("body"))

# The attachments of a command that is going through Temporal without them.
uploads = _per_tenant("uploads", *_keys("command"), *_text("subject", "until", "body"))

identities = _per_tenant("identities", *_keys("name"), _position(), *_text("kind", "body"))

# The column is `team` because "group" is a reserved word in SQL.
memberships = _per_tenant("memberships", *_keys("team", "identity"))

public_keys = _per_tenant(
    "public_keys",
    *_keys("id"),
    *_text("identity", "handle"),  # how a browser names the key: a credential id, or its own id
    *(Column(name, Text) for name in ("device", "signed_in")),  # not part of the record
    Index("public_keys_by_handle", "handle"),
)

grants = _per_tenant(
    "grants",
    *_keys("id"),
    _position(),
    *_text("holder", "giver", "principal", "state", "expires", "body"),
    Index("grants_by_holder", "tenant", "holder", "position"),
    Index("grants_by_expiry", "state", "expires"),
)

policies = _per_tenant("policies", *_keys("version", of=BigInteger), _position(), *_text("body"))

templates = _per_tenant(
    "templates", *_keys("name"), *_keys("version", of=BigInteger), _position(), *_text("body")
)

destinations = _per_tenant(
    "destinations",
    *_keys("name"),
    _position(),
    *_text("body"),
    Column("last", Text),  # the result of the last delivery; not part of the record
)

sources = _per_tenant("sources", *_keys("name"), *_text("body"))

# `support` is what was revoked: an identity's subject, or a key's id.
revocations = _per_tenant("revocations", *_keys("support"), *_text("body"))

handoffs = Table(
    "handoffs",
    metadata,
    *_keys("id"),  # derived from the tenant, so unique across tenants
    _tenant(primary_key=False),
    _position(),
    *_text("state", "owner", "sender", "receiver", "work", "created", "updated"),
    *_text("words", "body"),  # `words` is the text to search
    Column("trace", Text),
    Column("receipt", Text),
    Column("heartbeat", Text),
    *_wait(),
    Column("is_started", Boolean),
    _by_wait("handoffs_by_wait", "tenant", "is_started"),
    _by_wait("handoffs_by_awaited", "tenant", "waits_for", "is_started"),
    Index("handoffs_by_state", "tenant", "state", "position"),
    Index("handoffs_by_time", "tenant", "created", "position"),
    *(
        Index(f"handoffs_by_{column}", "tenant", column, "state", "position")
        for column in ("owner", "sender", "receiver", "work", "trace")
    ),
)

parties = Table(
    "parties",
    metadata,
    Column("handoff", Text, ForeignKey("handoffs.id"), primary_key=True),
    *_keys("identity"),
    Column("is_cast", Boolean, nullable=False),  # a participant, not just a group member
    Column("receives", Boolean, nullable=False),  # it is the receiver, or may claim to be
    # These three are copied from the handoff, for the index.
    _tenant(primary_key=False),
    _position(),
    *_text("state"),
    Index("parties_by_identity", "tenant", "identity", "receives", "state", "position"),
)

# Summaries of both grants and handoffs, so that one query reads a whole chain.
links = Table(
    "links",
    metadata,
    *_keys("id"),
    _tenant(primary_key=False),
    _position(),
    Column("parent", Text),
    Column("is_open", Boolean, nullable=False),
    Column("is_transfer", Boolean, nullable=False),
    *_text("top", "body"),  # the top handoff of its tree; a grant is its own
    Index("links_by_parent", "parent", "is_open"),
    Index("links_transfers", "parent", "is_transfer"),
    Index("links_open", "tenant", "is_open"),
)

# The open links that depend on an identity or a key, and what is pending with a person's vote.
dependents = Table(
    "dependents", metadata, *_keys("tenant", "dependency", "subject"), sqlite_with_rowid=False
)

# True only for the money of open links, since one that ends returns what is left.
HAS_MONEY_LEFT = text("currency IS NOT NULL AND total > spent + unsettled + delegated + returned")

budgets = _per_tenant(
    "budgets",
    *_keys("link", "counter"),
    Column("currency", Text),
    *(Column(part, BigInteger, nullable=False) for part in BALANCE_PARTS),
    # Rows change only by increments, so these checks hold even if the calling code is wrong.
    CheckConstraint("spent + unsettled + delegated + returned <= total", name="no_overdraft"),
    CheckConstraint(
        "spent >= 0 AND unsettled >= 0 AND delegated >= 0 AND returned >= 0", name="not_negative"
    ),
    Index(
        "budgets_with_money_left",
        *("link", "currency", "total", "spent", "unsettled", "delegated", "returned"),
        sqlite_where=HAS_MONEY_LEFT,
        postgresql_where=HAS_MONEY_LEFT,
    ),
)

actions = Table(
    "actions",
    metadata,
    *_keys("id"),
    _tenant(primary_key=False),
    _position(),
    Column("due", Text),
    *_text("link", "guard", "holder", "giver", "principal", "state", "body"),
    *_text("created", "words"),
    Index("actions_in_order", "tenant", "position"),
    Index("actions_by_time", "tenant", "created", "position"),
    Index("actions_by_link", "link", "tenant", "position"),
    Index("actions_by_state", "tenant", "state", "position"),
    Index("actions_by_due", "due"),
    *_wait(),
    Column("amount", BigInteger),
    Column("currency", Text),
    _by_wait("actions_by_wait", "tenant"),
    _by_wait("actions_by_awaited", "tenant", "waits_for"),
    _by_wait("actions_waiting_by_link", "link"),
)

# The search index. `kind` says whether `position` is a handoff's or an action's. The tenant has no
# foreign key, which would be checked for each word.
search_terms = Table(
    "search_terms",
    metadata,
    *_keys("tenant", "kind"),
    # In the order of code points, so that the terms with one prefix are adjacent.
    Column("term", Text().with_variant(Text(collation="C"), "postgresql"), primary_key=True),
    *_keys("position", of=BigInteger),
    sqlite_with_rowid=False,
)

# `key` is the key that signed the proof.
appointments = _per_tenant(
    "appointments", *_keys("link", "guard", "key"), Index("appointments_by_key", "tenant", "key")
)

reports = _per_tenant(
    "reports",
    *_keys("position", of=BigInteger),
    *_text("link", "subject", "guard", "at"),
    Index("reports_by_link", "link", "tenant", "position"),
)

# The HMAC keys of guarded calls: one for each link, and one for each identity that guards.
salts = _per_tenant(
    "salts", *_keys("subject"), *_text("salt"), Column("has_v1_actions", Boolean, nullable=False)
)

rate_uses = _per_tenant(
    "rate_uses",
    *_keys("position", of=BigInteger),
    *_keys("rule"),
    *_text("agent", "until"),
    Index("rate_uses_by_agent", "tenant", "agent", "until"),
)

# Copies of undecided commands and undelivered notices, in case Temporal loses them.
pending = _per_tenant("pending", *_keys("kind", "id"), *_text("body"))

# The outbox: subjects that the event at `position` may affect, until a worker handles them.
outbox_entries = _per_tenant("nudges", *_keys("position", of=BigInteger), *_keys("subject"))

# The final outcome of each signed command that caused no event, kept until the command expires.
answers = _per_tenant(
    "answers",
    *_keys("digest"),
    *_text("signer", "keep_until", "outcome"),
    Column("venue", Text),  # the routing key, for erasure; null in rows from version 1
    Index("answers_by_age", "tenant", "keep_until"),
)

refusals = _per_tenant(
    "refusals",
    *_keys("handoff"),  # empty where the refusal concerns no handoff
    *_keys("number", of=BigInteger),
    Column("authentic", Boolean, nullable=False),
    *_text("body"),
    Column("venue", Text),  # as in `answers`
)

# What reports sum. Rows are only added, and lie in order of time, so a period is one range.
report_rows = Table(
    "report_rows",
    metadata,
    _tenant(),
    *_keys("kind", "at"),
    *_keys("position", of=BigInteger),
    *_text("link", "agent", "principal", "capability", "result"),
    Column("currency", Text),
    # `amount` is in minor units, `remainder` in 10^-12 of one, and `waited` in seconds.
    *(Column(it, BigInteger, nullable=False) for it in ("amount", "remainder", "tokens", "waited")),
    Index("report_rows_by_agent", "agent", "tenant", "kind"),
    sqlite_with_rowid=False,
)

# The refusals that reports count. In a flood, one row counts many.
refusal_counts = Table(
    "refusal_counts",
    metadata,
    _tenant(),
    *_keys("position", of=BigInteger),  # its time in microseconds, made unique
    *_text("agent", "principal", "verb", "code", "capability", "link", "subject", "reason"),
    Column("times", BigInteger, nullable=False),
    Index("refusal_counts_by_agent", "agent", "tenant", "position"),
    sqlite_with_rowid=False,
)

# Short-lived values, such as sessions. Only the digest of the secret is stored.
expiring_tokens = Table(
    "tickets",
    metadata,
    *_keys("id"),
    Column("holder", Text),
    *_text("until", "body"),
    Index("tickets_by_age", "until"),
    Index("tickets_by_holder", "holder"),
)

# A row is added before its tenant and deleted after it, so a crash leaves no orphaned tenant.
sandboxes = Table(
    "sandboxes",
    metadata,
    *_keys("name"),
    *_text("owner", "visitor", "key", "seed", "until"),
    Column("is_ready", Boolean, nullable=False),
    *(Column(name, BigInteger, nullable=False) for name in ("requests", "bytes")),
)
