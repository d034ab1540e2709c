"""The authenticated reader, and paging of lists."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

from sqlalchemy import Column, ColumnElement, Connection, Row, Select, Table, bindparam, or_, select

from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.text import quoted
from ...core.crypto.attachments import Attachment
from ...core.identity.members import Member
from ...core.protocol.authentication import require_usable_key
from ...core.protocol.commands import Signed
from ...core.protocol.logins import CONFIRMED_TO_READ, login_expired_error, login_unconfirmed_error
from ...core.protocol.tokens import unauthenticated
from ...core.views.replies import Page
from .. import lookups
from ..db.tables import attachments
from ..write.appending import last_cursor

T = TypeVar("T")
Q = TypeVar("Q", bound=Select[*tuple[Any, ...]])
PageRows = tuple[Sequence[Row[Any]], dict[str, Any]]  # the rows, and a page's `next` and `cursor`

_ATTACHMENT = select(attachments.c.body).filter_by(
    **{column: bindparam(column) for column in ("tenant", "subject", "digest")}
)


@dataclass(frozen=True)
class Reader:
    token: Signed
    identity: Member

    @property
    def tenant_and_name(self) -> tuple[str, str]:
        return self.tenant, self.identity.name

    @property
    def tenant(self) -> str:
        return self.token.tenant

    @property
    def valid_until(self) -> datetime:
        return self.token.valid_until

    def is_among(self, *columns: Column[str]) -> ColumnElement[bool]:
        return or_(*(column == self.identity.name for column in columns))


@dataclass(frozen=True)
class Paging:
    limit: int
    page: int | None


def reader_for(db: Connection, token: Signed) -> Reader:
    """Load the token's identity afresh, so that a token does not outlive a revocation or a role."""
    identity = lookups.identity(db, token.tenant, token.signer)
    if identity is None:
        raise unauthenticated(f"{token.signer} is not enrolled")
    now = datetime.now(UTC)
    require_usable_key(identity, token.signer_key, now)
    if token.signer_key in identity.invitations:
        raise unauthenticated("an invitation's key cannot be used to read")
    if identity.login:
        login = lookups.SqlRecords(db, token.tenant).login(identity)
        if login is None:
            raise login_expired_error(identity.name)
        if not login.is_confirmed(CONFIRMED_TO_READ, now):
            raise login_unconfirmed_error(identity.name)
    return Reader(token, identity)


def unknown_name(name: str) -> Refused:
    """Return the refusal of a filter that names nobody, whose empty list would mislead."""
    detail = f"there is no identity or group named {quoted(name)}"
    return refuse(Code.NOT_FOUND, detail, "`handoff identity list` shows the names.")


def unknown_work(work: str) -> Refused:
    detail = f"there is no work {quoted(work)} that you can see"
    return refuse(Code.NOT_FOUND, detail, "`handoff show ID` has a handoff's work id.")


def attachment(db: Connection, reader: Reader, subject: str, digest: str) -> Attachment:
    which = {"tenant": reader.tenant, "subject": subject, "digest": digest}
    if (body := db.scalar(_ATTACHMENT, which)) is None:
        detail = f"an admin has erased the attachments of {subject}"
        raise refuse(Code.ERASED, detail, "Only their digests are left, in its record.")
    return Attachment.model_validate_json(body)


def page_of(
    db: Connection, reader: Reader, table: Table, query: Select[Any], paging: Paging
) -> PageRows:
    rows = db.execute(newest_first(query, reader, table, paging)).all()
    return split_page(db, reader, rows, paging)


def every_item(listing: Callable[[Paging], Page[T]]) -> list[T]:
    """Read a list to its end, for a choice that must offer everything."""
    found = list((page := listing(Paging(200, None))).items)
    while page.next is not None:
        found += (page := listing(Paging(200, page.next))).items
    return found


def newest_first(query: Q, reader: Reader, table: Table, paging: Paging) -> Q:
    """Select a page plus one row. Paging by position never skips or repeats as rows are added."""
    position: Column[int] = table.c.position
    query = query.where(table.c.tenant == reader.tenant).order_by(position.desc())
    if paging.page is not None:
        query = query.where(position <= paging.page)
    return query.limit(paging.limit + 1)


def split_page(
    db: Connection, reader: Reader, rows: Sequence[Row[Any]], paging: Paging
) -> PageRows:
    following = rows[paging.limit].position if len(rows) > paging.limit else None
    return rows[: paging.limit], {"next": following, "cursor": last_cursor(db, reader.tenant)}


def non_null(filters: Mapping[str, object]) -> dict[str, object]:
    return {column: value for column, value in filters.items() if value is not None}
