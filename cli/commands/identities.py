"""Commands to enrol, invite, list and change people and agents, and to join and sign in."""

import asyncio
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, confirm

from ...client import Client, Refused, Unreachable
from ...client._admin.bootstrap import BootstrapCommands
from ...client._local import joining
from ...client._local.files import display_path, load, read_file, write_file
from ...client._local.home import Home
from ...client._transport.signer import Signer
from ...core.authoring.documents import decode_text
from ...core.base.errors import InvalidInput
from ...core.base.ids import new_tenant
from ...core.base.model import Name, valid_name
from ...core.base.times import format_time, to_iso
from ...core.crypto.keys import COMPOSITE, ED25519, PublicKey
from ...core.crypto.quotes import device_from_pem, device_id
from ...core.identity.members import Member, Role
from ..options import As, AsAnyone, Json, SignOnly
from ..render.output import columns, note, show, table
from ..runner import run_as

NewName = Annotated[str, Argument(metavar="NAME", help="A lower-case name, such as ana.")]
Roles = Annotated[list[Role] | None, Option(help="A role. Repeatable.")]
Groups = Annotated[list[str] | None, Option(metavar="GROUP", help="A group. Repeatable.")]
Ed25519Only = Annotated[bool, Option("--ed25519", help="Use Ed25519 only, not post-quantum.")]
Devices = Annotated[
    list[Path] | None, Option(metavar="FILE", help="A file from `handoff key device`.")
]


class _PublicKeyFile(PublicKey):
    """A public JWK, with the name of the identity that holds its private key."""

    name: Name | None = None


