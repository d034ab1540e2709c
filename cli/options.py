"""The arguments and options that commands share."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..core.base.periods import past_time

As = Annotated[str | None, Option("--as", metavar="NAME", help="Act as this identity.")]
AsAnyone = Annotated[str | None, Option("--as", hidden=True)]  # for commands that sign nothing
Json = Annotated[bool, Option("--json", help="Print JSON.")]
SignOnly = Annotated[
    bool, Option("--sign-only", help="Print the signed request instead of sending it.")
]
IdempotencyKey = Annotated[
    str | None, Option("--key", metavar="KEY", help="An idempotency key, so that a retry is safe.")
]
Id = Annotated[str, Argument(metavar="ID", help="The handoff's id.")]
Reason = Annotated[str, Option("--reason", "-m", metavar="TEXT", help="The reason, to record.")]
Out = Annotated[
    str | None, Option("--out", "-o", metavar="FILE", help="Write to this file instead of stdout.")
]
Limit = Annotated[int, Option(min=1, metavar="N", help="List at most this many.")]
PageNumber = Annotated[
    int, Option(min=1, metavar="N", help="List this page, of --limit rows each.")
]
Since = Annotated[
    str | None,
    Option(metavar="WHEN", help="From a time, a date in UTC, or a duration ago, such as 7d."),
]
Until = Annotated[str | None, Option(metavar="WHEN", help="Up to then. A date includes that day.")]
Participant = Annotated[str | None, Option(metavar="NAME", help="Only where NAME has this role.")]
Work = Annotated[str | None, Option(metavar="ID", help="Only handoffs with this work id.")]
Acks = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="Check that the record has these acknowledgements. Repeatable."),
]


def parse_past_time(text: str | None, option: str, end_of_day: bool = False) -> datetime | None:
    """Parse a time, a date in UTC, or a duration that is counted back from now."""
    return past_time(text, option, datetime.now(UTC), end_of_day)
