"""Size and time limits. Input that exceeds one is refused before any costly work."""

from datetime import timedelta

from .errors import TooLarge

KIB = 1024
MIB = 1024 * KIB

REQUEST_BYTES = 2 * MIB
TOKEN_REQUEST_BYTES = 16 * KIB
COMMAND_BYTES = 256 * KIB
ATTACHMENT_BYTES = 1 * MIB
ARGUMENT_BYTES = 4 * MIB  # of a tool call with a side effect; all are searched for secrets
FORM_BYTES = 128 * KIB
POLICY_BYTES = 64 * KIB
TEMPLATE_BYTES = 32 * KIB
SCHEMA_BYTES = 64 * KIB
ACTION_BYTES = 8 * KIB  # without its arguments, which are an attachment
FILE_BYTES = 2 * MIB
JSON_VALUE_BYTES = 64 * MIB  # one item of a bundle; the whole has no limit
EXPORT_BYTES = 48 * MIB  # what the service holds at once: messages, or a bundle that it checks
EXPORT_TEXT_BYTES = 1024 * MIB  # a bundle that Python returns, instead of writing it to a file
CHECKPOINT_BYTES = 64 * KIB
LOG_PAGE_BYTES = 4 * MIB
NESTING = 32
COMMANDS_PER_REQUEST = 32
EVIDENCE_ITEMS = 64
REVIEW_ITEMS = 50  # approved or denied at once, and so under one passkey assertion

RULES = 256
PATTERNS = 2_000
SLOW_PATTERNS = 200  # of those, the ones that are tried one by one, or at every depth
PATTERN_LENGTH = 1_024
RESOURCE_LENGTH = 8_192
SEGMENTS_AFTER_ANY_DEPTH = 8  # after a `**` in a pattern, since each is tried at every depth
SHELL_COMMAND_BYTES = 3_000  # a longer one is shortened, to fit in an action
COUNTER_LENGTH = 64
CHAIN_DEPTH = 16
CONTRACT_ITEMS = 100  # in each of a packet's lists
RETRIES = 20  # also bounces and cycles
QUORUM = 32
GROUPS = 64
GROUP_MEMBERS = 200  # in a group that receives a handoff
KEYS = 100  # per identity, including past keys
DEVICES = 16
RECEIPT_CHILDREN = 200  # listed in a receipt; its digest covers all children
EXPORT_LINKS = 100_000  # their ids are all that an export keeps in memory
EXPORT_EVENTS = 10_000  # listed for one handoff, or replayed while a caller waits
EXPORTS_EACH = 4  # large ones at once, for one identity
TREE_LINKS = 1_000
WORK_ITEMS = 200  # handoffs, and tool calls, in a work record
SANDBOX_REQUESTS = 1_000  # total writes, including those of its synthetic agents
SANDBOX_BYTES = 16 * MIB
SANDBOXES_EACH = 5  # at once, for one person or one address
REVISIONS = 50  # keeps the record that a party checks small
TURNS = 1_000  # a handoff's relayed messages, and also its pauses, so that it can be exported
TEXT_LENGTH = 10_000
LARGEST_INTEGER = 2**53 - 1  # JSON readers agree on integers only up to here

COMMAND_VALIDITY = timedelta(hours=24)
TOKEN_VALIDITY = timedelta(minutes=15)
PROOF_VALIDITY = timedelta(minutes=10)
INSPECTION = timedelta(seconds=10)
CLOCK_SKEW = timedelta(minutes=5)


def within_bytes(what: str, size: int, limit: int) -> None:
    if size > limit:
        named = f"{limit // MIB} MiB" if limit >= MIB else f"{limit // KIB} KiB"
        raise TooLarge(f"{what}: larger than the limit of {named}")


def too_deep() -> TooLarge:
    return TooLarge(f"nested deeper than the limit of {NESTING} levels")
