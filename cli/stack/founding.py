"""The service's own files in a home, and the first run that creates them."""

import getpass
from dataclasses import dataclass
from pathlib import Path

from ...api.tenants import found
from ...client.files import shown, write_file
from ...client.founding import Founding
from ...client.home import Home
from ...client.key_files import read_key, usual_passphrase, write_key
from ...client.signer import Signer
from ...core.ids import TENANT
from ...core.keys import COMPOSITE, ED25519, Algorithm, PrivateKey, PublicKey, SigningKey
from ...core.logins import name_from
from ...core.service_keys import Keyring, ServiceKeys
from ...ledger import Ledger, lookups
from .errors import CannotRun
from .settings import Settings


@dataclass(frozen=True)
class ServiceFiles:
    home: Home

    @property
    def folder(self) -> Path:
        return self.home.path / "service"

    def make_folders(self) -> None:
        try:
            self.home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            home = shown(self.home.path)
            raise CannotRun(f"Cannot use {home}: {error.strerror}. Set HANDOFF_HOME.") from None

    def ledger(self, settings: Settings) -> Path | str:
        url = settings.database_url
        return url.get_secret_value() if url else self.folder / "ledger.db"

    def existing_ledger(self, settings: Settings) -> Path | str:
        place = self.ledger(settings)
        if isinstance(place, Path) and not place.exists():
            raise CannotRun(
                f"There is no ledger in {shown(self.folder)}."
                " Run `handoff init`, or set HANDOFF_DATABASE_URL."
            )
        return place

    def key_file(self, key_id: str) -> Path:
        return self.folder / "keys" / f"{key_id}.key"

    def find_key(self, key_id: str) -> SigningKey | None:
        return read_key(file)[1] if (file := self.key_file(key_id)).exists() else None

    def new_key(self, algorithm: Algorithm, passphrase: str | None) -> PublicKey:
        key = PrivateKey.generate(algorithm)
        write_key(self.key_file(key.public.id), "service", key, passphrase)
        return key.public


async def set_up(
    files: ServiceFiles, ledger: Ledger, admin: str | Founding | None
) -> tuple[str, Keyring]:
    """Do what is still missing, so a first run that was cut short is finished by the next.

    Returns the first admin's name, and the service's keys.
    """
    home = files.home
    trust = await ledger.read(lookups.trust, TENANT)
    if trust is None:
        if home.trust_file.exists():
            raise CannotRun(
                f"{shown(home.trust_file)} belongs to a service whose ledger is not here."
                " Restore it or set HANDOFF_DATABASE_URL; else use another HANDOFF_HOME."
            )
        if isinstance(admin, Founding):
            founder = admin
        else:
            name = admin or _person_at_the_keyboard()
            founder = Founding.by(Signer(TENANT, name, home.ensure_key(name)))
        key, log_key = (files.new_key(each, usual_passphrase()) for each in (COMPOSITE, ED25519))
        trust = await found(ledger, founder, ServiceKeys(key=key, log_key=log_key))
    keyring = await keyring_of(files, ledger)  # a shared database may be another home's
    if not home.trust_file.exists():
        write_file(home.trust_file, trust.text(indent=2) + "\n")
    founders = [trust.founder_key.id]
    return str(
        await ledger.read(lambda db: lookups.Stored(db, TENANT).key_holder(founders))
    ), keyring


async def keyring_of(files: ServiceFiles, ledger: Ledger) -> Keyring:
    keyring, keys = Keyring(files.find_key), await ledger.read(lookups.service_keys, TENANT)
    if not (keys and keyring.holds(keys)):
        raise CannotRun(
            f"{shown(files.folder / 'keys')} lacks the keys of this ledger. Restore them:"
            " receipts signed by any others would not verify."
        )
    return keyring


def _person_at_the_keyboard() -> str:
    try:
        login = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        login = ""
    return name_from(login) or "admin"
