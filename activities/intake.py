"""Unpacking a signal for its workflow.

Workflow code that runs for two seconds is stopped as deadlocked, and a few large signals at once
take longer than that to parse. So the workflow keeps each as bytes, and gets back only the signed
envelopes and the attachments' digests.
"""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from ..core import limits
from ..core.batch import Batch, Submission, read_batch
from ..core.envelope import Envelope
from ..core.errors import InvalidInput
from ..core.model import Frozen
from ..core.standing import Standing
from .sealing import is_sealed

# What a signal, or a carried queue, may weigh. Temporal takes 2 MiB for a call's whole input.
PAYLOAD_BYTES = 2 * limits.MIB - 64 * limits.KIB
_NAME = "signal"
_SMALL = 32 * limits.KIB

R = TypeVar("R")


class Unpacked(Frozen):
    envelope: Envelope
    manifest: dict[str, str] | None


class Case(Frozen):
    """All that the workflow needs to decide a signal. No signature has been checked yet."""

    commands: tuple[Unpacked, ...]
    standing: Standing

    @property
    def batch(self) -> Batch:
        return Batch(
            tuple(Submission.of(each.envelope, None, each.manifest) for each in self.commands)
        )


async def without_blocking(parse: Callable[[], R], size: int) -> R:
    """A large request would hold up every other. A small one costs less than a change of thread."""
    return parse() if size < _SMALL else await asyncio.to_thread(parse)


def may_be_request(value: RawValue) -> bool:
    """A glance that spares plain junk an activity, so that a flood of it cannot build a queue.

    One that is still sealed passes, so that a worker with the key replays what one without it did.
    """
    data = value.payload.data
    return len(data) <= PAYLOAD_BYTES and (is_sealed(value.payload) or b'"payloadType"' in data)


def pack_signal(request: RawValue, name: str | None) -> RawValue:
    """The request's bytes with the signal's name, which then stays with it across runs."""
    given = request.payload
    named = given.metadata.get(_NAME, b"") if name is None else name.encode()
    metadata = {"encoding": b"json/plain", _NAME: named[:200]}
    return RawValue(Payload(metadata=metadata, data=given.data))


def read_signal(handoff_id: str, signal: RawValue) -> Batch:
    """The signal's commands, with all the costly work on them done."""
    batch = read_batch(signal.payload.data)
    if batch.first.workflow != handoff_id:
        raise InvalidInput("the commands are not for this handoff")
    # A workflow's input has no name. Any other must not show one thing and do another.
    if signal.payload.metadata[_NAME] not in (b"", batch.verbs.encode()):
        raise InvalidInput(f"the signal must be named {batch.verbs}")
    for submission in batch.submissions:
        _ = submission.manifest  # attachments keep their digests, which the commit then only reads
    return batch


def unpacked(batch: Batch) -> tuple[Unpacked, ...]:
    return tuple(Unpacked(envelope=s.envelope, manifest=s.manifest) for s in batch.submissions)
