"""Give, renew, top up and revoke grants. The rules say who may, so these pages are for anyone."""

from collections import Counter
from datetime import timedelta
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from ...client import commands
from ...client._transport.signer import CommandDraft, now
from ...core.authoring.documents import read_document
from ...core.authoring.yaml_text import as_yaml
from ...core.authority import Authority, AuthorityDraft, Budget
from ...core.authority.refusals import not_found
from ...core.base.errors import InvalidInput
from ...core.base.model import valid_grant_id, valid_name
from ...core.base.text import listed
from ...core.base.times import when_ahead
from ...core.views.replies import GrantStatus
from ...ledger import lookups, read
from ...ledger.lookups import SqlRecords
from ...ledger.read import Paging, Reader
from ...ledger.read.reader import every_item
from ..forms import FieldError, FormDep, errors_at
from ..request_context import RequestDep
from .lists import PAGE_SIZE, ListDep, live_page
from .signing import may, show_preview

router = APIRouter(prefix="/admin")


class _Terms(NamedTuple):
    """What the sentences of an authority need of a packet."""

    authority: Authority
    is_observed: bool = False


@router.get("/grants")
async def show_grants(request: Request, req: RequestDep, query: ListDep) -> Response:
    def load(db: Connection, reader: Reader) -> dict[str, Any]:
        paging, live_at = Paging(PAGE_SIZE, query.page or None), None if query.ended else now()
        return {
            "query": query,
            "grants": read.chains.list_grants(db, reader, paging, live_at, words=query.words),
            "may_give": reader.identity.is_admin or bool(_parents(db, reader)),
        }

    return await live_page(request, req, "grants", load, for_anyone=True)


@router.get("/new-grant")
async def show_new_grant(request: Request, req: RequestDep, like: str = "") -> Response:
    def load(db: Connection, reader: Reader) -> dict[str, Any]:
        terms, text = _grant(db, reader, like).terms if like else None, ""
        if terms:
            authority = terms.authority.plain() | {"expires": "30d", "version": 0}
            text = "\n".join(as_yaml(authority)[1:])
        names = SqlRecords(db, reader.tenant).names()
        return {"like": terms, "text": text, "parents": _parents(db, reader), "names": names}

    return await live_page(request, req, "new_grant", load, for_anyone=True)


@router.post("/new-grant")
async def preview_grant(request: Request, req: RequestDep, form: FormDep) -> Response:
    with errors_at("holder"):
        holder = valid_name(form.required("holder", "Name who gets it, such as triage."))
    if not await req.read(lambda db, reader: lookups.identity(db, reader.tenant, holder)):
        raise FieldError("holder", f"Nobody is enrolled as {holder}.")
    with errors_at("text"):
        form.required("text", "Say what the holder may do, as in the example.")
        asked = read_document(AuthorityDraft, form["text"], "The authority")
    if "parent" not in form:  # a missing choice must not make a root grant
        raise InvalidInput("choose what it is taken from")
    parent = await req.read(_grant, form["parent"]) if form["parent"] else None
    moment = now()
    given = asked.at(moment, parent.terms.authority if parent else None)
    terms = {"holder": holder, "authority": given, "parent": parent.link if parent else None}
    held = await req.read(read.chains.list_grants, Paging(1, None), moment, holder=holder)
    shown: dict[str, Any] = {"holder": holder, "terms": _Terms(given), "parent": parent}
    shown["has_others"] = bool(held.items)
    shown["is_shortened"] = given.expires < asked.at(moment).expires
    return await show_preview(request, req, "grant", CommandDraft("grant", terms=terms), **shown)


@router.get("/grants/{grant}")
async def show_grant(request: Request, req: RequestDep, grant: str) -> Response:
    def load(db: Connection, reader: Reader) -> dict[str, Any]:
        it = _grant(db, reader, grant)
        later = it.terms.authority.expires + timedelta(seconds=1)
        parent = it.terms.parent and _find(db, reader, it.terms.parent.id)
        return {
            "it": it,
            "terms": _Terms(it.terms.authority),
            "parent": parent,
            "may_widen": may(db, reader, CommandDraft("renew", grant=grant, expires=later)),
            "may_revoke": (may_revoke := may(db, reader, commands.revoke(grant, "-"))),
            "below": may_revoke and _open_below(db, reader, grant),
        }

    return await live_page(request, req, "grant", load, for_anyone=True)


@router.post("/grants/{grant}/renew")
async def preview_renewal(request: Request, req: RequestDep, grant: str, form: FormDep) -> Response:
    it, moment = await req.read(_grant, grant), now()
    with errors_at("expires"):
        advice = "Give a duration, such as 30d, or a time with its zone."
        until = when_ahead(form.required("expires", advice))
        asked = AuthorityDraft(allow=(), expires=until)
    parent = await req.read(_find, it.terms.parent.id) if it.terms.parent else None
    expires = asked.at(moment, parent.terms.authority if parent else None).expires
    is_shortened = expires < asked.at(moment).expires
    if is_shortened and expires <= it.terms.authority.expires:
        raise FieldError("expires", "It already lasts as long as its parent. Renew that first.")
    draft = CommandDraft("renew", grant=grant, expires=expires)
    shown = {"it": it, "terms": _Terms(it.terms.authority), "is_shortened": is_shortened}
    return await show_preview(request, req, "renew", draft, **shown)


@router.post("/grants/{grant}/top-up")
async def preview_top_up(request: Request, req: RequestDep, grant: str, form: FormDep) -> Response:
    it, more = await req.read(_grant, grant), {}
    for counter in it.budget:
        if typed := form.optional(field := f"add.{counter}"):
            try:
                Budget.of({counter: typed})
            except InvalidInput as error:
                raise FieldError(field, str(error).removeprefix(f"{counter}: ")) from None
            more[counter] = typed
    if not more:
        raise InvalidInput("say how much to add")
    draft = CommandDraft("top_up", grant=grant, budget=(added := Budget.of(more)))
    shown = {"it": it, "terms": _Terms(it.terms.authority), "added": added}
    return await show_preview(request, req, "top_up", draft, **shown)


def _find(db: Connection, reader: Reader, grant: str) -> GrantStatus | None:
    page = read.chains.list_grants(db, reader, Paging(1, None), None, id=valid_grant_id(grant))
    return page.items[0] if page.items else None


def _grant(db: Connection, reader: Reader, grant: str) -> GrantStatus:
    if found := _find(db, reader, grant):
        return found
    raise not_found(grant)


def _open_below(db: Connection, reader: Reader, grant: str) -> str:
    tree = read.chains.tree(db, reader, grant)
    counts = Counter("handoff" if it.mode else "grant" for it in tree.below if it.due)
    parts = [f"{n:,} {kind}{'s' * (n > 1)}" for kind, n in sorted(counts.items())]
    return "at least " * tree.more + listed(parts, "and") if parts else ""


def _parents(db: Connection, reader: Reader) -> list[GrantStatus]:
    """Return the reader's grants that may be passed on."""
    me = reader.identity.name
    held = every_item(lambda paging: read.chains.list_grants(db, reader, paging, now(), holder=me))
    return [each for each in held if each.terms.authority.depth]
