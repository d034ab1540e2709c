"""The service's own two keys, which an admin can replace."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from pydantic import model_validator

from ..authority.refusals import Code, refuse
from ..base.errors import InvalidInput
from ..base.model import Frozen
from ..crypto.keys import ED25519, PublicKey, SigningKey


class ServiceKeys(Frozen):
    key: PublicKey
    """A composite key that signs receipts, seals and checkpoints."""
    log_key: PublicKey
    """An Ed25519 key, for common tools. It also signs checkpoints, and what must stay small."""

    @model_validator(mode="after")
    def _are_one_of_each_kind(self) -> Self:
        if not self.key.is_post_quantum or self.log_key.algorithm != ED25519:
            raise InvalidInput("the service needs a composite key, and an Ed25519 log_key")
        return self


@dataclass(frozen=True)
class ServiceSigner:
    key: SigningKey
    log_key: SigningKey

    @property
    def public(self) -> ServiceKeys:
        return ServiceKeys(key=self.key.public, log_key=self.log_key.public)


class Keyring:
    """The service's private keys. The ledger says which of them a tenant currently uses."""

    def __init__(self, find: Callable[[str], SigningKey | None]) -> None:
        """`find` looks a key up by id. A miss is not cached, since the key may be added later."""
        self._find = find
        self._keys: dict[str, SigningKey] = {}

    def holds(self, wanted: ServiceKeys) -> bool:
        ids = {wanted.key.id, wanted.log_key.id}
        found = filter(None, map(self._find, ids - self._keys.keys()))
        self._keys |= {each.public.id: each for each in found}
        return ids <= self._keys.keys()

    def signer(self, wanted: ServiceKeys) -> ServiceSigner:
        if not self.holds(wanted):
            detail = f"the service cannot find its keys {wanted.key.id} and {wanted.log_key.id}"
            raise refuse(Code.UNAVAILABLE, detail, "Ask whoever runs it to restore them.")
        return ServiceSigner(self._keys[wanted.key.id], self._keys[wanted.log_key.id])
