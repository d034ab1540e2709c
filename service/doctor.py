"""The checks of `handoff doctor`. Each returns what it found, or raises what is wrong."""

import asyncio
import smtplib
from collections.abc import AsyncIterator, Awaitable
from contextlib import ExitStack, closing
from typing import NamedTuple

from temporalio.api.common.v1 import Payload
from temporalio.client import Client as Temporal

from ..activities.delivery import MailServer
from ..client import Client
from ..client._local.files import display_path
from ..client._local.home import Home
from ..core.base.errors import HandoffError
from ..ledger import Ledger, audit_log, destinations
from ..ledger.lookups import SqlRecords, own_tenant
from ..ledger.write.appending import last_cursor
from ..web.auth.oidc import Provider
from ..worker.heartbeat import count_workers
from ..workflows.encryption import is_encrypted
from ..workflows.signals import running_on
from .bootstrap import ServiceFiles, load_tenant
from .components import LEDGER_TIMEOUT, mail_server, oidc_provider
from .errors import CannotRun
from .readiness import temporal_faults, write_fault
from .settings import Settings, read_settings
from .temporal_client import (
    configured_address,
    explaining_errors,
    open_client,
)

_LOG_SECONDS = 3  # a healthy audit log catches up within one second
_HISTORIES_AT_ONCE = 16


class Diagnosis(NamedTuple):  # the field names are the keys of `handoff doctor --json`
    part: str
    is_well: bool
    said: str


async def run_checks(home: Home, settings: Settings, name: str | None) -> list[Diagnosis]:
    files, found = ServiceFiles(home), []
    is_a_server = files.folder.exists() or settings.database_url is not None
    if is_a_server:
        found.append(await _diagnose("settings", _check_settings()))
        found += [each async for each in _check_service(files, settings)]
    if home.names() or name or not is_a_server:
        found.append(await _diagnose("this machine", _check_client(name)))
    return found


async def _check_service(files: ServiceFiles, settings: Settings) -> AsyncIterator[Diagnosis]:
    with ExitStack() as stack:
        try:
            place = files.existing_ledger(settings)
            ledger = stack.enter_context(
                closing(Ledger(place, migrate=False, timeout=LEDGER_TIMEOUT))
            )
        except HandoffError as error:
            yield Diagnosis("ledger", False, f"{error} No other check can run without it.")
            return
        if (tenant := await ledger.read(own_tenant)) is None:
            yield Diagnosis("ledger", False, "It has no tenant yet. Run `handoff init`.")
            return
        fault = await write_fault(ledger)
        yield Diagnosis("ledger", not fault, str(fault or display_path(ledger.name)))
        yield await _diagnose("keys", _check_keys(files, ledger))
        yield await _diagnose("Temporal", _check_temporal(files.home, settings))
        yield await _diagnose("audit log", _check_audit_log(ledger, tenant))
        if provider := oidc_provider(settings):
            yield await _diagnose("provider", _check_provider(provider, ledger, tenant))
        if mail := mail_server(settings):
            yield await _diagnose("mail", _check_mail(mail))
        yield await _diagnose("notices", _check_notices(ledger, tenant))


async def _diagnose(part: str, check: Awaitable[str]) -> Diagnosis:
    try:
        return Diagnosis(part, True, await check)
    except HandoffError as error:
        refusal = getattr(error, "refusal", None)
        return Diagnosis(part, False, refusal.detail if refusal else str(error))


async def _check_settings() -> str:
    read_settings(strictly=True)
    return "`handoff api` and `handoff worker` accept them"


async def _check_keys(files: ServiceFiles, ledger: Ledger) -> str:
    await load_tenant(files, ledger)
    return "the service's current keys are here"


async def _check_temporal(home: Home, settings: Settings) -> str:
    local = None if settings.temporal_address else home.local()
    address = local.temporal_address if local else configured_address(settings)
    temporal, queue = await open_client(address, settings), settings.task_queue
    faults = await temporal_faults(temporal, queue, try_a_start=True)
    if "temporal" in faults:
        raise CannotRun(str(faults["temporal"]))
    with explaining_errors(address):
        workers = await count_workers(temporal, queue)
        await _require_payload_key(temporal, queue)
    if faults:
        raise CannotRun(str(faults["worker"]))
    history = "encrypted" if settings.payload_keys else "not encrypted"
    return f"{address}; history is {history}; recently active workers: {workers}"


async def _require_payload_key(temporal: Temporal, queue: str) -> None:
    """Check every open workflow, since processes may have encrypted with different keys."""
    running = [each.id async for each in temporal.list_workflows(running_on(queue))]
    for at in range(0, len(running), _HISTORIES_AT_ONCE):
        some = running[at : at + _HISTORIES_AT_ONCE]
        opened = await asyncio.gather(*(_can_decrypt(temporal, each) for each in some))
        if not all(opened):
            raise CannotRun(
                f"No key in HANDOFF_PAYLOAD_KEYS fits the history of {some[opened.index(False)]}."
                " Put its key back, or terminate the workflows that began under it."
            )


async def _can_decrypt(temporal: Temporal, workflow: str) -> bool:
    # Check only results, which a worker writes. Anyone could send a signal that looks encrypted.
    results: list[Payload] = []
    async for event in temporal.get_workflow_handle(workflow).fetch_history_events():
        results += event.marker_recorded_event_attributes.details["result"].payloads
        results += event.activity_task_completed_event_attributes.result.payloads
    codec = temporal.data_converter.payload_codec
    return not any(map(is_encrypted, await codec.decode(results) if codec else results))


async def _check_audit_log(ledger: Ledger, tenant: str) -> str:
    wanted = await ledger.read(last_cursor, tenant)
    for _ in range(4 * _LOG_SECONDS):
        size = (await ledger.read(audit_log.latest_checkpoint, tenant)).size
        if size >= wanted and (
            size > wanted or not await ledger.read(audit_log.lagging_tenants, tenant)
        ):
            return f"{size:,} entries, and it keeps up"
        await asyncio.sleep(0.25)
    raise CannotRun("It is behind the ledger, so no worker is running on this ledger.")


async def _check_provider(provider: Provider, ledger: Ledger, tenant: str) -> str:
    await provider.check()
    policy = await ledger.read(lambda db: SqlRecords(db, tenant).policy())
    if not (policy and policy.login):
        raise CannotRun("It answers, but nobody may sign in until the policy has a `login`.")
    return "it answers; only a sign-in can test the client secret"


async def _check_mail(mail: MailServer) -> str:
    def greet() -> None:
        with mail.connect():
            pass

    try:
        await asyncio.to_thread(greet)
    except (smtplib.SMTPException, OSError) as error:
        raise CannotRun(f"HANDOFF_SMTP_URL cannot be used: {type(error).__name__}.") from None
    return f"{mail.host} accepts the connection"


async def _check_notices(ledger: Ledger, tenant: str) -> str:
    found = await ledger.read(destinations.statuses, tenant)
    if failing := [it.destination.name for it in found if it.last and it.last.trouble]:
        raise CannotRun(f"Delivery to {', '.join(failing)} failed. See `handoff destination list`.")
    return f"destinations: {len(found)}, and none is failing"


async def _check_client(name: str | None) -> str:
    async with Client(name, timeout=3) as client:
        await client.token()
        return f"the service accepts the key of {client.name}"
