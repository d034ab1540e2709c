"""The scripted people and agents, and their initial grants."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from ..client import Authority, Client, Handoff, SigningKey
from ..client._local.home import Home
from ..client._transport.connection import Connection
from ..client._transport.signer import Signer
from ..client.client import SessionClient
from ..client.session import Session
from ..core.base.ids import grant_id
from ..core.identity.trust import Trust

ADMIN, PRINCIPAL, APPROVER = "scripted-admin", "scripted-principal", "scripted-approver"
AGENTS = ("triage", "reviewer", "specialist", "outsider")
NAMES = (ADMIN, PRINCIPAL, APPROVER, *AGENTS)

PRINCIPAL_AUTHORITY = Authority.parse("""
allow:
  - {capabilities: [repo.*], resources: ["repo://acme/**"]}
  - {capabilities: [advisories.query], max_amount: 20.00 USD}
budget: {money: 500.00 USD}
expires: 1d
depth: 5
""")
SENDER_AUTHORITY = Authority.parse("""
allow:
  - {capabilities: [repo.read, repo.comment], resources: ["repo://acme/shop/**"]}
  - {capabilities: [advisories.query], max_amount: 5.00 USD}
budget: {money: 35.00 USD}
expires: 8h
depth: 4
""")


@dataclass(frozen=True)
class ScenarioEnv:
    """A tenant on a running service, with a signing key for each name."""

    url: str
    trust: Trust
    key_of: Callable[[str], SigningKey]

    def signer(self, name: str) -> Signer:
        return Signer(self.trust.tenant, name, self.key_of(name))

    def connection(self, name: str) -> Connection:
        return Connection(self.url, self.signer(name), timeout=60)

    def client(self, name: str) -> Client:
        return SessionClient(Session(self.connection(name), self.trust))

    def grant_from(self, principal: str) -> str:
        """Return the id of the grant from `principal` to triage that `create_grants` made."""
        return grant_id(self.trust.tenant, principal, "triage")


@dataclass(frozen=True)
class Participants:
    env: ScenarioEnv
    principal: Client
    approver: Client
    triage: Client
    reviewer: Client
    specialist: Client
    outsider: Client

    @property
    def grant(self) -> str:
        return self.env.grant_from(PRINCIPAL)

    async def approve(self, handoff: Handoff) -> None:
        seen = await self.approver.get(handoff.id)
        await seen.check()
        await seen.approve()


async def enrol_participants(env: ScenarioEnv, admin: Client) -> None:
    for name in (PRINCIPAL, APPROVER, *AGENTS):
        roles = ["approver"] if name == APPROVER else []
        await admin.enrol(name, env.key_of(name).public, agent=name in AGENTS, roles=roles)
    await create_grants(env, admin, PRINCIPAL)


async def create_grants(env: ScenarioEnv, admin: Client, principal: str) -> None:
    """Create a root grant for `principal`, and a grant from them to triage."""
    root = await admin.grant(principal, PRINCIPAL_AUTHORITY, root=True)
    async with env.client(principal) as client:
        await client.grant("triage", SENDER_AUTHORITY, parent=root.id, key="triage")


@asynccontextmanager
async def open_participants(env: ScenarioEnv) -> AsyncIterator[Participants]:
    async with AsyncExitStack() as stack:
        clients = (env.client(name) for name in (PRINCIPAL, APPROVER, *AGENTS))
        yield Participants(env, *[await stack.enter_async_context(each) for each in clients])


@asynccontextmanager
async def new_participants(home: Home) -> AsyncIterator[Participants]:
    """Enrol the participants as the home's admin, and yield their clients."""
    env = ScenarioEnv(home.url(), home.trust(), home.ensure_key)
    async with Client(home=home.path) as admin:
        await enrol_participants(env, admin)
    async with open_participants(env) as participants:
        yield participants
