"""Reading a signal, which may come from anyone who can reach Temporal."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from ..core.base import limits
from ..core.base.errors import InvalidInput
from ..core.protocol.batch import Batch, read_batch

# The size limit of a signal or a carried-over queue. Temporal allows 2 MiB for a whole input.
PAYLOAD_BYTES = 2 * limits.MIB - 64 * limits.KIB
_NAME = "signal"
SMALL_REQUEST_BYTES = 32 * limits.KIB

R = TypeVar("R")


class NotARequest(Exception):
    """The reason to ignore a signal. It goes into history, so it must not quote the signal."""


async def without_blocking(parse: Callable[[], R], size: int) -> R:
    """Parse a large request in a thread, so it blocks no other. A small one is faster inline."""
    return parse() if size < SMALL_REQUEST_BYTES else await asyncio.to_thread(parse)


def pack_signal(request: RawValue, name: str | None) -> RawValue:
    """Bundle a request's bytes with the signal's name, so that the name survives across runs."""
    given = request.payload
    named = given.metadata.get(_NAME, b"") if name is None else name.encode()
    metadata = {"encoding": b"json/plain", _NAME: named[:200]}
    return RawValue(Payload(metadata=metadata, data=given.data))


def read_signal(handoff_id: str, signal: RawValue) -> Batch:
    try:
        batch = read_batch(signal.payload.data)
    except InvalidInput:
        raise NotARequest("it is malformed") from None
    if batch.first.workflow != handoff_id:
        raise NotARequest("it is not for this handoff")
    # Workflow input has no name. A signal's must match its commands, or history would mislead.
    if signal.payload.metadata[_NAME] not in (b"", batch.verbs.encode()):
        raise NotARequest(f"it must be named {batch.verbs}")
    return batch
