"""Commands to rotate the service's keys. They are generated on the server; an admin signs."""

from pathlib import Path
from typing import Annotated

import typer

from ...client import Client, Refused
from ...client._local.files import display_path, load
from ...client._local.home import Home
from ...client._local.key_files import default_passphrase, passphrase_of, read_key
from ...core.base.errors import InvalidInput
from ...core.crypto.keys import COMPOSITE, ED25519
from ...core.identity.service_keys import ServiceKeys
from ...service.bootstrap import ServiceFiles
from ..options import As, AsAnyone, Json, Out
from ..render.output import note, show, write_document
from ..runner import run_as
from .keys import NewKey, copy_key


def new_service(
    new_key: NewKey = None, out: Out = None, _name: AsAnyone = None, as_json: Json = False
) -> None:
    """Run this in the service's home. The keys are not used until `handoff key rotate-service`."""
    files = ServiceFiles(Home())
    write_document(
        _generate_keys(files, new_key).text(indent=2) + "\n", out, as_json, "the public keys"
    )
    note(
        f"Give every process the new files in {display_path(files.keys)}.",
        "An admin then runs: handoff key rotate-service FILE",
    )


def rotate_service(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A file from `handoff key new-service`.")
    ] = None,
    name: As = None,
    as_json: Json = False,
) -> None:
    """Admins only. Without FILE it generates the keys first, so run it in the service's home."""

    async def work(client: Client) -> ServiceKeys:
        files = ServiceFiles(Home())
        keys = load(ServiceKeys, file) if file else _generate_keys(files, None)
        try:
            await client._send("rotate_service", None, keys=keys)
        except Refused:
            if not file:
                files.discard(keys)
            raise
        return keys

    keys = run_as(name, work)
    show(
        as_json,
        {"key_id": keys.key.id, "log_key_id": keys.log_key.id},
        f"The service now signs with {keys.key.id} and {keys.log_key.id}. Back them up.",
        "Keep its earlier keys for as long as you keep a backup of the ledger from before now.",
    )


def _generate_keys(files: ServiceFiles, new_key: Path | None) -> ServiceKeys:
    """Generate the next keys, encrypted with the passphrase of the newest existing key."""
    if not (present := sorted(files.keys.glob("*.key"), key=lambda each: each.stat().st_mtime)):
        raise InvalidInput(
            f"The service's keys are not in {display_path(files.keys)}."
            " Run `handoff key new-service` where they are."
        )
    passphrase = passphrase_of(present[-1]) or default_passphrase()
    if new_key:
        key = read_key(new_key)[1].public
        copy_key(new_key, "service", files.key_file(key.id))
    else:
        key = files.new_key(COMPOSITE, passphrase)
    return ServiceKeys.of({"key": key, "log_key": files.new_key(ED25519, passphrase)})
