"""The service's own files in a home, and the first run that creates them."""

import getpass
from dataclasses import dataclass
from pathlib import Path

from ..api.tenants import bootstrap_tenant
from ..client._admin.bootstrap import BootstrapCommands
from ..client._local.files import display_path, write_file
from ..client._local.home import Home
from ..client._local.key_files import default_passphrase, read_key, write_key
from ..client._transport.signer import Signer
from ..core.authority.refusals import Code, Refused
from ..core.base.ids import new_tenant
from ..core.crypto.keys import COMPOSITE, ED25519, Algorithm, PrivateKey, PublicKey, SigningKey
from ..core.identity.service_keys import Keyring, ServiceKeys
from ..core.protocol.logins import to_identity_name
from ..ledger import Ledger, lookups
from .errors import CannotRun
from .settings import Settings, revealed


@dataclass(frozen=True)
class ServiceFiles:
    home: Home

    @property
    def folder(self) -> Path:
        return self.home.path / "service"

    @property
    def keys(self) -> Path:
        return self.folder / "keys"

    def make_folders(self) -> None:
        try:
            self.home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            home = display_path(self.home.path)
            raise CannotRun(f"Cannot use {home}: {error.strerror}. Set HANDOFF_HOME.") from None

    def ledger(self, settings: Settings) -> Path | str:
        return revealed(settings.database_url) or self.folder / "ledger.db"

    def existing_ledger(self, settings: Settings) -> Path | str:
        place = self.ledger(settings)
        if isinstance(place, Path) and not place.exists():
            raise CannotRun(
                f"There is no ledger in {display_path(self.folder)}."
                " Run `handoff init`, or set HANDOFF_DATABASE_URL."
            )
        return place

    def key_file(self, key_id: str) -> Path:
        return self.keys / f"{key_id}.key"

    def find_key(self, key_id: str) -> SigningKey | None:
        return read_key(file)[1] if (file := self.key_file(key_id)).exists() else None

    def new_key(self, algorithm: Algorithm, passphrase: str | None) -> PublicKey:
        key = PrivateKey.generate(algorithm)
        write_key(self.key_file(key.public.id), "service", key, passphrase)
        return key.public

    def discard(self, unused: ServiceKeys) -> None:
        for key in (unused.key, unused.log_key):
            self.key_file(key.id).unlink()


async def set_up(
    files: ServiceFiles, ledger: Ledger, admin: str | BootstrapCommands | None
) -> tuple[str, str, Keyring]:
    """Create whatever is missing, so that the next run finishes an interrupted first run.

    Return the first admin's name, the tenant's id and the service's keys.
    """
    home = files.home
    if await ledger.read(lookups.own_tenant) is None:
        if home.trust_file.exists():
            raise CannotRun(
                f"{display_path(home.trust_file)} belongs to a service whose ledger is not here."
                " Restore it or set HANDOFF_DATABASE_URL; else use another HANDOFF_HOME."
            )
        if not isinstance(admin, BootstrapCommands):
            name = admin or _login_name()
            admin = BootstrapCommands.signed_by(Signer(new_tenant(), name, home.ensure_key(name)))
        key, log_key = (files.new_key(each, default_passphrase()) for each in (COMPOSITE, ED25519))
        keys = ServiceKeys(key=key, log_key=log_key)
        try:
            await bootstrap_tenant(ledger, admin, keys, own=True)
        except Refused as error:
            files.discard(keys)
            if error.code != Code.ALREADY_EXISTS:  # that code means another process came first
                raise
    # Read them back: another home may have set up a shared database.
    tenant, keyring = await load_tenant(files, ledger)
    trust = await ledger.read(lookups.trust, tenant)
    assert trust, "the tenant exists"
    if not home.trust_file.exists():
        write_file(home.trust_file, trust.text(indent=2) + "\n")
    ids = [trust.founder_key.id]
    first_admin = await ledger.read(lambda db: lookups.SqlRecords(db, tenant).key_holder(ids))
    return str(first_admin), tenant, keyring


async def load_tenant(files: ServiceFiles, ledger: Ledger) -> tuple[str, Keyring]:
    tenant = await ledger.read(lookups.own_tenant)
    if not (tenant and (keys := await ledger.read(lookups.service_keys, tenant))):
        raise CannotRun(f"{display_path(ledger.name)} has no tenant yet. Run `handoff init`.")
    if not (keyring := Keyring(files.find_key)).holds(keys):
        raise CannotRun(
            f"{display_path(files.keys)} lacks the keys of this ledger, {keys.key.id} and"
            f" {keys.log_key.id}. Restore them: receipts signed by any others would not verify."
        )
    return tenant, keyring


def _login_name() -> str:
    try:
        login = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        login = ""
    return to_identity_name(login) or "admin"
