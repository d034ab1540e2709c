import pytest


@pytest.fixture
async def uncached(service):
    """A worker that replays each workflow's whole history for every task."""
    await service.stop_worker()
    await service.start_worker(cached_workflows=0)
    yield
    await service.stop_worker()
    await service.start_worker()
