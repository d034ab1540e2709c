"""What every signed message, and every command, has."""

from pydantic import JsonValue

from ...base.model import Frozen, Label, Name
from ...base.times import Instant
from ...base.versions import RulesVersion
from ...crypto.keys import KeyId


class Signed(Frozen):
    """Who signs a message, and until when it holds."""

    tenant: Name
    signer: Name
    signer_key: KeyId  # an envelope's own keyid is not signed
    valid_until: Instant


class Command(Signed):
    verb: str
    key: Label
    """The idempotency key. It is the signer's own, and is kept for good."""
    rules: RulesVersion = 1
    """The oldest version of the rules that may decide it, so no service can pick a laxer one."""

    @property
    def subject(self) -> str:
        """What the command changes: the name of one chain of events."""
        raise NotImplementedError

    @property
    def venue(self) -> str:
        """Where it is decided. Commands that travel together share one."""
        return self.subject

    @property
    def workflow(self) -> str | None:
        """The handoff that it is for, whose workflow takes it as a signal."""
        return None

    @property
    def attached(self) -> tuple[str, ...]:
        """The digests of the attachments that must travel with it."""
        return ()

    def require_fitting(self, content: JsonValue) -> None:
        """Raise `InvalidInput` if an attachment's content cannot be this command's."""
