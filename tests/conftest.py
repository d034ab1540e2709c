import gc
import os
import sqlite3
from contextlib import AsyncExitStack, ExitStack, closing
from copy import copy

import pytest
from hypothesis import HealthCheck, settings

from handoff_workbench.client._local.home import HOME_OVERRIDES
from handoff_workbench.ledger import Ledger
from handoff_workbench.service.settings import read_settings
from handoff_workbench.service.temporal_binary import find_temporal

pytest.register_assert_rewrite(f"{__package__}.invariants", f"{__package__}.tenant")

from . import servers  # noqa: E402
from .live import serving  # noqa: E402
from .programs import ROOT, node  # noqa: E402
from .tenant import Tenant  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Never reach the developer's own service.
for variable in (
    *HOME_OVERRIDES,
    "HANDOFF_TEMPORAL_ADDRESS",
    "HANDOFF_DATABASE_URL",
    "HANDOFF_OPA_URL",
):
    os.environ.pop(variable, None)


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HANDOFF_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def new_database():
    with servers.postgresql() as new_database:
        yield new_database


@pytest.fixture
def database():
    """Default to SQLite. Mark a test `on_both_databases` to run it on PostgreSQL too."""
    return "sqlite"


@pytest.fixture
def place(database, tmp_path, request):
    return (
        tmp_path / "ledger.db"
        if database == "sqlite"
        else request.getfixturevalue("new_database")()
    )


def pytest_collection_finish():
    gc.freeze()  # or each collection walks every module that any test imports
    gc.set_threshold(20_000)  # as the `handoff` command does


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("on_both_databases"):
        metafunc.parametrize(
            "database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)]
        )


@pytest.fixture(scope="session")
async def bootstrapped(tmp_path_factory):
    """A tenant on SQLite and a copy of its initial state, shared since bootstrapping is slow."""
    place = tmp_path_factory.mktemp("bootstrapped") / "ledger.db"
    with closing(Ledger(place)) as ledger, closing(sqlite3.connect(":memory:")) as first:
        tenant = await Tenant.bootstrap(ledger, place)
        with closing(sqlite3.connect(place)) as file:
            file.backup(first)
        yield tenant, first


@pytest.fixture
async def tenant(database, place, bootstrapped):
    """A freshly bootstrapped tenant on a ledger of its own, with no Temporal."""
    with ExitStack() as stack:
        if database == "sqlite":
            tenant, first = copy(bootstrapped[0]), bootstrapped[1]
            tenant.signers = dict(tenant.signers)
            with closing(sqlite3.connect(tenant.path)) as file:
                first.backup(file)
        else:
            tenant = await Tenant.bootstrap(stack.enter_context(closing(Ledger(place))), place)
        yield tenant
        tenant.check()


@pytest.fixture(scope="session")
async def temporal_binary():
    return await find_temporal(read_settings())


@pytest.fixture(scope="session")
async def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    async with (
        servers.temporal(folder) as address,
        serving(address, folder / "ledger.db") as service,
    ):
        yield service


@pytest.fixture
async def live(service, database, place, tmp_path):
    """A new tenant on the running service; on PostgreSQL, on a service of its own."""
    async with AsyncExitStack() as stack:
        if database != "sqlite":
            service = await stack.enter_async_context(
                serving(service.address, place, own_queue=True)
            )
        yield await stack.enter_async_context(service.tenant(tmp_path / "home"))


@pytest.fixture
def with_node(tmp_path, monkeypatch):
    """Puts Node on the PATH, and the examples' packages in the test's folder."""
    monkeypatch.setenv("PATH", str(node().parent), prepend=os.pathsep)
    for name in ("node_modules", "package.json"):
        (tmp_path / name).symlink_to(ROOT / "examples" / name)
