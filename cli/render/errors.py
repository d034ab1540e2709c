"""Print an error and choose its exit status."""

import sys

from ...client.errors import NeedsRework, Unfinished, Unreachable
from ...core.authority.refusals import Code, Refused
from ...core.base.errors import HandoffError, InvalidInput, NotVerified
from .output import print_json

REFUSED, BAD_INPUT, UNREACHABLE = 1, 2, 3


def report(error: HandoffError, as_json: bool) -> int:
    text = str(error)
    data: dict[str, object] = {"detail": text}
    match error:
        case Refused():
            status = BAD_INPUT if error.code in (Code.MALFORMED, Code.TOO_LARGE) else REFUSED
            data = error.refusal.plain()
        case NotVerified():
            status, text = REFUSED, f"Not verified: {error}"
            data = {"verified": False, "code": "not_verified", **data}
        case Unfinished():
            status = REFUSED
            data = {"code": error.status.state, "cause": error.status.last.cause, **data}
        case NeedsRework():
            status, data = REFUSED, {"code": "needs_rework", **data}
        case InvalidInput():
            status, data = BAD_INPUT, {"code": "invalid_input", **data}
        case Unreachable(key=str(key), subject=subject):
            status = UNREACHABLE
            data = {"code": "unreachable", "key": key, "subject": subject, **data}
        case _:
            status, data = UNREACHABLE, {"code": "unreachable", **data}
    if as_json:
        print_json(data)
    else:
        print(text, file=sys.stderr)
    return status
