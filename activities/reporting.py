"""Reporting a step as one log line and one span, in both the API and the worker."""

import logging
from contextlib import suppress

from ..core.base.ids import is_handoff
from ..ledger import Ledger, LedgerError, lookups
from ..monitoring import traces

_log = logging.getLogger(__name__)


async def report(
    ledger: Ledger, step: str, began_ns: int, *, tenant: str, subject: str, **fields: str
) -> None:
    """Log and trace a step. `fields` must be names and codes, never free text."""
    fields, trace = {"tenant": tenant, "subject": subject, **fields}, None
    if traces.is_enabled():
        with suppress(LedgerError):  # the step is done, and must not fail for this
            found = await ledger.read(lookups.handoff, subject) if is_handoff(subject) else None
            trace = found.packet.trace if found and found.tenant == tenant else None
        traces.add_span(f"handoff {step}", trace, began_ns, fields)
    _log.info(step, extra={"about": fields | ({"trace_id": trace.id} if trace else {})})
