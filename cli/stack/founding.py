"""The service's own files in a home, and the first run that creates them."""

import getpass
import re
from dataclasses import dataclass
from pathlib import Path

from ...client.files import shown, write_file
from ...client.home import Home, ensure_key, read_key
from ...client.signer import Signer
from ...core.batch import Request, open_request
from ...core.keys import PrivateKey
from ...core.policy import default_policy
from ...core.registry import Identity, Kind, Role
from ...core.trust import Trust
from ...ledger import Ledger, lookups
from ...ledger.commit import found_tenant
from .errors import CannotRun
from .settings import Settings

TENANT = "default"


@dataclass(frozen=True)
class ServiceFiles:
    home: Home

    @property
    def folder(self) -> Path:
        return self.home.path / "service"

    def ledger(self, settings: Settings) -> Path | str:
        url = settings.database_url
        return url.get_secret_value() if url else self.folder / "ledger.db"

    @property
    def key(self) -> Path:
        return self.folder / "service.key"


async def set_up(files: ServiceFiles, ledger: Ledger, admin: str | None) -> str:
    """Do what is still missing, so a first run that was cut short is finished by the next.

    Returns the first admin's name.
    """
    home = files.home
    trust = await ledger.read(lookups.trust, TENANT)
    if trust is None:
        if home.trust_file.exists():
            raise CannotRun(
                f"{shown(home.trust_file)} belongs to a service whose ledger is not here."
                " Restore the ledger, or set HANDOFF_HOME to another folder."
            )
        name = admin or _person_at_the_keyboard()
        founder = Signer(TENANT, name, home.ensure_key(name))
        trust = await found(ledger, founder, ensure_key(files.key, "service"))
    await service_key(files, ledger)  # a shared database may be another home's
    if not home.trust_file.exists():
        write_file(home.trust_file, trust.text(indent=2) + "\n")
    founders = [trust.founder_key.id]
    return str(await ledger.read(lambda db: lookups.Stored(db, TENANT).key_holder(founders)))


async def service_key(files: ServiceFiles, ledger: Ledger) -> PrivateKey:
    trust = await ledger.read(lookups.trust, TENANT)
    key = read_key(files.key)[1] if files.key.exists() else None
    if trust is None or key is None or key.public != trust.service_key:
        raise CannotRun(
            f"{shown(files.key)} is missing, or is not the key of this ledger. Restore it:"
            " receipts signed by any other would not verify."
        )
    return key


async def found(ledger: Ledger, founder: Signer, service_key: PrivateKey) -> Trust:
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
    trust = Trust.from_keys(founder.tenant, service_key.public, founder.key.public)
    await ledger.write(found_tenant, trust, identity, *batches)
    return trust


def _person_at_the_keyboard() -> str:
    try:
        login = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        login = ""
    return re.sub(r"[^a-z0-9._-]+", "-", login.lower()).lstrip("._-")[:64] or "admin"
