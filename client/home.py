"""HANDOFF_HOME: where a machine keeps its keys, its trust file, and the way to its service."""

import os
import shlex
from pathlib import Path
from typing import Literal

from ..core.encoding import from_base64, to_base64url
from ..core.errors import InvalidInput
from ..core.keys import PrivateKey
from ..core.model import Frozen, Name, Reply, valid_name
from ..core.trust import Trust
from .errors import Unreachable
from .files import AnyPath, load, shown, write_file
from .signer import Signer

# The variables that point a client away from its home.
ELSEWHERE = ("HANDOFF_URL", "HANDOFF_AS", "HANDOFF_KEY_FILE", "HANDOFF_TRUST_FILE")


class _KeyFile(Frozen):
    name: Name
    alg: Literal["ML-DSA-65-Ed25519"]
    priv: str


class Local(Reply):
    """What `handoff up` leaves for other commands to find."""

    url: str
    temporal_address: str
    temporal_ui: str | None
    temporal_program: str
    task_queue: str
    identity: Name
    """Who acts where no other is named: the person who first ran it."""


class Home:
    def __init__(self, path: AnyPath | None = None) -> None:
        self.path = (
            Path(path or os.environ.get("HANDOFF_HOME") or _default()).expanduser().absolute()
        )
        self.trust_file = self.path / "trust.json"
        self.local_file = self.path / "local.json"

    def key_file(self, name: str) -> Path:
        return self.path / "keys" / f"{valid_name(name)}.key"

    def local(self) -> Local | None:
        return load(Local, self.local_file) if self.local_file.exists() else None

    def url(self) -> str:
        if url := os.environ.get("HANDOFF_URL"):
            return url
        if local := self.local():
            return local.url
        raise Unreachable(
            f"No service has run in {shown(self.path)}. Start one with `handoff up`,"
            " or set HANDOFF_URL to one elsewhere."
        )

    def trust(self, path: AnyPath | None = None) -> Trust:
        path = path or os.environ.get("HANDOFF_TRUST_FILE")
        if not path and not self.trust_file.exists():
            raise InvalidInput(
                f"There is no trust file at {shown(self.trust_file)}. Run `handoff up`, or get one"
                " from an admin (`handoff trust export`) and put it there or in HANDOFF_TRUST_FILE."
            )
        return load(Trust, path or self.trust_file)

    def key(self, name: str | None, path: AnyPath | None = None) -> tuple[str, PrivateKey]:
        """The name and key to act with: the given file, else the named or the usual identity's."""
        name = name or os.environ.get("HANDOFF_AS")
        if not (path := path or os.environ.get("HANDOFF_KEY_FILE")):
            path = self.key_file(name or self._usual_name())
            if not path.exists():
                raise InvalidInput(f"This machine has no key for {name}. {self._keys_here()}")
        owner, key = read_key(Path(path))
        if name and name != owner:
            raise InvalidInput(f"{shown(path)} is the key of {owner}, not of {valid_name(name)}")
        return owner, key

    def signer(self, name: str) -> Signer:
        return Signer(self.trust().tenant, *self.key(name))

    def ensure_key(self, name: str) -> PrivateKey:
        return ensure_key(self.key_file(name), name)

    def names(self) -> list[str]:
        return sorted(file.stem for file in self.path.glob("keys/*.key"))

    def _usual_name(self) -> str:
        if local := self.local():
            return local.identity
        if len(names := self.names()) == 1:
            return names[0]
        raise InvalidInput(f"Say who acts, with --as NAME or HANDOFF_AS. {self._keys_here()}")

    def _keys_here(self) -> str:
        return f"{shown(self.path / 'keys')} holds: {shown(', '.join(self.names())) or 'none'}."


def read_key(path: Path) -> tuple[str, PrivateKey]:
    stored = load(_KeyFile, path)
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise InvalidInput(
            f"Others can read the key {shown(path)}. Run: chmod 600 {shlex.quote(shown(path))}"
        )
    try:
        return stored.name, PrivateKey(from_base64(stored.priv, url=True))
    except InvalidInput as error:
        raise InvalidInput(f"{shown(path)}: priv: {error}") from None


def write_key(path: Path, name: str, key: PrivateKey) -> None:
    """A key is never overwritten."""
    stored = _KeyFile(name=name, alg="ML-DSA-65-Ed25519", priv=to_base64url(key.seeds))
    write_file(path, stored.text(indent=2) + "\n", private=True, replace=False)


def ensure_key(path: Path, name: str) -> PrivateKey:
    """The key in the file, made now if there is none."""
    if not path.exists():
        write_key(path, name, PrivateKey.generate())
    return read_key(path)[1]


def _default() -> str:
    from platformdirs import user_data_dir  # slow to import, and often not needed

    return user_data_dir("handoff-workbench", appauthor=False)
