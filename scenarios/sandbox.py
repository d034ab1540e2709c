"""Populate a sandbox with the participants, and a visitor who is a principal and an approver."""

import hashlib
from dataclasses import replace

from ..client import PublicKey, SigningKey
from ..client._transport.signer import CommandDraft
from ..client.client import session_of
from ..core.crypto.keys import PrivateKey
from ..core.identity.members import Identity, Kind, Role
from .participants import ADMIN, ScenarioEnv, create_grants, enrol_participants

_TEMPLATE = {
    "name": "read-one-file",
    "description": "Read one file of the shop's repository, and nothing else",
    "parameters": {"file": {"example": "poetry.lock", "description": "The file's name"}},
    "authority": {
        "allow": [{"capabilities": ["repo.read"], "resources": ["repo://acme/shop/{file}"]}],
        "expires": "30m",
    },
}


def synthetic_key(seed: str, name: str) -> SigningKey:
    return PrivateKey(hashlib.sha512(f"{seed} {name}".encode()).digest())


async def populate_sandbox(env: ScenarioEnv, visitor: str, key: PublicKey) -> None:
    """Enrol everyone. A temporary key signs the visitor's first grant and is then discarded."""
    stand_in = PrivateKey.generate()
    roles, theirs = (Role.APPROVER,), (key, stand_in.public)
    identity = Identity(name=visitor, kind=Kind.PERSON, roles=roles, keys=theirs)
    async with env.client(ADMIN) as admin:
        await enrol_participants(env, admin)
        await session_of(admin).send(CommandDraft("enrol", identity=identity))
        await create_grants(replace(env, key_of=lambda _: stand_in), admin, visitor)
        await admin.set_template(_TEMPLATE)
