"""The fields that all signed messages and commands share."""

from pydantic import JsonValue

from ...base.model import Frozen, Label, Name
from ...base.times import Instant
from ...base.versions import RulesVersion
from ...crypto.keys import KeyId


class Signed(Frozen):
    """A message's signer and expiry."""

    tenant: Name
    signer: Name
    signer_key: KeyId  # an envelope's own keyid is not signed
    valid_until: Instant


class Command(Signed):
    verb: str
    key: Label
    """The idempotency key. It is scoped to the signer and kept permanently."""
    rules: RulesVersion = 1
    """The oldest rules version that may decide it, so the service cannot pick a laxer one."""

    @property
    def subject(self) -> str:
        """What the command changes: the name of one chain of events."""
        raise NotImplementedError

    @property
    def routing_key(self) -> str:
        """The subject under which it is decided. All commands in a request share it."""
        return self.subject

    @property
    def workflow(self) -> str | None:
        """The id of the handoff whose workflow receives it as a signal."""
        return None

    @property
    def attached(self) -> tuple[str, ...]:
        """The digests of the attachments that must be sent with it."""
        return ()

    def require_valid_attachment(self, content: JsonValue) -> None:
        """Raise `InvalidInput` if an attachment's content is not valid for this command."""
