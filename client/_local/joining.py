"""Joining from another machine. The code pins the trust file, and the key is made locally."""

from contextlib import aclosing, suppress
from pathlib import Path

from ...core.authority.refusals import Code, Refused
from ...core.base.errors import InvalidInput, NotVerified
from ...core.crypto.keys import COMPOSITE, SigningKey
from ...core.identity.join_codes import JoinCode
from ...core.identity.trust import Trust
from ...core.protocol.batch import Request
from ...core.views.replies import Invitee
from .._transport.connection import Connection
from .._transport.signer import Signer
from .files import AnyPath, display_path, write_file
from .home import Home, JoinedService
from .key_files import ensure_key, read_key


async def join(url: str, code: str, *, home: AnyPath | None = None, timeout: float = 10) -> str:
    """Use an invitation's code to enrol a key in this home, and return the identity's name.

    If it is interrupted, run it again.
    """
    given, home_dir = JoinCode.read(code), Home(home)
    async with aclosing(Connection(url, Signer("", "", given.key), timeout)) as connection:
        trust = await connection.get_unauthenticated(Trust, f"/v1/trust/{given.pin.hex()}")
        if not given.pins(trust):
            raise NotVerified(
                f"the server at {connection.url} does not have the keys that the code names"
            )
        if home_dir.trust_file.exists() and home_dir.trust(home_dir.trust_file) != trust:
            raise InvalidInput(
                f"{display_path(home_dir.path)} belongs to another service."
                " Set HANDOFF_HOME to a new folder."
            )
        home_dir.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if given.algorithm is None:
            name = _first_admin(home_dir, trust)
            _save_home(home_dir, trust, connection.url, name)
            return name
        # Save the key before enrolling it, so that a crash cannot leave an identity without one.
        pending = home_dir.path / "keys" / f"{given.key.public.id}.next"
        name = await _enrol(connection, trust.tenant, given.key, pending)
        _save_home(home_dir, trust, connection.url, name)
        if (file := home_dir.key_file(name)).exists():  # it may be another service's, so it is kept
            file.replace(file.with_suffix(f".{given.key.public.id[:8]}.old"))
        pending.replace(file)
        return name


async def _enrol(
    connection: Connection, tenant: str, one_time_key: SigningKey, pending: Path
) -> str:
    """Replace the invitation's key with the one in the file `pending`, and return the name."""
    path = f"/v1/invitations/{one_time_key.public.id}"
    try:
        name = (await connection.get_unauthenticated(Invitee, path)).name
        key = ensure_key(pending, name, COMPOSITE).public
        rotate = Signer(tenant, name, one_time_key).command(
            "rotate", identity=name, replaces=one_time_key.public.id, public_key=key
        )
        await connection.post(Invitee, path, Request(commands=(rotate,)))
        return name
    except Refused as error:
        # An earlier attempt may have enrolled the key, and lost the reply.
        if error.code == Code.NOT_FOUND and pending.exists():  # noqa: ASYNC240 - one stat
            connection.signer = Signer(tenant, *read_key(pending))
            with suppress(Refused):
                await connection.token()
                return connection.signer.name
        raise


def _first_admin(home_dir: Home, trust: Trust) -> str:
    for name in home_dir.names():
        with suppress(InvalidInput):  # someone else's key, with a different passphrase
            if read_key(home_dir.key_file(name))[1].public == trust.founder_key:
                return name
    raise InvalidInput(
        f"This code is for the first admin, whose key is not in {display_path(home_dir.path)}."
        " Run this where that key was made, or ask them for an invitation."
    )


def _save_home(home_dir: Home, trust: Trust, url: str, name: str) -> None:
    alone = (earlier := home_dir.joined()) is None or earlier.identity == name
    joined = JoinedService(url=url, identity=name if alone else None)
    write_file(home_dir.trust_file, trust.text(indent=2) + "\n")
    write_file(home_dir.joined_file, joined.text(indent=2) + "\n")
