"""A rate limit shared by processes, and a ledger that hangs."""

import asyncio
import threading
from contextlib import AsyncExitStack, closing
from dataclasses import replace

import psycopg
import pytest

from handoff_workbench.core.identity.service_keys import Keyring
from handoff_workbench.ledger import Ledger, LedgerError
from handoff_workbench.ledger.db.relay import relaying
from handoff_workbench.service.components import running_api
from handoff_workbench.service.probes import serving_probes
from handoff_workbench.service.serving import listen

from ..fake_servers import free_port
from ..live import eventually, serving

NO_SUCH = "/v1/commands/sha256:" + "0" * 64


async def test_a_write_that_waited_too_long_for_its_turn_never_happens(tmp_path):
    released, done = threading.Event(), []
    with closing(Ledger(tmp_path / "ledger.db", timeout=0.1)) as ledger:
        for change in (lambda db: released.wait(30), done.append):
            with pytest.raises(LedgerError, match="did not answer"):
                await ledger.write(change)
        released.set()
    assert not done


async def test_the_rate_limit_counts_what_other_processes_answered(service, new_database, tmp_path):
    address = new_database()
    async with AsyncExitStack() as stack:
        own = await stack.enter_async_context(serving(service.address, address, own_queue=True))
        live = await stack.enter_async_context(own.tenant(tmp_path / "home"))
        settings, urls = own.deps.settings.model_copy(update={"rate_limit": "6/hour"}), []
        for _ in "ab":
            ledger = stack.enter_context(closing(Ledger(address)))
            await stack.enter_async_context(relaying(address, ledger.wakeups, ledger.shared_counts))
            api = running_api(
                replace(own.deps, ledger=ledger, settings=settings),
                stack.enter_context(listen(0)),
            )
            urls.append(await stack.enter_async_context(api))
        db = stack.enter_context(psycopg.connect(address, autocommit=True))
        ours = "FROM pg_stat_activity WHERE datname = current_database()"

        async def both_listen():
            return len(db.execute(f"SELECT 1 {ours} AND query ~ '^LISTEN'").fetchall()) == 2

        await eventually(both_listen)
        omar, pia = await live.bearer("omar"), await live.bearer("pia")
        for _ in range(6):
            assert (await live.http.get(urls[0] + NO_SUCH, headers=omar)).status_code == 202
        for _ in range(6):  # by itself, the other would let all of these through
            await asyncio.sleep(0.3)
            if (answer := await live.http.get(urls[1] + NO_SUCH, headers=omar)).status_code == 429:
                break
        assert (answer.status_code, int(answer.headers["Retry-After"]) > 3000) == (429, True)
        assert (await live.http.get(urls[1] + NO_SUCH, headers=pia)).status_code == 202


async def test_a_process_that_lacks_the_services_keys_is_not_ready(live):
    deps, port = live.service.deps, free_port()
    settings = deps.settings.model_copy(update={"metrics_port": port})
    for keyring, status in ((deps.keyring, 200), (Keyring({}.get), 503)):
        ours = replace(deps, settings=settings, tenant=live.tenant.name, keyring=keyring)
        async with serving_probes(ours, "api"):
            answer = await live.http.get(f"http://127.0.0.1:{port}/readyz")
        assert (answer.status_code, "current keys" in answer.text) == (status, status == 503)
