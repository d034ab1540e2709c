"""The trust file: the keys from which every check starts."""

from typing import Self

from pydantic import model_validator

from .encoding import canonical, digest
from .keys import PublicKey
from .model import Digest, Frozen, InvalidField, Name


class Trust(Frozen):
    """A tenant's root public keys. They must reach a reader apart from any bundle."""

    tenant: Name
    service_key: PublicKey
    founder_key: PublicKey
    """The first admin's. Every enrolment leads back to it."""
    fingerprint: Digest
    """Short enough to compare over another channel."""

    @classmethod
    def from_keys(cls, tenant: str, service_key: PublicKey, founder_key: PublicKey) -> Self:
        return cls(
            tenant=tenant,
            service_key=service_key,
            founder_key=founder_key,
            fingerprint=_fingerprint(tenant, service_key, founder_key),
        )

    @model_validator(mode="after")
    def _fingerprint_matches(self) -> Self:
        if self.fingerprint != _fingerprint(self.tenant, self.service_key, self.founder_key):
            raise InvalidField(("fingerprint",), "does not match the keys; export the file again")
        return self


def _fingerprint(tenant: str, service_key: PublicKey, founder_key: PublicKey) -> str:
    return digest(canonical([tenant, service_key.id, founder_key.id]))
