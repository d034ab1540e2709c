import pytest

from .page import Page


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Opens a page in an empty folder. No block of it may be left over at the end."""
    pages = []
    monkeypatch.chdir(tmp_path)

    def follow(name):
        pages.append(Page(name))
        return pages[-1]

    yield follow
    assert [code for page in pages for code in page.left] == []


@pytest.fixture
async def tenant(live, monkeypatch):
    """The reader is its admin, and nothing waits for a person."""
    monkeypatch.setenv("HANDOFF_URL", live.service.url)
    monkeypatch.setenv("HANDOFF_AS", "admin")
    await live.tenant.set_policy(handoffs={"name": "all", "allow": True})
    return live.tenant


@pytest.fixture
def enrolled(live, tenant):
    async def enrolled(name, **more):
        await live.client("admin").enrol(
            name, live.home.ensure_key(name).public, agent=True, **more
        )
        return live.client(name)

    return enrolled
