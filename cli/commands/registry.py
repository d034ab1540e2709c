"""Identities and grants."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ...client import Authority, Client, Refused
from ...client.files import load, shown, write_file
from ...client.home import Home
from ...core.errors import InvalidInput
from ...core.keys import PublicKey
from ...core.model import Name
from ...core.registry import Grant, Identity, Role
from ...core.times import spoken
from ..acting import act
from ..describing import authority_rows
from ..options import As, AsAnyone, Json, Key, SignOnly
from ..output import columns, show

NewName = Annotated[str, typer.Argument(metavar="NAME", help="Lower-case, such as ana or triage.")]


class _PublicKeyFile(PublicKey):
    """The JWK, with the name that its private half will sign as."""

    name: Name | None = None


def add_identity(
    new_name: NewName,
    agent: Annotated[bool, typer.Option("--agent", help="An agent, and not a person.")] = False,
    role: Annotated[list[Role] | None, typer.Option(help="Repeat it for more.")] = None,
    public_key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Enrol this key, from `handoff identity new`."),
    ] = None,
    name: As = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """Only an admin may. A person needs --role approver to approve."""
    home = Home()
    key_file = home.key_file(new_name)
    made_here = public_key is None and not key_file.exists()

    async def work(client: Client) -> Identity:
        key = _public_key(public_key, new_name) if public_key else home.ensure_key(new_name).public
        try:
            return await client.enrol(new_name, key, agent=agent, roles=role or ())
        except (Refused, InvalidInput):
            if made_here:  # it can never be enrolled now, and would only pass for the real one
                key_file.unlink()
            raise

    identity = act(name, work, sign_only)
    roles = f" ({', '.join(identity.roles)})" if identity.roles else ""
    where = "Its key stays on its own machine" if public_key else f"Its key is {shown(key_file)}"
    show(as_json, identity.plain(), f"The {identity.kind} {new_name}{roles} is enrolled. {where}.")


def new_identity(new_name: NewName, _name: AsAnyone = None, as_json: Json = False) -> None:
    """It needs no service. The private key never leaves this machine."""
    home = Home()
    public, key_file = home.ensure_key(new_name).public, home.key_file(new_name)
    public_file = key_file.with_suffix(".pub")
    write_file(public_file, _PublicKeyFile(**public.plain(), name=new_name).text(indent=2) + "\n")
    show(
        as_json,
        {"key_file": str(key_file), "public_key_file": str(public_file), "key_id": public.id},
        f"The key of {new_name} is {shown(key_file)}, with the id {public.id}.",
        f"Send {shown(public_file)} to an admin, who runs (adding --agent for an agent):",
        f"  handoff identity add {new_name} --public-key {shlex.quote(public_file.name)}",
    )


def list_identities(name: As = None, as_json: Json = False) -> None:
    found = sorted(act(name, Client.identities), key=lambda identity: identity.name)
    rows = [(each.name, each.kind, ", ".join(each.roles), each.keys[0].id) for each in found]
    table = columns([("NAME", "KIND", "ROLES", "KEY"), *rows])
    show(as_json, {"items": [each.plain() for each in found]}, *table)


def grant(
    holder: Annotated[str, typer.Argument(metavar="NAME", help="Who is to hold it.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The authority, as YAML or JSON.")],
    parent: Annotated[
        str | None, typer.Option(metavar="GRANT", help="The grant of yours that it lies within.")
    ] = None,
    root: Annotated[
        bool, typer.Option("--root", help="As an admin, sign a grant that has no parent.")
    ] = False,
    name: As = None,
    key: Key = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """It lies within the best fit among your grants. If you hold none, it is a root grant."""
    authority = Authority.load(file)

    async def work(client: Client) -> tuple[Grant, list[Grant]]:
        given = await client.grant(holder, authority, parent=parent, root=root, key=key)
        return given, await client.grants(holder)

    given, held = act(name, work, sign_only)
    terms = given.terms
    under = f"within {terms.parent.id}" if terms.parent else "as a root grant"
    lines = [
        f"Granted {given.id} to {holder}, {under}. Its principal is {given.principal}.",
        *columns(authority_rows(terms.authority), indent="  "),
    ]
    if terms.authority.depth == 0:
        lines.append(f"With depth 0, {holder} can neither hand off nor grant any of it.")
    if others := [each.id for each in held if each.id != given.id]:
        lines.append(f"It replaces nothing: {holder} also holds {', '.join(others)}, until expiry.")
    show(as_json, given.plain(), *lines)


def list_grants(
    holder: Annotated[str | None, typer.Option(metavar="NAME", help="Only this one's.")] = None,
    name: As = None,
    as_json: Json = False,
) -> None:
    found = act(name, lambda client: client.grants(holder))
    rows = [
        (
            each.id,
            each.terms.holder,
            each.principal,
            each.terms.parent.id if each.terms.parent else "(root)",
            spoken(each.terms.authority.expires),
            ", ".join(
                sorted({c for rule in each.terms.authority.allow for c in rule.capabilities})
            ),
        )
        for each in found
    ]
    header = ("GRANT", "HOLDER", "PRINCIPAL", "PARENT", "EXPIRES", "CAPABILITIES")
    table = columns([header, *rows]) if rows else ["No grants. Give one: handoff grant NAME FILE"]
    show(as_json, {"items": [each.plain() for each in found]}, *table)


def _public_key(path: Path, name: str) -> PublicKey:
    if path.suffix == ".key":
        raise InvalidInput(f"{shown(path)} is a private key. Use the .pub file beside it.")
    file = load(_PublicKeyFile, path)
    if file.name not in (None, name):
        raise InvalidInput(f"{shown(path)} is the key of {file.name}, not of {name}")
    return PublicKey(kty=file.kty, alg=file.alg, pub=file.pub)
