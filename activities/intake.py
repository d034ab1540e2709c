"""Reading a signal, which may come from anyone who can reach Temporal."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from ..core.base import limits
from ..core.base.errors import InvalidInput
from ..core.protocol.batch import Batch, read_batch

# What a signal, or a carried queue, may weigh. Temporal takes 2 MiB for a call's whole input.
PAYLOAD_BYTES = 2 * limits.MIB - 64 * limits.KIB
_NAME = "signal"
SMALL = 32 * limits.KIB

R = TypeVar("R")


class NotARequest(Exception):
    """Why a signal is ignored. It goes into history, so it quotes nothing."""


async def without_blocking(parse: Callable[[], R], size: int) -> R:
    """A large request would hold up every other. A small one costs less than a change of thread."""
    return parse() if size < SMALL else await asyncio.to_thread(parse)


def pack_signal(request: RawValue, name: str | None) -> RawValue:
    """The request's bytes with the signal's name, which then stays with it across runs."""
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
    # A workflow's input has no name. Any other must not show one thing and do another.
    if signal.payload.metadata[_NAME] not in (b"", batch.verbs.encode()):
        raise NotARequest(f"it must be named {batch.verbs}")
    return batch
