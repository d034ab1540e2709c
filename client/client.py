"""The entry point: one identity's connection to a Workbench."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, Self
from urllib.parse import quote

from ..core.authority.refusals import Code, Refused
from ..core.base.errors import InvalidInput
from ..core.base.model import valid_action_id, valid_label, valid_link_id
from ..core.crypto.keys import SigningKey
from ..core.state.action import ActionRecord
from ..core.state.lifecycle import State
from ..core.views.replies import CallReport, Page, Status, Tree
from ..core.views.work import WorkRecord
from ._admin.evidence import Evidence
from ._admin.team import Team
from ._local.files import AnyPath
from ._local.home import Home
from ._local.tpm import Tpm
from ._transport.acknowledgements import Acknowledgements
from ._transport.connection import Connection
from ._transport.session import Session
from ._transport.signer import Signer
from .action import Action
from .guard import opening
from .guard.guard import Guard, enforcing
from .guard.state import GuardOptions
from .handoff import Handoff, get_handoff
from .sender import Sender


class Client(Sender, Team, Evidence):
    """A connection to the service that signs as the identity `name`. Use it in `async with`.

    An omitted argument comes from HANDOFF_AS, HANDOFF_URL, HANDOFF_KEY_FILE, HANDOFF_TRUST_FILE,
    HANDOFF_HOME, HANDOFF_PASSPHRASE or HANDOFF_TPM, and then from the files that `handoff up` wrote
    in the home. A `signing_key` replaces the key file. `timeout` is how many seconds one request
    is retried for.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        url: str | None = None,
        key_file: AnyPath | None = None,
        trust_file: AnyPath | None = None,
        home: AnyPath | None = None,
        timeout: float = 60,
        passphrase: str | None = None,
        signing_key: SigningKey | None = None,
        tpm: str | None = None,
    ) -> None:
        home_dir = Home(home)
        url = url or home_dir.url()
        trust = home_dir.trust(trust_file)
        if signing_key and not name:
            raise InvalidInput("a signing_key needs the name that it signs as")
        self.name, key = (
            (name, signing_key)
            if name and signing_key
            else home_dir.key(name, key_file, passphrase)
        )
        connection = Connection(url, Signer(trust.tenant, self.name, key), timeout)
        if kept := home_dir.acknowledgements(self.name):
            connection.acknowledgements = Acknowledgements(kept, trust)
        tpm = tpm or os.environ.get("HANDOFF_TPM")
        unsent = home_dir.unsent(trust.tenant, self.name)
        self._session = Session(connection, trust, Tpm(tpm) if tpm else None, unsent)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close open guards, try to send their remaining settlements, and close the connection."""
        await self._session.aclose()

    async def get(self, handoff: str) -> Handoff:
        """Return the handoff with this id."""
        return await get_handoff(self._session, handoff)

    async def handoffs(
        self,
        *,
        state: str | Iterable[str] = (),
        owner: str | None = None,
        sender: str | None = None,
        receiver: str | None = None,
        work: str | None = None,
    ) -> AsyncIterator[Handoff]:
        """Yield the handoffs that this identity may see and that match, newest first."""
        equal = {"owner": owner, "sender": sender, "receiver": receiver, "work": work}
        async for page in self._connection.pages(
            Page[Status], "/v1/handoffs", state=_states(state), **equal
        ):
            for status in page.items:
                yield Handoff(self._session, status)

    async def offers(self) -> AsyncIterator[Handoff]:
        """Yield each handoff offered to this identity once: the waiting ones, then new ones."""
        seen: set[tuple[str, int]] = set()
        mine = {"state": State.OFFERED.value, "receiver": self.name}
        while True:
            pages = [p async for p in self._connection.pages(Page[Status], "/v1/handoffs", **mine)]
            waiting = [(each.id, each.version) for page in pages for each in page.items]
            for name, version in reversed(waiting):
                # Read it again: the caller may have spent a long time on the previous offer.
                offer = None if (name, version) in seen else await self._find(name)
                if offer and offer.version == version:
                    yield offer
            seen = set(waiting)
            await self._connection.wait_for_event(pages[0].cursor, type=State.OFFERED.value)

    async def work(self, work: str) -> WorkRecord:
        """Return the record of the job with this work id, across all its handoffs."""
        segment = quote(valid_label(work), safe="").replace(".", "%2E")  # it may be ".."
        return await self._connection.get(WorkRecord, f"/v1/work/{segment}")

    async def tree(self, link: str) -> Tree:
        """Return the links above and below a handoff or grant, with their owners and budgets."""
        return await self._connection.get(Tree, f"/v1/links/{valid_link_id(link)}/tree")

    @asynccontextmanager
    async def guard(
        self, under: str | None = None, *, observe: bool = False, confirm_within: float = 10
    ) -> AsyncIterator[Guard]:
        """Yield a `Guard`, and run the block's `guarded` tools under it.

        `under` is the id of a grant, or of a started handoff whose steps are sent elsewhere. The
        default is this identity's only grant. With `observe`, refusals are reported but not
        enforced. Calls are refused once the chain is unconfirmed for `confirm_within` seconds.
        """
        async with (
            self._open_guard(under, GuardOptions(observe, confirm_within)) as guard,
            enforcing(guard),
        ):
            yield guard

    async def admit(
        self, proof: str, *, observe: bool = False, confirm_within: float = 10
    ) -> Guard:
        """As a tool server, verify a caller's proof and chain, and return a guard for its calls.

        Run tools within `guard.applied()`, and `close` the guard when the caller disconnects.
        """
        return await opening.admit(self._session, proof, GuardOptions(observe, confirm_within))

    async def action(self, action: str) -> Action:
        """Return the action with this id."""
        found = await self._connection.get(ActionRecord, f"/v1/actions/{valid_action_id(action)}")
        return Action(self._connection, found)

    async def actions(
        self, *, state: str | Iterable[str] = (), under: str | None = None
    ) -> AsyncIterator[Action]:
        """Yield the actions that this identity may see, newest first. `under` is a link's id."""
        query = {"state": _states(state), "under": under, "limit": 200}
        async for page in self._connection.pages(Page[ActionRecord], "/v1/actions", **query):
            for found in page.items:
                yield Action(self._connection, found)

    async def reports(self, under: str) -> AsyncIterator[CallReport]:
        """Yield batches of the calls that guards decided locally under a link, newest first."""
        path = f"/v1/links/{valid_link_id(under)}/reports"
        async for page in self._connection.pages(Page[CallReport], path, limit=10):
            for report in page.items:
                yield report

    async def attest(self, handoff: str, output: Any, statement: str) -> dict[str, Any]:
        """As a third party such as CI, sign a statement on an output. Returns an evidence item."""
        return self._session.signer.attestation(handoff, output, statement)

    async def token(self) -> str:
        """Return a bearer token for reading over HTTP, valid for up to ten minutes."""
        return (await self._connection.token()).token

    @asynccontextmanager
    async def _open_guard(self, under: str | None, options: GuardOptions) -> AsyncIterator[Guard]:
        guard = await opening.open_own_guard(self._session, under, options)
        try:
            yield guard
        except BaseException as error:
            # A refusal is final. After any other error, the caller may run its work again.
            answered = isinstance(error, Refused) and error.code != Code.UNCONFIRMED
            guard._state.interrupted = not answered
            raise
        finally:
            await guard.close()

    @property
    def _connection(self) -> Connection:
        return self._session.connection


def client_from_session(session: Session) -> Client:
    """Build a client that has no home, for use inside the service."""
    client = Client.__new__(Client)
    client.name, client._session = session.signer.name, session
    return client


def sign_only_client(client: Client) -> Client:
    """Return a client whose writes raise `Unsent`. Close only `client`, whose sockets it uses."""
    return client_from_session(client._session.sign_only())


def _states(state: str | Iterable[str]) -> list[str]:
    return [str(each) for each in ([state] if isinstance(state, str) else state)]
