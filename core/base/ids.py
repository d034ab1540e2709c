"""The names of subjects, each of which has a chain of events.

Ids derive from the idempotency key, so that asking twice can only ever name one thing.
"""

import base64
import hashlib
import secrets

from .encoding import canonical

SERVICE = "service"
"""The subject of the service's own keys."""
LOGIN = "login"
"""The name under which the service, with its own key, signs for what a provider has said."""
BY_LOGIN = ".sso"
"""How the names that it vouches for end, and no others, so that it can pass for nobody else."""
SANDBOX = "sandbox-"
"""How the name of a sandbox's tenant begins."""
TASK_QUEUE = "handoffs"
"""Where the handoffs' workflows run, unless the service is set otherwise."""


def new_tenant() -> str:
    """Unique, so that no two services give the same id, or take each other's commands."""
    return "t_" + _derive("tenant", secrets.token_hex(16))


def handoff_id(tenant: str, signer: str, key: str) -> str:
    return "h_" + _derive("handoff", tenant, signer, key)


def grant_id(tenant: str, signer: str, key: str) -> str:
    return "g_" + _derive("grant", tenant, signer, key)


def action_id(tenant: str, signer: str, key: str) -> str:
    return "a_" + _derive("action", tenant, signer, key)


def note_id(tenant: str, signer: str, key: str) -> str:
    """For what is said once about a link and never changes: a report, or an appointment."""
    return "n_" + _derive("note", tenant, signer, key)


def default_work_id(handoff: str) -> str:
    return "w_" + handoff.removeprefix("h_")


def is_handoff(subject: str) -> bool:
    return subject.startswith("h_")


def is_grant(subject: str) -> bool:
    return subject.startswith("g_")


def is_action(subject: str) -> bool:
    return subject.startswith("a_")


def is_note(subject: str) -> bool:
    return subject.startswith("n_")


def is_sandbox(tenant: str) -> bool:
    return tenant.startswith(SANDBOX)


def is_under_policy(subject: str) -> bool:
    """Whether the policy in force has a say in its events."""
    return subject.startswith(("g_", "h_", "a_", "n_"))


def erasure_subject(erased: str) -> str:
    return f"erasure:{erased}"


def destination_subject(name: str) -> str:
    return f"destination:{name}"


def identity_subject(name: str) -> str:
    return f"identity:{name}"


def invitation_subject(name: str) -> str:
    return f"invitation:{name}"


def policy_subject(version: int) -> str:
    """Each version stands alone, so that a bundle needs only those that it was judged by."""
    return f"policy:{version}"


def template_subject(name: str, version: int) -> str:
    return f"template:{name}:{version}"


def source_subject(source: str) -> str:
    return "source:" + _derive("source", source)


def _derive(*parts: str) -> str:
    return base64.b32encode(hashlib.sha256(canonical(parts)).digest())[:20].decode().lower()
