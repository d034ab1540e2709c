"""Whether Temporal can take commands, and restoring what it needs for that."""

import asyncio
import logging
import shlex
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import uuid4

from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import (
    Client,
    Interceptor,
    OutboundInterceptor,
    SignalWorkflowInput,
    StartWorkflowInput,
    WorkflowHandle,
)
from temporalio.service import RPCError, RPCStatusCode

from ..api.health import Fault
from ..worker import register_search_attributes
from ..worker.heartbeat import heartbeat, heartbeat_queue
from ..workflows.display import SEARCH_ATTRIBUTES

_log = logging.getLogger(__name__)
_TIMEOUT = 3  # seconds
_PREPARING_TIMEOUT = 30  # seconds: a slow answer must not keep a process from starting
_PAUSE = 0.5  # seconds
_NAMES = [key.name for key in SEARCH_ATTRIBUTES]
# A query fails if it names an unregistered attribute. Unlike a list of them, it needs no rights.
_EVERY_ATTRIBUTE = " AND ".join(f"{name} = ''" for name in _NAMES)

UNREACHABLE = Fault("Temporal does not answer.", "Start it, or check HANDOFF_TEMPORAL_ADDRESS.")
NO_ATTRIBUTES = Fault(
    f"Temporal's namespace lacks the search attributes {', '.join(_NAMES)}, of the type Keyword.",
    "A worker registers them if it may. Otherwise run `handoff register-attributes` with an"
    " operator's rights, or on Temporal Cloud add them in the namespace's settings.",
)
REGISTERING = Fault(
    "Temporal does not show the search attributes yet.",
    "They are registered, which can take a minute to show. Check that their type is Keyword.",
)
_DENIED = Fault(
    "Temporal refuses this process's credentials.",
    "Check HANDOFF_TEMPORAL_API_KEY and HANDOFF_TEMPORAL_TLS_CERT.",
)
_CANNOT_START = Fault(
    "Temporal answers, but cannot start a workflow.",
    "Read its log: its database may be full, or have the schema of another version.",
)


async def namespace_fault(temporal: Client, within: float = _TIMEOUT) -> Fault | None:
    """Check, with one query, that Temporal answers and has the namespace and the attributes."""
    try:
        await asyncio.wait_for(temporal.count_workflows(_EVERY_ATTRIBUTE), within)
    except TimeoutError:
        return UNREACHABLE
    except RPCError as error:
        return fault_of(error, temporal.namespace)
    return None


def fault_of(error: RPCError, namespace: str) -> Fault:
    if any(it.Is(NamespaceNotFoundFailure.DESCRIPTOR) for it in error.grpc_status.details):
        return Fault(
            f"Temporal has no namespace {namespace}.",
            f"Run `temporal operator namespace create --namespace {shlex.quote(namespace)}`,"
            " or check HANDOFF_TEMPORAL_NAMESPACE.",
        )
    return {
        RPCStatusCode.INVALID_ARGUMENT: NO_ATTRIBUTES,
        RPCStatusCode.PERMISSION_DENIED: _DENIED,
        RPCStatusCode.UNAUTHENTICATED: _DENIED,
    }.get(error.status, UNREACHABLE)


async def prepare_namespace(temporal: Client, within: float = _PREPARING_TIMEOUT) -> Fault | None:
    """Register any missing search attribute if this process may. Return what is still wrong."""
    if (fault := await namespace_fault(temporal, within)) != NO_ATTRIBUTES:
        return fault
    try:
        await asyncio.wait_for(register_search_attributes(temporal), _PREPARING_TIMEOUT)
    except (RPCError, TimeoutError):
        return await namespace_fault(temporal, within)  # another process may have come first
    fault = await namespace_fault(temporal, within)
    return REGISTERING if fault == NO_ATTRIBUTES else fault


async def start_fault(temporal: Client, task_queue: str) -> Fault | None:
    """Check that Temporal can write, by starting a workflow that times out with no worker."""
    starting = temporal.start_workflow(
        "HandoffProbe",
        id=f"probe_{uuid4().hex}",
        task_queue=heartbeat_queue(task_queue),
        execution_timeout=timedelta(seconds=1),
        static_summary="A health check. It is meant to time out.",
    )
    try:
        await asyncio.wait_for(starting, _TIMEOUT)
    except (RPCError, TimeoutError):
        return _CANNOT_START
    return None


class WriteFailures(Interceptor):
    """Notes that a start or a signal has failed, so that only then a probe starts a workflow."""

    seen = False

    def intercept_client(self, inner: OutboundInterceptor) -> OutboundInterceptor:
        return _NotingFailures(inner, self)


class _NotingFailures(OutboundInterceptor):
    def __init__(self, inner: OutboundInterceptor, failures: WriteFailures) -> None:
        super().__init__(inner)
        self._failures = failures

    async def start_workflow(self, given: StartWorkflowInput) -> WorkflowHandle[Any, Any]:
        try:
            return await super().start_workflow(given)
        except RPCError:
            self._failures.seen = True
            raise

    async def signal_workflow(self, given: SignalWorkflowInput) -> None:
        try:
            await super().signal_workflow(given)
        except RPCError as error:
            self._failures.seen |= error.status is not RPCStatusCode.NOT_FOUND
            raise


@dataclass
class TemporalWatch:
    """A worker's loop: send heartbeats, and after an outage restore what Temporal may have lost."""

    temporal: Client
    task_queue: str
    outage_ended: asyncio.Event
    fault: Fault | None = None
    namespace_id: str | None = None

    async def run(self) -> None:
        while True:
            self._note(await namespace_fault(self.temporal))
            if self.fault == NO_ATTRIBUTES and not await prepare_namespace(self.temporal):
                self._note(None)
            if self.fault is None:
                await self._check_namespace_id()
                try:
                    await heartbeat(self.temporal, self.task_queue)
                except RPCError as error:
                    self._note(fault_of(error, self.temporal.namespace))
            if self.fault:
                await asyncio.sleep(_PAUSE)

    async def _check_namespace_id(self) -> None:
        """Notice a Temporal that was replaced, and prepared by another process, between checks."""
        request = DescribeNamespaceRequest(namespace=self.temporal.namespace)
        with suppress(RPCError):  # an API key may lack the permission
            found = await self.temporal.workflow_service.describe_namespace(
                request, timeout=timedelta(seconds=_TIMEOUT)
            )
            if self.namespace_id not in (None, found.namespace_info.id):
                self.outage_ended.set()
            self.namespace_id = found.namespace_info.id

    def _note(self, fault: Fault | None) -> None:
        if fault and fault != self.fault:
            _log.warning("%s", fault)
        elif self.fault and not fault:
            _log.warning("Temporal is back. Restoring whatever it has lost from the ledger.")
            self.outage_ended.set()
        self.fault = fault
