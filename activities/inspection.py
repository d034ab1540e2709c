"""Inspecting a result before it reaches the sender. Its workflow gets only the finding."""

import asyncio
import json
import sys
from itertools import islice
from pathlib import Path
from typing import Any

from ..core import limits
from ..core.batch import Batch, Submission
from ..core.commands import Complete
from ..core.handoff import Handoff
from ..core.returns import Returned, shortcomings
from ..core.standing import Finding, Standing
from ..core.text import visible
from ..core.veto import is_new

_PROGRAM = Path(__file__).with_name("schema_check.py")
_AT_ONCE = 4  # processes


class Inspector:
    def __init__(self) -> None:
        self._room = asyncio.Semaphore(_AT_ONCE)

    async def findings(
        self, batch: Batch, handoff: Handoff | None, standing: Standing
    ) -> dict[str, Finding]:
        """For the first result in the batch. A second could only follow its rework."""
        for submission in batch.submissions:
            command = submission.command
            signer = (command.tenant, command.signer)
            ours = handoff and (handoff.tenant, handoff.receiver) == signer
            if handoff and ours and isinstance(command, Complete) and is_new(submission, standing):
                try:
                    # Well within its activity's time, which would be retried without end.
                    async with asyncio.timeout(limits.INSPECTION.total_seconds()):
                        found = await self._faults(
                            handoff, _returned(submission, command), standing
                        )
                except TimeoutError:
                    found = ["inspecting it took too long"]
                reason = visible("; ".join(found))[: limits.TEXT_LENGTH]
                return {command.key: Finding(allowed=not found, reason=reason)}
        return {}

    async def _faults(self, handoff: Handoff, returned: Returned, standing: Standing) -> list[str]:
        witness = standing.members.get(handoff.packet.evidence.signed_by or "")
        found = await asyncio.to_thread(list, islice(shortcomings(handoff, returned, witness), 10))
        schema = handoff.packet.output_schema
        return found + (await self._against(schema, returned.output) if schema else [])

    async def _against(self, schema: str, output: Any) -> list[str]:
        async with self._room:
            process = await asyncio.create_subprocess_exec(
                sys.executable,
                "-P",
                _PROGRAM,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
            )
            try:
                said, _ = await process.communicate(f"[{schema},{json.dumps(output)}]".encode())
            finally:
                if process.returncode is None:
                    process.kill()
                await process.wait()
        return json.loads(said) if process.returncode == 0 else ["the packet's schema is broken"]


def _returned(submission: Submission, command: Complete) -> Returned:
    contents = {each.digest: each.content for each in submission.attachments or ()}
    evidence = [contents.get(each) for each in dict.fromkeys(command.evidence)]  # each once
    return Returned(contents.get(command.output), evidence, contents.get(command.notes or ""))
