"""The salts with which guards digest their calls. Each is created on first use."""

import secrets
from typing import Any

from sqlalchemy import Connection, Row, exists, select
from sqlalchemy.dialects import postgresql, sqlite

from ...core.authority.refusals import not_found
from ...core.base.ids import identity_subject
from ...core.terms.call_identity import V1_KEY_PREFIX
from ...core.views.replies import Salts
from ..db.tables import actions, commands, salts
from ..lookups import SqlRecords
from ..read import Reader
from ..write.erasing import is_open


def find(db: Connection, reader: Reader, link_id: str) -> Salts | None:
    """Return the salts for a present or past actor under the link, or None if one is missing."""
    stored, name = SqlRecords(db, reader.tenant), reader.identity.name
    chain = stored.chain(link_id)
    has_acted = exists().where(actions.c.link == link_id, actions.c.guard == name)
    if not chain or not (
        chain[-1].holder == name or stored.appointed(link_id, name) or db.scalar(select(has_acted))
    ):
        raise not_found(link_id)
    own, shared = _row(db, reader, identity_subject(name)), _row(db, reader, link_id)
    if own is None or (shared is None and is_open(db, reader.tenant, link_id)):
        return None
    link_salt = shared.salt if shared else None
    return Salts(link=link_salt, signer=own.salt, has_v1_actions=own.has_v1_actions)


def create(db: Connection, reader: Reader, link_id: str) -> Salts:
    """Create the missing salts. If two callers race, the first one's salt is kept."""
    name = reader.identity.name
    if _row(db, reader, identity_subject(name)) is None:
        signed = select(commands.c.key).filter_by(tenant=reader.tenant, signer=name)
        v1_key = db.scalar(signed.where(commands.c.key.startswith(V1_KEY_PREFIX)).limit(1))
        _add(db, reader, identity_subject(name), has_v1_actions=v1_key is not None)
    if is_open(db, reader.tenant, link_id):
        _add(db, reader, link_id, has_v1_actions=False)
    found = find(db, reader, link_id)
    assert found, "both are stored"
    return found


def _row(db: Connection, reader: Reader, subject: str) -> Row[Any] | None:
    return db.execute(select(salts).filter_by(tenant=reader.tenant, subject=subject)).first()


def _add(db: Connection, reader: Reader, subject: str, has_v1_actions: bool) -> None:
    insert = sqlite.insert(salts) if db.dialect.name == "sqlite" else postgresql.insert(salts)
    row = {"tenant": reader.tenant, "subject": subject, "has_v1_actions": has_v1_actions}
    db.execute(insert.on_conflict_do_nothing(), row | {"salt": secrets.token_urlsafe(32)})
