"""Quotes from this machine's TPM, through tpm2-tools."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ...core.base.encoding import to_base64
from ...core.base.errors import InvalidInput
from ...core.base.text import quoted
from ...core.crypto.envelope import Envelope
from ...core.crypto.quotes import Quote

# Restricted, so that it signs only what the TPM itself has measured. The TPM derives the same key
# from this template each time, so nothing needs to be stored.
_TEMPLATE = (
    *("--hierarchy=e", "--key-algorithm=ecc256:ecdsa-sha256:null"),
    "--attributes=fixedtpm|fixedparent|sensitivedataorigin|userwithauth|restricted|sign",
)
_TIMEOUT = 30  # seconds
_lock = threading.Lock()


@dataclass(frozen=True)
class Tpm:
    tcti: str
    """How tpm2-tools connect to the TPM, such as `device:/dev/tpmrm0`."""

    def attestation_key(self) -> str:
        """Return the public attestation key as PEM."""
        with self._with_key() as folder:
            return (folder / "key.pem").read_text()

    def quote(self, registers: Iterable[str], nonce: bytes, challenge: Envelope) -> Quote:
        chosen = sorted(registers, key=int)
        with self._with_key() as folder:
            self._run(
                folder,
                *("tpm2_quote", "--key-context=key.ctx", "--hash-algorithm=sha256"),
                *(f"--pcr-list=sha256:{','.join(chosen)}", f"--qualification={nonce.hex()}"),
                *("--message=message", "--signature=signature", "--format=plain"),
                *("--pcr=values", "--pcrs_format=values"),
            )
            values, *signed = (
                (folder / each).read_bytes() for each in ("values", "message", "signature")
            )
        held = {each: values[32 * n : 32 * n + 32].hex() for n, each in enumerate(chosen)}
        message, signature = map(to_base64, signed)
        return Quote.of(
            {"challenge": challenge, "registers": held, "message": message, "signature": signature}
        )

    @contextmanager
    def _with_key(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as name, _lock:
            folder = Path(name)
            files = ("--key-context=key.ctx", "--output=key.pem", "--format=pem")
            self._run(folder, "tpm2_createprimary", *_TEMPLATE, *files)
            yield folder

    def _run(self, folder: Path, *command: str) -> None:
        """Run a command, then flush: with no resource manager, a TPM holds only three objects."""
        settings = os.environ | {"TPM2TOOLS_TCTI": self.tcti}
        for each in (command, ("tpm2_flushcontext", "--transient-object")):
            try:
                done = subprocess.run(
                    each, cwd=folder, env=settings, capture_output=True, timeout=_TIMEOUT
                )
            except FileNotFoundError:
                raise InvalidInput(f"A quote needs {each[0]}. Install tpm2-tools.") from None
            except subprocess.TimeoutExpired:
                raise InvalidInput(f"The TPM at {quoted(self.tcti)} does not answer.") from None
            if done.returncode:
                why = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise InvalidInput(f"Cannot use the TPM at {quoted(self.tcti)}: {quoted(why, 200)}")
