"""The commands that stop work. The service keeps room for them when it is busy."""

from collections.abc import Iterable

STOPPING_VERBS = frozenset(
    {"revoke", "revoke_grant", "revoke_identity", "revoke_key", "uninvite"}
    | {"cancel", "pause", "deny", "deny_action"}
)
"""Not `set_policy`, `amend` or `invite`, which can also give authority. Not `fail`, of which an
agent may send so many that none of that room is left for its revocations."""


def stops_work(verbs: Iterable[str]) -> bool:
    """Return whether a request has commands, and all of them stop work."""
    return bool(named := set(verbs)) and named <= STOPPING_VERBS
