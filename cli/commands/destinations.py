"""Where notices go."""

from typing import Annotated

from typer import Argument, Option

from ...client import Client
from ...core.base.errors import InvalidInput
from ...core.base.times import spoken
from ...core.identity.destinations import OCCASIONS, Attempt
from ..acting import act
from ..options import As, Json
from ..render.output import columns, show

Name = Annotated[str, Argument(metavar="NAME", help="The destination's, such as finance-chat.")]


def set_destination(
    destination: Name,
    webhook: Annotated[str | None, Option(metavar="URL", help="Gets signed JSON.")] = None,
    slack: Annotated[str | None, Option(metavar="URL", help="An incoming webhook.")] = None,
    email: Annotated[str | None, Option(metavar="ADDRESS", help="Gets mail.")] = None,
    audience: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Only for this person, or group:NAME. Repeatable."),
    ] = None,
    occasion: Annotated[
        list[str] | None, Option(metavar="WHAT", help=f"Only on: {', '.join(OCCASIONS)}.")
    ] = None,
    name: As = None,
    as_json: Json = False,
) -> None:
    """Only an admin may. It takes the place of one with that name, and gets a first message."""
    given = {"webhook": webhook, "slack": slack, "email": email}
    if len(chosen := [(kind, it) for kind, it in given.items() if it is not None]) != 1:
        raise InvalidInput("Give one of --webhook, --slack and --email.")
    ((kind, address),) = chosen
    only = {"audience": _each(audience), "occasions": _each(occasion)}
    secret = act(name, lambda client: client.set_destination(destination, kind, address, **only))
    show(
        as_json,
        {"name": destination, "secret": secret},
        f"{destination} is set. `handoff destination list` shows how its first message fared.",
        *[f"Its secret, which is shown only now: {secret}"] * bool(secret),
    )


def remove_destination(destination: Name, name: As = None, as_json: Json = False) -> None:
    """What was still to be delivered there is dropped."""
    act(name, lambda client: client.remove_destination(destination))
    show(as_json, {"name": destination}, f"{destination} gets no more notices.")


def list_destinations(name: As = None, as_json: Json = False) -> None:
    found = act(name, Client.destinations)
    rows = [
        (
            each.destination.name,
            each.destination.kind,
            each.where,
            ", ".join(each.destination.audience) or "everyone",
            ", ".join(each.destination.occasions) or "all",
            _told(each.last),
        )
        for each in found
    ]
    table = columns([("NAME", "KIND", "AT", "AUDIENCE", "OCCASIONS", "LAST"), *rows])
    none = ["No notices go anywhere yet. Add a destination with `handoff destination set`."]
    show(as_json, {"items": [each.plain() for each in found]}, *(table if found else none))


def _each(given: list[str] | None) -> list[str]:
    return [word for text in given or () for word in text.replace(",", " ").split()]


def _told(last: Attempt | None) -> str:
    return f"{spoken(last.at)}: {last.trouble or 'delivered'}" if last else "not tried yet"
