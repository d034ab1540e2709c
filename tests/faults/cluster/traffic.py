"""Tell from the bytes on the relays which commands are in flight, and through what."""

import re
from contextlib import suppress
from dataclasses import dataclass

from handoff_workbench.core.base.errors import HandoffError
from handoff_workbench.core.protocol.batch import Request, parse_request

from .network import Watcher

_POST = re.compile(rb"POST /v1/commands .*?content-length: (\d+).*?\r\n\r\n", re.I | re.S)
_NO_TRANSACTION = b"Z\0\0\0\x05I"  # PostgreSQL's ReadyForQuery, with the status "idle"


@dataclass(eq=False)
class Sent:
    """A request with commands that an API has been given."""

    digest: bytes
    workflow: bytes | None
    is_answered: bool = False


class _Watcher(Watcher):
    def __init__(self, unanswered):
        """All the watchers of a cluster share the set `unanswered`."""
        self._unanswered, self.commands = unanswered, set()


class ApiWatcher(_Watcher):
    """Carries a command from the last byte of its request to the first byte of the reply."""

    _request = b""

    def requests(self, data):
        self._request += data
        if (head := _POST.match(self._request)) and len(self._request) == head.end() + int(head[1]):
            with suppress(HandoffError, ValueError):  # a malformed request holds no command
                batch = parse_request(Request.model_validate_json(self._request[head.end() :]))
                workflow = batch.first.workflow.encode() if batch.needs_workflow else None
                self.commands = {Sent(batch.submissions[0].digest.encode(), workflow)}
                self._unanswered.update(self.commands)

    def replies(self, data):
        self.close()

    def close(self):
        for each in self.commands:
            each.is_answered = True
            self._unanswered.remove(each)
        self._request, self.commands = b"", set()


class PostgresqlWatcher(_Watcher):
    """Carries a command from the first statement that names it to the end of that transaction."""

    def requests(self, data):
        self.commands.update(each for each in self._unanswered if each.digest in data)

    def replies(self, data):
        if not data or data.endswith(_NO_TRANSACTION):
            self.commands.clear()


class TemporalWatcher(_Watcher):
    """Carries a command once an API has signalled its workflow."""

    def requests(self, data):
        signalled = {each for each in self._unanswered if each.workflow and each.workflow in data}
        self.commands = (self.commands & self._unanswered) | signalled
