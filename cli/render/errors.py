"""What is printed for each error, and the exit status that goes with it."""

import sys

from ...client.errors import NeedsRework, Unfinished, Unreachable
from ...core.authority.refusals import Code, Refused
from ...core.base.errors import HandoffError, InvalidInput, NotVerified
from .output import print_json

NO, BAD_INPUT, OUT_OF_REACH = 1, 2, 3


def report(error: HandoffError, as_json: bool) -> int:
    text = str(error)
    data: dict[str, object] = {"detail": text}
    match error:
        case Refused():
            status = BAD_INPUT if error.code in (Code.MALFORMED, Code.TOO_LARGE) else NO
            data = error.refusal.plain()
        case NotVerified():
            status, text = NO, f"Not verified: {error}"
            data = {"verified": False, "code": "not_verified", **data}
        case Unfinished():
            status, data = (
                NO,
                {"code": error.status.state, "cause": error.status.last.cause, **data},
            )
        case NeedsRework():
            status, data = NO, {"code": "needs_rework", **data}
        case InvalidInput():
            status, data = BAD_INPUT, {"code": "invalid_input", **data}
        case Unreachable(key=str(key), subject=subject):
            status = OUT_OF_REACH
            data = {"code": "unreachable", "key": key, "subject": subject, **data}
        case _:
            status, data = OUT_OF_REACH, {"code": "unreachable", **data}
    if as_json:
        print_json(data)
    else:
        print(text, file=sys.stderr)
    return status
