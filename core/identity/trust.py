"""The trust file: the keys from which every check starts."""

from typing import Self

from pydantic import model_validator

from ..base.encoding import canonical, digest
from ..base.model import Digest, Frozen, InvalidField, Name
from ..crypto.keys import PublicKey
from .service_keys import ServiceKeys


class Trust(Frozen):
    """A tenant's first public keys. A verifier must obtain them separately from any bundle.

    It never changes: each later key is vouched for by a signature that leads back here.
    """

    tenant: Name
    service: ServiceKeys
    founder_key: PublicKey
    """The first admin's key. Every enrolment leads back to it."""
    fingerprint: Digest
    """A digest of the tenant and its keys, short enough to compare over another channel."""

    @classmethod
    def from_keys(cls, tenant: str, service: ServiceKeys, founder_key: PublicKey) -> Self:
        fingerprint = _fingerprint(tenant, service, founder_key)
        return cls(tenant=tenant, service=service, founder_key=founder_key, fingerprint=fingerprint)

    @property
    def origin(self) -> str:
        """The name of the tenant's log, which also pins its keys."""
        return f"handoff-workbench/{self.tenant}/{self.fingerprint.removeprefix('sha256:')[:16]}"

    @model_validator(mode="after")
    def _fingerprint_matches(self) -> Self:
        if self.fingerprint != _fingerprint(self.tenant, self.service, self.founder_key):
            raise InvalidField(("fingerprint",), "does not match the keys; export the file again")
        return self


def _fingerprint(tenant: str, service: ServiceKeys, founder_key: PublicKey) -> str:
    return digest(canonical([tenant, service.key.id, service.log_key.id, founder_key.id]))
