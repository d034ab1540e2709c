"""Storing the service's signed acknowledgements of accepted commands, one per line."""

import logging
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.base import limits
from ...core.base.encoding import parse_json
from ...core.base.errors import HandoffError, InvalidInput, NotVerified
from ...core.base.scratch import IN_MEMORY, Log, Scratch
from ...core.crypto.envelope import Envelope
from ...core.evidence.acknowledgement import (
    Acknowledgement,
    acknowledgement_of,
    open_acknowledgement,
)
from ...core.evidence.audit import lineage_in
from ...core.identity.trust import Trust
from ...core.protocol.batch import Request, Submission
from ...core.views.replies import LogHead, Outcomes, Problem
from .files import AnyPath, display_path

if TYPE_CHECKING:  # offline commands read acknowledgements, and load no HTTP library
    from .._transport.connection import Connection

_log = logging.getLogger(__name__)


class Acknowledgements:
    def __init__(self, path: Path, trust: Trust) -> None:
        self._path, self._trust = path, trust
        self._lineage = [trust.service]
        self._warned = False

    async def keep(
        self, request: Request, reply: Outcomes | Problem, connection: "Connection"
    ) -> None:
        """Verify and store an acknowledgement. An error only warns, since the commands applied."""
        try:
            sent = [Submission.of(each.envelope, None) for each in request.commands]
            if expected := acknowledgement_of(sent, reply.outcomes):
                self._append(await self._verified(reply.acknowledgement, expected, connection))
        except (HandoffError, OSError) as error:
            if not self._warned:
                _log.warning(
                    "No acknowledgement is kept in %s: %s", display_path(self._path), error
                )
            self._warned = True

    async def _verified(
        self, envelope: Envelope | None, expected: Acknowledgement, connection: "Connection"
    ) -> Envelope:
        if envelope is None:
            raise NotVerified("the service sent none")
        if all(each.log_key.id != envelope.signatures[0].keyid for each in self._lineage):
            head = await connection.get(LogHead, "/v1/log")
            self._lineage = lineage_in(head.rotations, self._trust)
        if open_acknowledgement(envelope, self._trust.tenant, self._lineage) != expected:
            raise NotVerified("the service sent one for other commands")
        return envelope

    def _append(self, envelope: Envelope) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # One write, so that the lines of several processes do not mix.
        with open(self._path, "ab", 0, opener=partial(os.open, mode=0o600)) as file:
            file.write(f"{envelope.text()}\n".encode())


def read_acknowledgements(*paths: AnyPath, scratch: Scratch = IN_MEMORY) -> Log[Envelope]:
    found = scratch.log()
    for path in paths:
        for each in _lines_of(path):
            found.append(each)
    return found


def _lines_of(path: AnyPath) -> Iterator[Envelope]:
    number = 0
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            while line := file.readline(limits.COMMAND_BYTES):
                number += 1
                if line.strip():
                    yield Envelope.of(parse_json(line))
    except OSError as error:
        raise InvalidInput(f"cannot read {display_path(path)}: {error.strerror}") from None
    except InvalidInput as error:
        raise InvalidInput(
            f"{display_path(path)}, line {number}: not an acknowledgement: {error}"
        ) from None
    if number == 0:
        raise InvalidInput(f"{display_path(path)} is empty, so it would show nothing")
