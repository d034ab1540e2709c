"""Revoking a key among few and many open links, and a guard's first call after a held GIL."""

import asyncio
import ctypes
from contextlib import AsyncExitStack
from time import perf_counter

from ..client import Client, Refused, guarded
from ..core.crypto.keys import PrivateKey
from ..scenarios.participants import ScenarioEnv
from .stack import funded_participants, throwaway_stack
from .timing import Figures, many, median, ratio, seconds

ROUNDS = 15
FEW, MANY = 10, 2000  # open links that the key does not touch
STALLS, STALL_SECONDS = 3, 12

_AUTHORITY = {"allow": {"capabilities": "repo.read"}, "expires": "1h"}


async def measure() -> Figures:
    return await _revocations() | await _stalls()


async def _revocations() -> Figures:
    async with AsyncExitStack() as opened:
        tenants = [await _tenant_with(links, opened) for links in (FEW, MANY)]
        rounds = [
            [await _revoking_seconds(*each, f"person-{number}") for each in tenants]
            for number in range(ROUNDS)
        ]
    among_few, among_many = zip(*rounds, strict=True)
    return {
        "revoke_key_many_vs_few_links": ratio(among_many, among_few),
        "revoke_key_ms": median(among_many, 1e3),
    }


async def _tenant_with(links: int, opened: AsyncExitStack) -> tuple[ScenarioEnv, Client]:
    home = opened.enter_context(throwaway_stack()).home
    admin = await opened.enter_async_context(Client(home=home.path))
    await admin.enrol("bystander", PrivateKey.generate().public)
    await many(lambda: admin.grant("bystander", _AUTHORITY, root=True), links)
    return ScenarioEnv(home.url(), home.trust(), home.ensure_key), admin


async def _revoking_seconds(env: ScenarioEnv, admin: Client, name: str) -> float:
    """Time the revocation of a key that has signed one grant."""
    key = env.key_of(name).public
    await admin.enrol(name, key)
    root = await admin.grant(name, _AUTHORITY | {"depth": 1}, root=True)
    async with env.client(name) as person:
        await person.grant("bystander", _AUTHORITY | {"expires": "30m"}, parent=root.id)
    await asyncio.sleep(0.1)  # so that the last round's grant has ended
    return await seconds(admin.revoke_key(name, key.id, "Measuring"))


@guarded("repo.read", resources="repo://acme/shop/README.md", read_only=True)
def _read(gil_seconds: int = 0) -> None:
    if gil_seconds:
        ctypes.PyDLL(None).sleep(gil_seconds)  # PyDLL, unlike CDLL, keeps the GIL


async def _stalls() -> Figures:
    refusals, spans = 0, []
    with throwaway_stack() as stack:
        async with funded_participants(stack) as participants, participants.triage.guard():
            for _ in range(STALLS):
                _read(STALL_SECONDS)
                began = perf_counter()
                try:
                    _read()
                except Refused:
                    refusals += 1
                spans.append(perf_counter() - began)
                await asyncio.sleep(1)
    return {"refusals_after_held_gil": refusals, "call_after_held_gil_ms": median(spans, 1e3)}
