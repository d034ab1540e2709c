"""Search and page a list, and render a page that follows changes."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

from fastapi import Query, Request, Response
from sqlalchemy import Connection

from ...api.queries import Cursor
from ...core.rules.registry import require_admin
from ...ledger.read import Reader
from ...ledger.write.appending import last_cursor
from ..forms import Filters, QueryText
from ..rendering import render
from ..request_context import RequestContext

T = TypeVar("T")

PAGE_SIZE = 25


class Slice(NamedTuple, Generic[T]):
    items: list[T]
    number: int
    """From 0."""
    total: int

    @property
    def has_more(self) -> bool:
        return (self.number + 1) * PAGE_SIZE < self.total


class ListQuery(Filters):
    q: QueryText = ""
    page: Cursor = 0
    invited: Cursor = 0
    """The page of invitations, which share a page and a search with people."""
    ended: bool = False

    @property
    def words(self) -> list[str]:
        return self.q.casefold().split()

    def link(self, **changes: object) -> str:
        return super().link(**{"page": self.page, **changes})  # the other list keeps its place

    def slice(
        self, items: Iterable[T], texts: Callable[[T], Iterable[str]], page: int | None = None
    ) -> Slice[T]:
        """Return a page of the items that have every word. A page past the end is the last."""
        searched = ((it, " ".join(texts(it)).casefold()) for it in items)
        found = [it for it, text in searched if all(word in text for word in self.words)]
        number = min(self.page if page is None else page, max(len(found) - 1, 0) // PAGE_SIZE)
        return Slice(found[number * PAGE_SIZE :][:PAGE_SIZE], number, len(found))


ListDep = Annotated[ListQuery, Query()]


async def live_page(
    request: Request,
    req: RequestContext,
    template: str,
    load: Callable[[Connection, Reader], dict[str, Any]],
    for_anyone: bool = False,
) -> Response:
    def with_cursor(db: Connection, reader: Reader) -> dict[str, Any]:
        return {"cursor": last_cursor(db, reader.tenant)} | load(db, reader)

    if not for_anyone:
        require_admin(req.me, "see this page")
    return render(request, f"admin/{template}.html", **await req.read(with_cursor))
