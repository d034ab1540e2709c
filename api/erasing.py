"""Finishing an `erase`: scrubbing the database's files, and reporting what remains."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError, RPCStatusCode

from ..core.base.ids import is_handoff
from ..core.base.times import format_duration, format_time, instant
from ..core.protocol.commands import Erase
from ..core.views.replies import Remaining
from ..ledger import lookups
from ..ledger.lookups import SqlRecords
from ..ledger.write import erasing
from .service import Service

_LISTED = 100
_CLOCK_ERROR = timedelta(milliseconds=500)
_RPC_TIMEOUT = timedelta(seconds=2)
_READING_TIMEOUT = 5  # seconds, for all of a handoff's runs
# Search the raw bytes, since a malformed request can hold attachments too.
_ATTACHMENTS = re.compile(rb'"attachments"\s*:\s*\[\s*[^\s\]]')
_SQLITE = Remaining(
    where="sqlite",
    detail="The ledger's file or its write-ahead log still holds the data. Another program is"
    " reading it, or it is large and was just rewritten, or the disk has no room for a copy. The"
    " service rewrites it as soon as it can.",
)
_POSTGRESQL = Remaining(
    where="postgresql",
    detail="No query finds the data, but PostgreSQL keeps deleted rows on disk until their space is"
    " reused, and in its write-ahead log. `VACUUM FULL attachments, uploads, commands, answers,"
    " refusals` rewrites the tables.",
)
_KEEPS_A_COPY = "Temporal's history keeps a copy"
_UNREADABLE = "Temporal's history cannot be read. It may keep a copy"
_DELETED_IN_TEMPORAL = (
    "Temporal has deleted its history. If that held attachments, as after release 0.1.0 or a signal"
    " sent straight to it, its database can keep the deleted rows on disk until their space is"
    " reused."
)
_IN_THE_PARENT = (
    "The workflow that started this handoff has its own history, which can hold the context as it"
    " was before the filter, and the result. Delete that workflow in Temporal."
)


async def finish_erasure(service: Service, command: Erase) -> tuple[Remaining, ...]:
    """Scrub the database, and return the copies that remain."""
    link, remaining = await service.ledger.read(_in_the_ledger, command)
    if not service.ledger.is_sqlite:
        remaining.append(_POSTGRESQL)
    elif not await service.ledger.scrub():
        remaining.append(_SQLITE)
    if is_handoff(link):
        remaining += await _in_temporal(service, link)
    return tuple(remaining)


def _in_the_ledger(db: Connection, command: Erase) -> tuple[str, list[Remaining]]:
    tenant, link, found = command.tenant, command.target, []
    if command.action:
        return SqlRecords(db, tenant).actions([command.action])[command.action].link, []
    if below := erasing.unerased_below(db, tenant, link):
        count = len(below)
        detail = f"Handoffs or grants below it have attachments ({count}). Erase each by its id."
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


async def _in_temporal(service: Service, handoff: str) -> list[Remaining]:
    """Find copies in Temporal. Only release 0.1.0 and direct signals put attachments there."""
    temporal, found = service.temporal, list[Remaining]()
    try:
        async with asyncio.timeout(_READING_TIMEOUT):
            runs = await _runs(temporal, handoff)
            if parents := tuple(sorted({run.parent_id for run in runs if run.parent_id})):
                found.append(Remaining(where="parent_workflow", detail=_IN_THE_PARENT, ids=parents))
            for run in runs:
                if warning := await _attachments_in(temporal, run):
                    copy = await _temporal_copy(temporal, handoff, warning, run.close_time)
                    return [copy, *found]
    except (RPCError, TimeoutError):
        return [await _temporal_copy(temporal, handoff, _UNREADABLE, None), *found]
    stored = await service.ledger.read(lookups.handoff, handoff)
    if stored and not any(run.start_time <= stored.created_at + _CLOCK_ERROR for run in runs):
        found.append(Remaining(where="temporal", detail=_DELETED_IN_TEMPORAL, ids=(handoff,)))
    return found


async def _runs(temporal: Client, handoff: str) -> list[WorkflowExecution]:
    """Return the handoff's workflow runs, newest first."""
    listed = temporal.list_workflows(f"WorkflowId = '{handoff}'", rpc_timeout=_RPC_TIMEOUT)
    runs: list[WorkflowExecution] = []
    # The list lags a little: it can lack the latest run, or still show a deleted one.
    for run_id in [None, *[each.run_id async for each in listed]]:
        try:
            run = temporal.get_workflow_handle(handoff, run_id=run_id)
            runs.append(await run.describe(rpc_timeout=_RPC_TIMEOUT))
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
    distinct = {each.run_id: each for each in runs}.values()
    return sorted(distinct, key=lambda run: run.close_time or datetime.now(UTC), reverse=True)


async def _attachments_in(temporal: Client, run: WorkflowExecution) -> str | None:
    """Return a warning if a run may have attachments. They can enter only by input or signal."""
    handle = temporal.get_workflow_handle(run.id, run_id=run.run_id)
    codec, warning = temporal.data_converter.payload_codec, None
    async for event in handle.fetch_history_events(rpc_timeout=_RPC_TIMEOUT):
        payloads = [
            *event.workflow_execution_started_event_attributes.input.payloads,
            *event.workflow_execution_signaled_event_attributes.input.payloads,
        ]
        for payload in await codec.decode(payloads) if codec else payloads:
            if _ATTACHMENTS.search(payload.data):
                return _KEEPS_A_COPY
            if payload.data and payload.metadata.get("encoding") != b"json/plain":
                warning = _UNREADABLE
    return warning


async def _temporal_copy(
    temporal: Client, handoff: str, warning: str, closed: datetime | None
) -> Remaining:
    until, retention = None, await _retention(temporal)
    if closed and retention:
        until = instant(max(closed + retention, datetime.now(UTC)))
        when = f"until {format_time(until)}"
    else:
        period = format_duration(retention) if retention else "its retention period"
        when = f"for {period} after the workflow closes"
    detail = (
        f"{warning} {when}. To remove it sooner, delete each run with"
        f" `temporal workflow delete --address {temporal.service_client.config.target_host}"
        f" --namespace {temporal.namespace} --query \"WorkflowId='{handoff}'\"`."
    )
    return Remaining(where="temporal", detail=detail, until=until, ids=(handoff,))


async def _retention(temporal: Client) -> timedelta | None:
    request = DescribeNamespaceRequest(namespace=temporal.namespace)
    try:
        found = await temporal.workflow_service.describe_namespace(request, timeout=_RPC_TIMEOUT)
    except RPCError:  # Temporal is down, or our API key lacks the permission
        return None
    return found.config.workflow_execution_retention_ttl.ToTimedelta()