def add_identity(
    new_name: NewName,
    agent: Annotated[bool, Option("--agent", help="Enrol an agent, not a person.")] = False,
    role: Roles = None,
    group: Groups = None,
    public_key: Annotated[
        Path | None, Option(metavar="FILE", help="Enrol this key, from `handoff identity new`.")
    ] = None,
    plain: Ed25519Only = False,
    name: As = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """Admins only. A person needs --role approver to approve."""
    key_file = Home().key_file(new_name)
    wanted: dict[str, Any] = {"agent": agent, "roles": role or (), "groups": group or ()}

    async def work(client: Client) -> Member:
        if public_key:
            return await client.enrol(new_name, load_public_key(public_key, new_name), **wanted)
        return await enrol_here(client, new_name, plain, **wanted)

    identity = run_as(name, work, sign_only)
    parts = [*identity.roles, *(f"in {each}" for each in identity.groups)]
    roles = f" ({', '.join(parts)})" if parts else ""
    where = "stays on its own machine" if public_key else f"is {display_path(key_file)}"
    message = f"The {identity.kind} {new_name}{roles} is enrolled. Its key {where}."
    show(as_json, identity.plain(), message)


def new_identity(
    new_name: NewName,
    plain: Ed25519Only = False,
    first_admin: Annotated[
        bool, Option("--first-admin", help="Write the signed file that `handoff init` takes.")
    ] = False,
    _name: AsAnyone = None,
    as_json: Json = False,
) -> None:
    """Needs no service. The private key never leaves this machine."""
    home = Home()
    key = home.ensure_key(new_name, ED25519 if plain else COMPOSITE)
    public, key_file = key.public, home.key_file(new_name)
    if first_admin:
        file = key_file.with_suffix(".first-admin.json")
        signed = BootstrapCommands.signed_by(Signer(new_tenant(), new_name, key))
        write_file(file, signed.text(indent=2) + "\n")
        return show(
            as_json,
            {"key_file": str(key_file), "file": str(file), "key_id": public.id},
            f"The key of {new_name} is {display_path(key_file)}. It stays here.",
            f"Take {display_path(file)} to the server within a day, and run there:",
            f"  handoff init {shlex.quote(file.name)}",
        )
    public_file = key_file.with_suffix(".pub")
    write_file(public_file, _PublicKeyFile(**public.plain(), name=new_name).text(indent=2) + "\n")
    return show(
        as_json,
        {"key_file": str(key_file), "public_key_file": str(public_file), "key_id": public.id},
        f"The key of {new_name} is {display_path(key_file)}, with the id {public.id}.",
        f"Send {display_path(public_file)} to an admin, who runs (adding --agent for an agent):",
        f"  handoff identity add {new_name} --public-key {shlex.quote(public_file.name)}",
    )


def list_identities(name: As = None, as_json: Json = False) -> None:
    found = sorted(run_as(name, Client.identities), key=lambda identity: identity.name)
    show(as_json, {"items": [each.plain() for each in found]}, *_table(found))


def amend(
    member: Annotated[str, Argument(metavar="NAME", help="An enrolled identity.")],
    add_role: Roles = None,
    drop_role: Roles = None,
    add_group: Groups = None,
    drop_group: Groups = None,
    add_device: Devices = None,
    drop_device: Devices = None,
    name: As = None,
    sign_only: SignOnly = False,
    as_json: Json = False,
) -> None:
    """Admins only. To approve for a group, a person also needs the approver role."""
    given: dict[str, Any] = {
        "add_roles": add_role or [],
        "drop_roles": drop_role or [],
        "add_groups": add_group or [],
        "drop_groups": drop_group or [],
        "add_devices": list(map(_device, add_device or ())),
        "drop_devices": list(map(_device, drop_device or ())),
    }
    if not any(given.values()):
        raise InvalidInput("Say what changes: a role, a group or a device, as in --add-role.")
    amended = run_as(name, lambda client: client.amend(member, **given), sign_only)
    show(as_json, amended.plain(), *_table([amended]))


def invite(
    new_name: NewName,
    agent: Annotated[bool, Option("--agent", help="Invite an agent, not a person.")] = False,
    role: Roles = None,
    group: Groups = None,
    expires: Annotated[
        str, Option(metavar="DURATION", help="How long it is valid, up to 24h.")
    ] = "24h",
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before revoking keys.")] = False,
    name: As = None,
    as_json: Json = False,
) -> None:
    """Admins only. Inviting a name that is already enrolled immediately revokes all its keys."""
    if not yes:
        _ask_before_replacing(new_name, name)
    wanted = {"roles": role or (), "groups": group or ()}
    it = run_as(
        name, lambda client: client.invite(new_name, agent=agent, expires=expires, **wanted)
    )
    lines = [f"On the machine of {new_name}, run:"]
    if it.link:
        lines = [f"{new_name} opens this link:", f"  {it.link}", "Or, for the command line, runs:"]
    data = {"name": new_name, **vars(it), "valid_until": to_iso(it.valid_until)}
    show(as_json, data, *lines, f"  handoff join {it.url} {it.code}")
    note(f"It works once, until {format_time(it.valid_until)}. Pass it on as you would a password.")
    if it.replaces:
        note(
            f"{new_name} was enrolled already. Every key and session of theirs is revoked,"
            " and they can do nothing until they use this."
        )


def invitations(name: As = None, as_json: Json = False) -> None:
    found = run_as(name, Client.invitations)
    rows = [(each.name, each.effect, each.by, format_time(each.valid_until)) for each in found]
    lines = table(("NAME", "WHEN USED", "BY", "UNTIL"), rows, "None is open.")
    show(as_json, {"items": [each.plain() for each in found]}, *lines)


def uninvite(invited: NewName, name: As = None, as_json: Json = False) -> None:
    """Admins only. If the invitation was already used, says who joined and how to revoke them."""

    async def work(client: Client) -> list[Member]:
        enrolled = await client.identities(invited)  # first, so that no read fails after the write
        await client.uninvite(invited)
        return enrolled

    found = run_as(name, work)
    show(as_json, {"name": invited}, f"No link or code for {invited} works any more.")
    if found and found[0].current_keys:
        stop = f"`handoff revoke {invited} -m WHY` stops them"
        note(f"{invited} is enrolled, and keeps their keys. {stop}.")
    elif found:
        note(f"The earlier keys of {invited} stay revoked. Invite them again to let them back in.")


def join(
    url: Annotated[str, Argument(metavar="URL", help="The service's URL.")],
    code: Annotated[list[str], Argument(metavar="CODE", help="From `handoff invite` or `init`.")],
    _name: AsAnyone = None,
    as_json: Json = False,
) -> None:
    """The private key never leaves this machine. If the command is interrupted, run it again."""
    try:
        name, home = asyncio.run(joining.join(url, "".join(code))), Home()
    except Unreachable as error:
        raise Unreachable(str(error).replace("HANDOFF_URL", "the address")) from None
    file, fingerprint = home.key_file(name), home.trust(home.trust_file).fingerprint
    show(
        as_json,
        {"name": name, "key_file": str(file), "fingerprint": fingerprint},
        f"This machine now acts as {name}, with the key {display_path(file)}.",
        f"It trusts the service with the fingerprint {fingerprint}.",
    )


def sign_in(
    person: Annotated[
        str | None, Argument(metavar="[NAME]", help="Whose link, if not yours. Admins only.")
    ] = None,
    name: As = None,
    as_json: Json = False,
) -> None:
    """Whoever opens the link can sign as that person, so treat it like a password."""
    link = run_as(name, lambda client: client.sign_in_link(person))
    show(as_json, {"sign_in": link}, link)
    note("It works once, within an hour, and ends any earlier link for the same person.")


def _table(members: list[Member]) -> list[str]:
    def keys(member: Member) -> str:
        notes = {key.id: " (plain)" for key in member.keys if not key.is_post_quantum}
        notes |= dict.fromkeys(member.browser_keys, " (in a browser)")
        notes |= {key.id: f" (passkey at {key.origin})" for key in member.keys if key.origin}
        notes |= dict.fromkeys(member.retired, " (replaced)")
        notes |= dict.fromkeys(member.revoked_keys, " (revoked)")
        devices = (f"device {device_id(each)}" for each in member.devices)
        own = (key.id for key in member.keys if key.id not in member.invitations)
        return ", ".join((*(each + notes.get(each, "") for each in own), *devices))

    rows = [
        (
            each.name,
            "revoked" if each.revoked else each.kind,
            ", ".join(each.roles),
            ", ".join(each.groups),
            keys(each),
        )
        for each in members
    ]
    return columns([("NAME", "KIND", "ROLES", "GROUPS", "KEY"), *rows])


def load_public_key(path: Path, name: str) -> PublicKey:
    if path.suffix == ".key":
        raise InvalidInput(f"{display_path(path)} is a private key. Use the .pub file beside it.")
    file = load(_PublicKeyFile, path)
    if file.name not in (None, name):
        raise InvalidInput(f"{display_path(path)} is the key of {file.name}, not of {name}")
    return PublicKey.from_bytes(file.raw)


async def enrol_here(admin: Client, name: str, plain: bool = False, **wanted: Any) -> Member:
    """Enrol an identity with its key on this machine, which is created if there is none."""
    home = Home()
    is_new = not home.key_file(name).exists()
    key = home.ensure_key(name, ED25519 if plain else COMPOSITE).public
    try:
        return await admin.enrol(name, key, **wanted)
    except (Refused, InvalidInput):
        if is_new:  # the key was not enrolled, and could be mistaken for one that is
            home.key_file(name).unlink()
        raise


def _device(path: Path) -> str:
    source = read_file(path)
    try:
        return device_from_pem(decode_text(source))
    except InvalidInput as error:
        raise InvalidInput(f"{display_path(path)} {error}") from None


def _ask_before_replacing(invited: str, name: str | None) -> None:
    found = run_as(name, lambda client: client.identities(valid_name(invited)))
    if any(each.current_keys and not each.revoked for each in found):
        note(
            f"{invited} is enrolled already. This revokes all their keys at once, and stops the"
            " work that they have claimed. To add a browser, use `handoff sign-in` instead."
        )
        if not (sys.stdin and sys.stdin.isatty()):
            raise InvalidInput("nothing changed; to replace the keys, add --yes")
        if not confirm(f"Replace the keys of {invited}?", err=True):
            note("Nothing changed.")
            raise Exit(1)
