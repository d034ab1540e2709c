"""Joining from another machine: the code pins the trust file, and the key is made here."""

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
from .files import AnyPath, shown, write_file
from .home import Home, Joined
from .key_files import ensure_key, read_key


async def join(url: str, code: str, *, home: AnyPath | None = None, timeout: float = 10) -> str:
    """Take an invitation up, and return the name that this home can now act as.

    If it is cut short, run it again.
    """
    given, place = JoinCode.read(code), Home(home)
    async with aclosing(Connection(url, Signer("", "", given.key), timeout)) as connection:
        trust = await connection.ask(Trust, f"/v1/trust/{given.pin.hex()}")
        if not given.pins(trust):
            raise NotVerified(
                f"what answers at {connection.url} has other keys than the code names"
            )
        if place.trust_file.exists() and place.trust(place.trust_file) != trust:
            raise InvalidInput(
                f"{shown(place.path)} belongs to another service. Set HANDOFF_HOME to a new folder."
            )
        place.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if given.algorithm is None:
            name = _first_admin(place, trust)
            _settle(place, trust, connection.url, name)
            return name
        # On disk before it is sent, so that no crash leaves an identity without its key.
        pending = place.path / "keys" / f"{given.key.public.id}.next"
        name = await _Joining(connection, trust, given, pending).done()
        _settle(place, trust, connection.url, name)
        if (file := place.key_file(name)).exists():  # it may be another service's, so it is kept
            file.replace(file.with_suffix(f".{given.key.public.id[:8]}.old"))
        pending.replace(file)
        return name


@dataclass(frozen=True)
class _Joining:
    connection: Connection
    trust: Trust
    code: JoinCode
    pending: Path

    async def done(self) -> str:
        try:
            return await self._take_up()
        except Refused as no:
            if no.code == Code.NOT_FOUND and (name := await self._enrolled_already()):
                return name
            raise

    async def _take_up(self) -> str:
        once, path = self.code.key, f"/v1/invitations/{self.code.key.public.id}"
        name = (await self.connection.ask(Invitee, path)).name
        key = ensure_key(self.pending, name, COMPOSITE).public
        rotate = Signer(self.trust.tenant, name, once).command(
            "rotate", identity=name, replaces=once.public.id, public_key=key
        )
        await self.connection.post(Invitee, path, Request(commands=(rotate,)))
        return name

    async def _enrolled_already(self) -> str | None:
        """By a try whose answer was lost."""
        if not self.pending.exists():
            return None
        name, key = read_key(self.pending)
        self.connection.signer = Signer(self.trust.tenant, name, key)
        with suppress(Refused):
            await self.connection.token()
            return name
        return None


def _first_admin(place: Home, trust: Trust) -> str:
    for name in place.names():
        with suppress(InvalidInput):  # another's key, under another passphrase
            if read_key(place.key_file(name))[1].public == trust.founder_key:
                return name
    raise InvalidInput(
        f"This code is for the first admin, whose key is not in {shown(place.path)}."
        " Run this where that key was made, or ask them for an invitation."
    )


def _settle(place: Home, trust: Trust, url: str, name: str) -> None:
    alone = (earlier := place.joined()) is None or earlier.identity == name
    joined = Joined(url=url, identity=name if alone else None)
    write_file(place.trust_file, trust.text(indent=2) + "\n")
    write_file(place.joined_file, joined.text(indent=2) + "\n")
