"""Bootstrapping a tenant. No route does this: it is for whoever runs the service."""

from ..client._admin.bootstrap import BootstrapCommands
from ..client._transport.signer import Signer
from ..core.identity.service_keys import ServiceKeys
from ..core.identity.trust import Trust
from ..ledger import Ledger
from ..ledger.write.commit import create_tenant


async def bootstrap_tenant(
    ledger: Ledger, admin: Signer | BootstrapCommands, service: ServiceKeys, own: bool = False
) -> Trust:
    signed = admin if isinstance(admin, BootstrapCommands) else BootstrapCommands.signed_by(admin)
    enrolment = signed.enrolment
    trust = Trust.from_keys(enrolment.tenant, service, enrolment.identity.keys[0])
    await ledger.write(create_tenant, trust, enrolment.identity, *signed.batches, own=own)
    return trust
