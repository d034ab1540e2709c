"""Reading any link, whether a grant or a handoff, with the links above and below it."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy import Connection

from ...core.authority.refusals import Refused
from ...core.base.model import LinkId
from ...core.evidence.bundle import Bundle, PartialBundle, seal_bundle
from ...core.terms.chains import LinkState
from ...core.views.replies import Balances, CallReport, ChainStatus, Page, Salts, Tree
from ...ledger import LedgerError, read
from ...ledger.auth import salts
from ...ledger.db.wakeups import chain_topic
from ...ledger.read.reader import Reader, reader_for
from ..auth import TheReader, TheReading
from ..queries import BundleQuery, PeriodQuery, WatchQuery
from ..responses import documented, reply
from ..service import Service, TheService
from .stream import StreamReader, seconds_left

router = APIRouter(prefix="/v1/links/{link}", tags=["Chains"], responses=documented(404))


async def _chain(link: LinkId, reader: StreamReader, service: TheService) -> tuple[LinkState, ...]:
    return await service.ledger.read(read.chains.chain, reader, link)


def sealed_bundle(
    db: Connection, reader: Reader, service: Service, link: str, query: BundleQuery
) -> PartialBundle:
    rest = read.bundles.rest_of_link(db, reader, link, set(query.known.split(".")))
    key = service.signer(db, reader.tenant).key
    bundle = seal_bundle(rest.contents, reader.tenant, key, datetime.now(UTC), rest.left_out)
    return PartialBundle(**bundle.fields(), after=rest.after)


@router.get("/bundle", response_model=Bundle)
async def get_chain(link: LinkId, reading: TheReading) -> Response:
    """Get the signed chain and any receipt, to check before acting. See also `/v1/export`."""
    return await reading.reply(sealed_bundle, reading.service, link, BundleQuery())


@router.get("/bundle/rest", response_model=PartialBundle)
async def get_rest_of_chain(
    link: LinkId, reading: TheReading, query: Annotated[BundleQuery, Query()]
) -> Response:
    """Get the link's bundle, without the longest of the `known` prefixes that it starts with."""
    return await reading.reply(sealed_bundle, reading.service, link, query)


@router.get("/tree", response_model=Tree)
async def get_tree(link: LinkId, reading: TheReading) -> Response:
    """Get the links above and below a link, with their owners and budgets."""
    return await reading.reply(read.chains.tree, link)


@router.get("/budget", response_model=Balances)
async def get_budget(link: LinkId, reading: TheReading) -> Response:
    """Get the balance of each of a link's counters."""
    return await reading.reply(read.chains.budget, link)


@router.get("/reports", response_model=Page[CallReport])
async def list_reports(
    link: LinkId, reading: TheReading, query: Annotated[PeriodQuery, Query()]
) -> Response:
    """List the calls that guards decided locally under a link, in batches, newest first."""
    return await reading.reply(read.actions.list_reports, link, query.paging, query.period)


@router.get("/salts", response_model=Salts)
async def get_salts(link: LinkId, reader: TheReader, service: TheService) -> Response:
    """Get the salts for digesting your calls under a link. Only its holder and guards may."""
    found = await service.ledger.read(salts.find, reader, link)
    return reply(found or await service.ledger.write(salts.create, reader, link))


@router.get("/events", response_class=EventSourceResponse)
async def watch_chain(
    reader: StreamReader,
    chain: Annotated[tuple[LinkState, ...], Depends(_chain)],
    service: TheService,
    query: Annotated[WatchQuery, Query()],
) -> AsyncIterator[ServerSentEvent]:
    """Stream whether a chain is live: at once, on each change, and at the interval `every`.

    An event's `data` is a `ChainStatus`, read afresh from the ledger. The stream ends with the
    first that has a `halt`, or when the token expires.
    """

    def read_status(db: Connection) -> ChainStatus:
        return read.chains.chain_status(db, reader_for(db, reader.token), chain[-1].id, query.key)

    topics = (chain_topic(reader.tenant, link) for link in ("", *(each.id for each in chain)))
    with service.ledger.wakeups.watch(*topics) as watch:
        while seconds_left(service, reader):
            await service.streams.pace(reader, 1)
            try:
                status = await service.ledger.look_up(read_status)
            except (LedgerError, Refused):
                return  # too late for an HTTP status; the guard gets it when it resumes
            yield ServerSentEvent(raw_data=status.text())
            if status.halt:
                return
            await watch.change(at_most=query.every)
