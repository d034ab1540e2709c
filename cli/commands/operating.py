"""What whoever runs the service does to its ledger and its namespace."""

import asyncio
from contextlib import closing

from ...client._local.files import shown
from ...client._local.home import Home
from ...core.base.errors import InvalidInput
from ...ledger import Ledger
from ...ledger.db.copying import copy
from ...service.bootstrap import ServiceFiles
from ...service.embedded import only_one
from ...service.settings import read_settings
from ...service.temporal_client import address_in, reach, using
from ...worker import register_search_attributes
from ...workflows.display import SEARCH_ATTRIBUTES
from ..options import AsAnyone, Json
from ..render.output import show


def migrate(_name: AsAnyone = None, as_json: Json = False) -> None:
    """It is one transaction, and running it again is safe."""
    with closing(Ledger(ServiceFiles(Home()).existing_ledger(read_settings()))) as ledger:
        show(as_json, {"ledger": ledger.name}, f"{shown(ledger.name)} has this release's format.")


def move_ledger(_name: AsAnyone = None, as_json: Json = False) -> None:
    """It goes to the empty database at HANDOFF_DATABASE_URL. Stop the service first."""
    files, settings = ServiceFiles(Home()), read_settings()
    if settings.database_url is None:
        raise InvalidInput("Set HANDOFF_DATABASE_URL to the database that it is to go to.")
    file, kept = files.folder / "ledger.db", files.folder / "ledger.db.moved"
    if not file.exists():
        raise InvalidInput(f"There is no ledger in {shown(files.folder)} to move.")

    async def run(source: Ledger, target: Ledger) -> int:
        # As a write, whose lock keeps any process that still runs from adding to it meanwhile.
        return await source.write(lambda db: asyncio.run(target.write(copy, db)))

    with only_one(files):
        with closing(Ledger(file)) as source, closing(Ledger(files.ledger(settings))) as target:
            events = asyncio.run(run(source, target))
        file.replace(kept)  # or a start without that variable would fork the record
    show(
        as_json,
        {"events": events, "kept": str(kept)},
        f"{events:,} events are now in {shown(target.name)}. Keep HANDOFF_DATABASE_URL set.",
        f"The old file is {shown(kept)}. Delete it once `handoff audit` passes.",
    )


def register_attributes(_name: AsAnyone = None, as_json: Json = False) -> None:
    """It needs an operator's rights in the namespace, which the service itself does not."""
    settings, names = read_settings(), [key.name for key in SEARCH_ATTRIBUTES]

    async def run(address: str) -> None:
        temporal = await reach(address, settings)
        with using(address):
            await register_search_attributes(temporal)

    asyncio.run(run(address_in(settings)))
    show(as_json, {"attributes": names}, f"The namespace has {', '.join(names)}.")
