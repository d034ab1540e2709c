"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

As = Annotated[str | None, Option("--as", metavar="NAME", help="Act as this identity.")]
AsAnyone = Annotated[str | None, Option("--as", hidden=True)]  # for commands that sign nothing
Json = Annotated[bool, Option("--json", help="Print JSON.")]
SignOnly = Annotated[
    bool, Option("--sign-only", help="Print the signed request, and do not send it.")
]
Key = Annotated[
    str | None,
    Option("--key", metavar="KEY", help="An idempotency key, which makes running again safe."),
]
Id = Annotated[str, Argument(metavar="ID", help="The handoff.")]
AnyId = Annotated[str, Argument(metavar="ID", help="The handoff, or the action.")]
Reason = Annotated[str, Option("--reason", "-m", metavar="TEXT", help="Why. It stays on record.")]
Out = Annotated[
    str | None, Option("--out", "-o", metavar="FILE", help="Write here, and not to the terminal.")
]
Limit = Annotated[int, Option(min=1, metavar="N", help="The most to list.")]
Work = Annotated[str | None, Option(metavar="ID", help="A work id.")]
Trace = Annotated[str | None, Option(metavar="ID", help="A trace id, or a traceparent.")]
Acknowledgements = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="A party's, of which none may be missing. Repeat it for more."),
]
