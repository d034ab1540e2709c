"""After an `erase`: clearing the database's files, and saying what is not gone yet."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from ..core.commands import Erase
from ..core.ids import is_handoff
from ..core.replies import Remaining
from ..core.times import instant, span, spoken
from ..ledger import erasing
from ..ledger.lookups import Stored
from .service import Service

_LISTED = 100
_RPC_TIMEOUT = timedelta(seconds=2)
_SQLITE = Remaining(
    where="sqlite",
    detail="The ledger's file or its write-ahead log still holds the data. Another program is"
    " reading it, or it is large and was just rewritten, or the disk has no room for a copy. The"
    " service rewrites it as soon as it can.",
)
_POSTGRESQL = Remaining(
    where="postgresql",
    detail="No query finds the data, but PostgreSQL keeps deleted rows on disk until their space is"
    " reused, and in its write-ahead log. `VACUUM FULL attachments, commands, answers, refusals`"
    " rewrites the tables.",
)
_DELETED_IN_TEMPORAL = (
    "Temporal has deleted its history. Its own database can keep deleted rows on disk until their"
    " space is reused, which this service cannot see."
)


async def finish_erasure(service: Service, command: Erase) -> tuple[Remaining, ...]:
    """Returns what is not gone yet."""
    link, remaining = await service.ledger.read(_in_the_ledger, command)
    if not service.ledger.is_sqlite:
        remaining.append(_POSTGRESQL)
    elif not await service.ledger.scrub():
        remaining.append(_SQLITE)
    if is_handoff(link):
        remaining.append(await _in_temporal(service.temporal, link))
    return tuple(remaining)


def _in_the_ledger(db: Connection, command: Erase) -> tuple[str, list[Remaining]]:
    tenant, link, found = command.tenant, command.target, []
    if command.action:
        return Stored(db, tenant).actions([command.action])[command.action].link, []
    if below := erasing.unerased_below(db, tenant, link):
        detail = (
            f"Handoffs or grants below it have attachments ({len(below)}). Erase each by its id."
        )
        found.append(Remaining(where="below", detail=detail, ids=tuple(below[:_LISTED])))
    if erasing.is_open(db, tenant, link):
        if waiting := db.scalars(erasing.waiting_actions(tenant, link).limit(_LISTED)).all():
            detail = (
                "Actions that wait for approval, or to be run, keep their arguments. Each is erased"
                " when it runs, is denied or expires."
            )
            found.append(Remaining(where="waiting_actions", detail=detail, ids=tuple(waiting)))
        detail = (
            "The grant is live: later calls are stored as usual, and a retry is still recognised by"
            " a salted digest of its arguments. Erase it again after it ends, to delete that salt."
        )
        found.append(Remaining(where="live_grant", detail=detail, ids=(link,)))
    return link, found


async def _in_temporal(temporal: Client, handoff: str) -> Remaining:
    until = None
    try:
        latest = await temporal.get_workflow_handle(handoff).describe(rpc_timeout=_RPC_TIMEOUT)
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:
            return Remaining(where="temporal", detail=_DELETED_IN_TEMPORAL, ids=(handoff,))
        latest = None
    retention = await _retention(temporal)
    if latest and latest.close_time and retention:
        until = instant(max(latest.close_time + retention, datetime.now(UTC)))
        when = f"until {spoken(until)}"
    else:
        period = span(int(retention.total_seconds())) if retention else "its retention period"
        when = f"for {period} after the workflow closes"
    detail = (
        f"Temporal's history keeps a copy {when}. To remove it sooner, delete each run with"
        f" `temporal workflow delete --query \"WorkflowId='{handoff}'\"`."
    )
    return Remaining(where="temporal", detail=detail, until=until, ids=(handoff,))


async def _retention(temporal: Client) -> timedelta | None:
    request = DescribeNamespaceRequest(namespace=temporal.namespace)
    try:
        found = await temporal.workflow_service.describe_namespace(request, timeout=_RPC_TIMEOUT)
    except RPCError:  # it is down, or our key may not ask
        return None
    return found.config.workflow_execution_retention_ttl.ToTimedelta()
