"""Key files, which hold a private key (plain or encrypted) or name an external signer."""

import getpass
import os
import secrets
import shlex
import sys
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from pydantic import model_validator

from ...core.base.encoding import from_base64, to_base64url
from ...core.base.errors import InvalidInput
from ...core.base.model import Frozen, Name
from ...core.base.text import quoted
from ...core.crypto.keys import COMPOSITE, Algorithm, PrivateKey, PublicKey, SigningKey
from .files import display_path, load, write_file

_NONCE = bytes(12)  # safe because each file has its own salt, and so its own AES key
_entered: list[str] = []  # cached, so that a person is prompted only once


class _Encrypted(Frozen):
    scheme: Literal["scrypt-17-8-1/AES-256-GCM"]
    salt: str
    seeds: str


class _KeyFile(Frozen):
    name: Name
    alg: Algorithm | None = None
    priv: str | None = None
    encrypted: _Encrypted | None = None
    signer: str | None = None
    """`module:function`, which takes the `reference` and returns a `SigningKey`."""
    reference: str = ""

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if [self.priv, self.encrypted, self.signer].count(None) != 2:
            raise InvalidInput("a key file has one of priv, encrypted and signer")
        return self


def read_key(path: Path, passphrase: str | None = None) -> tuple[str, SigningKey]:
    stored = load(_KeyFile, path)
    if os.name == "posix" and path.stat().st_mode & 0o077:
        name = display_path(path)
        raise InvalidInput(f"Others can read the key {name}. Run: chmod 600 {shlex.quote(name)}")
    try:
        if stored.signer:
            return stored.name, _load_external_key(stored.signer, stored.reference)
        if stored.encrypted:
            return stored.name, PrivateKey(_decrypt(stored.encrypted, stored.name, passphrase)[0])
        return stored.name, PrivateKey(from_base64(stored.priv or "", url=True))
    except InvalidInput as error:
        raise InvalidInput(f"{display_path(path)}: {error}") from None


def is_locked(path: Path) -> bool:
    """Return whether reading the key file would prompt for a passphrase."""
    return load(_KeyFile, path).encrypted is not None and default_passphrase() is None


def passphrase_of(path: Path) -> str | None:
    """Return the passphrase that decrypts the file, to reuse for a replacement key."""
    stored = load(_KeyFile, path)
    return _decrypt(stored.encrypted, stored.name, None)[1] if stored.encrypted else None


def write_key(
    path: Path, name: str, key: PrivateKey, passphrase: str | None = None, replace: bool = False
) -> None:
    stored = _KeyFile(name=name, alg=key.algorithm, priv=to_base64url(key.seeds))
    if passphrase:
        salt = secrets.token_bytes(16)
        seeds = _cipher(passphrase, salt).encrypt(_NONCE, key.seeds, name.encode())
        parts = {"salt": to_base64url(salt), "seeds": to_base64url(seeds)}
        stored = stored.replace(
            priv=None, encrypted=_Encrypted(scheme="scrypt-17-8-1/AES-256-GCM", **parts)
        )
    write_file(path, stored.text(indent=2) + "\n", private=True, replace=replace)


def ensure_key(
    path: Path, name: str, algorithm: Algorithm = COMPOSITE, passphrase: str | None = None
) -> SigningKey:
    """Return the key in the file, generating it first if the file does not exist."""
    if not path.exists():
        write_key(path, name, PrivateKey.generate(algorithm), passphrase or default_passphrase())
    return read_key(path, passphrase)[1]


def default_passphrase() -> str | None:
    return os.environ.get("HANDOFF_PASSPHRASE") or None


def _decrypt(encrypted: _Encrypted, name: str, given: str | None) -> tuple[bytes, str]:
    salt, seeds = from_base64(encrypted.salt, url=True), from_base64(encrypted.seeds, url=True)
    given = given or default_passphrase()
    for passphrase in [given] if given else _prompted_passphrases(name):
        with suppress(InvalidTag):
            return _cipher(passphrase, salt).decrypt(_NONCE, seeds, name.encode()), passphrase
    if given or _entered:
        raise InvalidInput("the passphrase is wrong, or the file has been changed")
    raise InvalidInput("it is encrypted; set HANDOFF_PASSPHRASE")


def _prompted_passphrases(name: str) -> Iterator[str]:
    yield from list(_entered)
    if sys.stdin and sys.stdin.isatty() and threading.current_thread() is threading.main_thread():
        with suppress(EOFError):
            _entered.append(getpass.getpass(f"Passphrase for the key of {name}: "))
            yield _entered[-1]


def _cipher(passphrase: str, salt: bytes) -> AESGCM:
    typed = unicodedata.normalize("NFKC", passphrase).encode(errors="surrogateescape")
    return AESGCM(Scrypt(salt, length=32, n=2**17, r=8, p=1).derive(typed))


def _load_external_key(signer: str, reference: str) -> SigningKey:
    try:
        key: SigningKey = resolve_name(signer)(reference)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InvalidInput(
            f"signer: cannot use {quoted(signer)}: {quoted(str(error), 200)}"
        ) from None
    if not (isinstance(getattr(key, "public", None), PublicKey) and hasattr(key, "sign")):
        raise InvalidInput("signer: what it returns needs `public`, a PublicKey, and `sign`")
    return key
