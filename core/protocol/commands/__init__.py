"""Commands: signed requests to change something, each named by its verb.

`base` has the common fields. `handoffs`, `actions` and `registry` have the commands by subject.
`stopping` says which of them stop work.
"""

from typing import Any, get_args

from ...base.errors import InvalidInput
from ...base.text import quoted
from .actions import (
    ActionCommand,
    ActionStep,
    Appoint,
    ApproveAction,
    CloseGuard,
    DenyAction,
    Heartbeat,
    LinkCommand,
    Meter,
    Redeem,
    Report,
    Reserve,
    Settle,
)
from .base import Command, Signed
from .handoffs import (
    Advance,
    Approve,
    Cancel,
    Complete,
    Create,
    Decline,
    HandoffCommand,
    Pause,
    Proposal,
    Reject,
    Relay,
    Revise,
    Revoke,
    Step,
    Verify,
)
from .registry import (
    Amend,
    Enrol,
    Erase,
    GrantCommand,
    IdentityCommand,
    Invite,
    IssueGrant,
    RemoveDestination,
    Renew,
    ReportChange,
    RevokeGrant,
    RevokeIdentity,
    RevokeKey,
    Rotate,
    RotateService,
    SetDestination,
    SetPolicy,
    SetTemplate,
    TopUp,
    Uninvite,
)

__all__ = [
    "COMMANDS",
    "ActionCommand",
    "ActionStep",
    "Advance",
    "Amend",
    "Appoint",
    "Approve",
    "ApproveAction",
    "Cancel",
    "CloseGuard",
    "Command",
    "Complete",
    "Create",
    "Decline",
    "DenyAction",
    "Enrol",
    "Erase",
    "GrantCommand",
    "HandoffCommand",
    "Heartbeat",
    "IdentityCommand",
    "Invite",
    "IssueGrant",
    "LinkCommand",
    "Meter",
    "Pause",
    "Proposal",
    "Redeem",
    "Reject",
    "Relay",
    "RemoveDestination",
    "Renew",
    "Report",
    "ReportChange",
    "Reserve",
    "Revise",
    "Revoke",
    "RevokeGrant",
    "RevokeIdentity",
    "RevokeKey",
    "Rotate",
    "RotateService",
    "SetDestination",
    "SetPolicy",
    "SetTemplate",
    "Settle",
    "Signed",
    "Step",
    "TopUp",
    "Uninvite",
    "Verify",
    "parse_command",
]

COMMANDS: dict[str, type[Command]] = {
    verb: kind
    for kind in (
        *(Enrol, Amend, RevokeIdentity, RevokeKey, Invite, Uninvite, Rotate, RotateService),
        *(SetPolicy, SetTemplate, ReportChange, Erase, SetDestination, RemoveDestination),
        *(IssueGrant, Renew, TopUp, RevokeGrant),
        *(Create, Revise, Approve, Advance, Complete, Verify, Decline, Reject, Cancel, Revoke),
        *(Pause, Relay),
        *(Appoint, Heartbeat, Report, Meter, CloseGuard),
        *(Reserve, ApproveAction, DenyAction, Redeem, Settle),
    )
    for verb in get_args(kind.model_fields["verb"].annotation)
}


def parse_command(data: Any) -> Command:
    verb = str(data.get("verb")) if isinstance(data, dict) else ""
    if verb not in COMMANDS:
        raise InvalidInput(f"verb: {quoted(verb)} is not one of {', '.join(COMMANDS)}")
    return COMMANDS[verb].of(data)
