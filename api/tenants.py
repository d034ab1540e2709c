"""Founding a tenant. No route does it: that is for whoever runs the service."""

from ..client.signer import Signer
from ..core.batch import Request, open_request
from ..core.policy import default_policy
from ..core.registry import Identity, Kind, Role
from ..core.service_keys import ServiceKeys
from ..core.trust import Trust
from ..ledger import Ledger
from ..ledger.commit import found_tenant


async def found(ledger: Ledger, founder: Signer, service: ServiceKeys) -> Trust:
    """Create a tenant with the default policy, and the founder as admin and approver."""
    identity = Identity(
        name=founder.name,
        kind=Kind.PERSON,
        roles=(Role.ADMIN, Role.APPROVER),
        keys=(founder.key.public,),
    )
    commands = (
        founder.command("enrol", identity=identity),
        founder.command("set_policy", policy=default_policy()),
    )
    batches = [open_request(Request(commands=(command,))) for command in commands]
    trust = Trust.from_keys(founder.tenant, service, founder.key.public)
    await ledger.write(found_tenant, trust, identity, *batches)
    return trust
