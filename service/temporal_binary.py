"""Find the `temporal` program, or download it."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from ..core.base.errors import HandoffError, InvalidInput
from ..core.base.text import visible
from .errors import CannotRun
from .settings import Settings, read_settings

VERSION = "1.7.0"


async def find_temporal(settings: Settings) -> Path:
    """Look in the setting, then PATH, then the cache, which is filled on first use."""
    if named := settings.temporal_binary:
        if found := shutil.which(named):
            return Path(found)
        raise InvalidInput(f"HANDOFF_TEMPORAL_BINARY: {visible(str(named))} is not a program")
    if found := shutil.which("temporal"):
        return Path(found)
    cache = user_cache_path("handoff-workbench", appauthor=False)
    cached = cache / f"temporal-{VERSION}{'.exe' if os.name == 'nt' else ''}"
    if not cached.exists():
        print(f"Fetching Temporal {VERSION}, about 50 MB. This happens once.", file=sys.stderr)
        try:
            await fetch(settings.conda_channel, f"temporalio-cli=={VERSION}", "temporal", cached)
        except Exception as error:  # rattler's errors share no base class
            cause = visible(str(error).strip().partition("\n")[0])
            raise CannotRun(
                "Temporal is not installed, and fetching it from"
                f" {visible(settings.conda_channel)} failed: {cause}\n"
                "Put the Temporal CLI on your PATH or in HANDOFF_TEMPORAL_BINARY,"
                " or name a mirror in HANDOFF_CONDA_CHANNEL."
            ) from None
    return cached


async def fetch(channel: str, package: str, program: str, target: Path) -> None:
    """Extract a single-file program from a conda package."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # Move it into place last, so that an interrupted download leaves no partial file.
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        await install(channel, package, prefix := Path(folder, "env"))
        _program_in(prefix, program).replace(target)


async def install(channel: str, package: str, prefix: Path) -> None:
    import rattler  # large, and needed once

    with tempfile.TemporaryDirectory(dir=prefix.parent) as folder:
        records = await rattler.solve(
            [channel],
            [package],
            gateway=rattler.Gateway(cache_dir=Path(folder, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, Path(folder, "packages"), show_progress=True)


def _program_in(prefix: Path, name: str) -> Path:
    (program,) = (each for each in prefix.glob(f"**/bin/{name}*") if each.stem == name)
    return program


if __name__ == "__main__":  # `make setup`
    try:
        asyncio.run(find_temporal(read_settings()))
    except HandoffError as failure:
        sys.exit(str(failure))
