"""Joining from another machine. The code pins the trust file, and the key is made locally."""

from contextlib import aclosing, suppress
from dataclasses import dataclass
from pathlib import Path

from ...core.authority.refusals import Code, Refused
from ...core.base.errors import InvalidInput, NotVerified
from ...core.crypto.keys import COMPOSITE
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
        name = await _Joining(connection, trust, given, pending).run()
        _save_home(home_dir, trust, connection.url, name)
        if (file := home_dir.key_file(name)).exists():  # it may be another service's, so it is kept
            file.replace(file.with_suffix(f".{given.key.public.id[:8]}.old"))
        pending.replace(file)
        return name


@dataclass(frozen=True)
class _Joining:
    connection: Connection
    trust: Trust
    code: JoinCode
    pending: Path

    async def run(self) -> str:
        try:
            return await self._enrol()
        except Refused as error:
            if error.code == Code.NOT_FOUND and (name := await self._enrolled_already()):
                return name
            raise

    async def _enrol(self) -> str:
        one_time_key, path = self.code.key, f"/v1/invitations/{self.code.key.public.id}"
        name = (await self.connection.get_unauthenticated(Invitee, path)).name
        key = ensure_key(self.pending, name, COMPOSITE).public
        rotate = Signer(self.trust.tenant, name, one_time_key).command(
            "rotate", identity=name, replaces=one_time_key.public.id, public_key=key
        )
        await self.connection.post(Invitee, path, Request(commands=(rotate,)))
        return name

    async def _enrolled_already(self) -> str | None:
        """Return the name that an earlier attempt enrolled, if its reply was lost."""
        if not self.pending.exists():
            return None
        name, key = read_key(self.pending)
        self.connection.signer = Signer(self.trust.tenant, name, key)
        with suppress(Refused):
            await self.connection.token()
            return name
        return None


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
