import os
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from handoff_workbench.cli.stack.binary import find_temporal
from handoff_workbench.cli.stack.parts import Footing, connect
from handoff_workbench.cli.stack.settings import Settings, read_settings
from handoff_workbench.cli.stack.temporal_server import temporal_server
from handoff_workbench.client.home import ELSEWHERE
from handoff_workbench.ledger import Ledger

pytest.register_assert_rewrite(f"{__package__}.invariants", f"{__package__}.tenant")

from .live import Live, Service  # noqa: E402
from .tenant import SERVICE_KEY, Tenant  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

for variable in (*ELSEWHERE, "HANDOFF_TEMPORAL_ADDRESS"):  # never reach the developer's own service
    os.environ.pop(variable, None)


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HANDOFF_HOME", str(tmp_path / "home"))


@pytest.fixture
async def tenant(tmp_path):
    """A tenant on a ledger of its own, with no Temporal."""
    with closing(Ledger(tmp_path / "ledger.db")) as ledger:
        tenant = await Tenant.founded(ledger, tmp_path / "ledger.db")
        yield tenant
        tenant.check()


@pytest.fixture(scope="session")
async def temporal_binary():
    return await find_temporal(read_settings())


@pytest.fixture(scope="session")
async def service(tmp_path_factory, temporal_binary):
    folder, usual = tmp_path_factory.mktemp("service"), Settings.model_construct()
    async with temporal_server(temporal_binary, folder, ui=False) as server:
        temporal = await connect(server.address, usual)
        with closing(Ledger(folder / "ledger.db")) as ledger:
            footing = Footing(usual, ledger, SERVICE_KEY, temporal)
            async with Service(footing, folder / "ledger.db", server.address).running() as service:
                yield service


@pytest.fixture
async def live(service, tmp_path):
    """A new tenant on the running service."""
    tenant = await Tenant.founded(service.footing.ledger, service.path)
    live = Live(service, tenant, tmp_path / "home")
    async with live.stack:
        yield live
    tenant.check()
