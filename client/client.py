"""The way in: one identity's connection to a Workbench."""

from collections.abc import AsyncIterator, Iterable
from datetime import datetime, timedelta
from typing import Any, Self

from ..core.authority import AuthorityDraft
from ..core.ids import default_work_id, grant_id, handoff_id
from ..core.keys import PublicKey
from ..core.lifecycle import State
from ..core.model import digest_of, valid_handoff_id
from ..core.packet import Durations, PacketDraft
from ..core.refusals import Code, Refused
from ..core.registry import Grant, Identity, Kind
from ..core.replies import Page, Status
from .authority import AnyAuthority, say_if_shortened
from .connection import Connection
from .files import AnyPath
from .grants import find_grant, grant_by_id, grants_of, parent_for_grant, parent_for_handoff
from .handoff import Handoff
from .home import Home
from .signer import Signer, key_or_fresh, now


class Client:
    """Acts as `name`. Use it in `async with`.

    Each argument that is left out comes from HANDOFF_AS, HANDOFF_URL, HANDOFF_KEY_FILE,
    HANDOFF_TRUST_FILE or HANDOFF_HOME, and then from what `handoff up` left in the home.
    `timeout` is for how many seconds one request is retried.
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
    ) -> None:
        place = Home(home)
        url = url or place.url()
        self._trust = place.trust(trust_file)
        self.name, key = place.key(name, key_file)
        self._signer = Signer(self._trust.tenant, self.name, key)
        self._connection = self._connect(url, timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.aclose()

    async def delegate(
        self,
        *,
        to: str,
        goal: str,
        authority: AnyAuthority,
        key: str | None = None,
        context: Any = None,
        deadline: str | datetime | timedelta | None = None,
        verifier: str | None = None,
        verify_within: str | timedelta | None = None,
        work: str | None = None,
        sender: str | None = None,
        parent: str | None = None,
        hold: bool = False,
    ) -> Handoff:
        """Create a handoff. With the same `key` and content, get the same one back.

        `context` is any JSON value, withheld from the receiver until it claims. A principal may
        name its agent as `sender`. `parent` is a grant's id; by default the best fit is used.
        With `hold`, an approved handoff waits for `offer()`.
        """
        draft = PacketDraft.of(
            {
                "sender": sender,
                "receiver": to,
                "goal": goal,
                "authority": authority,
                "context": context,
                "deadline": deadline,
                "verifier": verifier,
                "verify_within": verify_within,
                "work": work,
                "parent": parent,
            }
        )
        keyed, key = key is not None, key_or_fresh(key)
        name = handoff_id(self._signer.tenant, self.name, key)
        holder = draft.sender or self.name
        moment = now()
        # A rerun is worked out as the first run was, even if that one's grant has since expired.
        if keyed and (earlier := await self._find(name)):
            parent, moment = parent or earlier.packet.parent.id, earlier.status.created_at
        if parent:
            grant = await grant_by_id(self._connection, parent)
        else:
            grant = await parent_for_handoff(self._connection, holder, draft.authority)

        terms = draft.but(sender=holder).at(moment, grant, default_work_id(name))
        create = self._signer.command(
            "create",
            terms.attachments,
            key,
            handoff=name,
            packet=terms.packet,
            durations=terms.durations,
            hold=hold,
        )
        (outcome,) = await self._connection.send(create)
        if not outcome.repeat:
            say_if_shortened(draft.authority.at(moment), terms.packet.authority)
        return await self.get(name)

    async def get(self, handoff: str) -> Handoff:
        status = await self._connection.get(Status, f"/v1/handoffs/{valid_handoff_id(handoff)}")
        return Handoff(self._connection, self._trust, status)

    async def handoffs(
        self,
        *,
        state: str | Iterable[str] = (),
        owner: str | None = None,
        sender: str | None = None,
        receiver: str | None = None,
        work: str | None = None,
    ) -> AsyncIterator[Handoff]:
        """The handoffs that this identity may see, newest first."""
        states = [str(each) for each in ([state] if isinstance(state, str) else state)]
        equal = {"owner": owner, "sender": sender, "receiver": receiver, "work": work}
        async for page in self._connection.pages(
            Page[Status], "/v1/handoffs", state=states, **equal
        ):
            for status in page.items:
                yield Handoff(self._connection, self._trust, status)

    async def offers(self) -> AsyncIterator[Handoff]:
        """Each handoff offered to this identity, once: those that wait now, then new ones."""
        seen: set[tuple[str, int]] = set()
        mine = {"state": State.OFFERED.value, "receiver": self.name}
        while True:
            pages = [p async for p in self._connection.pages(Page[Status], "/v1/handoffs", **mine)]
            waiting = [(each.id, each.version) for page in pages for each in page.items]
            for name, version in reversed(waiting):
                # The caller may have been busy for long since the list was read.
                offer = None if (name, version) in seen else await self._find(name)
                if offer and offer.version == version:
                    yield offer
            seen = set(waiting)
            await self._connection.wait_for_event(pages[0].cursor, type=State.OFFERED.value)

    async def enrol(
        self, name: str, public_key: PublicKey, *, agent: bool = False, roles: Iterable[str] = ()
    ) -> Identity:
        """As an admin, enrol a person or an agent. Doing exactly the same again is harmless."""
        kind = Kind.AGENT if agent else Kind.PERSON
        identity = Identity.of(
            {"name": name, "kind": kind, "roles": [*roles], "keys": [public_key]}
        )
        key = f"enrol:{digest_of(identity)}"
        await self._connection.send(self._signer.command("enrol", key=key, identity=identity))
        return identity

    async def identities(self, name: str | None = None) -> list[Identity]:
        return await self._connection.all(Page[Identity], "/v1/identities", name=name, limit=200)

    async def grant(
        self,
        to: str,
        authority: AnyAuthority,
        *,
        parent: str | None = None,
        root: bool = False,
        key: str | None = None,
    ) -> Grant:
        """Give `to` standing authority, within a grant that this identity holds.

        With `root`, or if it holds none, sign a root grant, which only an admin may.
        """
        draft, keyed, key = AuthorityDraft.of(authority), key is not None, key_or_fresh(key)
        name = grant_id(self._signer.tenant, self.name, key)
        if keyed and not (parent or root) and (earlier := await find_grant(self._connection, name)):
            link = earlier.terms.parent  # a rerun stays under its first parent
            parent, root = link.id if link else None, link is None
        if parent:
            above: Grant | None = await grant_by_id(self._connection, parent)
        else:
            above = None if root else await parent_for_grant(self._connection, to, draft)
        moment = now()
        given = draft.at(moment, above.terms.authority if above else None)
        terms = {"holder": to, "authority": given, "parent": above.link if above else None}
        durations = Durations.among(expires=draft.expires)
        await self._connection.send(
            self._signer.command("grant", key=key, terms=terms, durations=durations)
        )
        say_if_shortened(draft.at(moment), given)
        return await grant_by_id(self._connection, name)

    async def grants(self, holder: str | None = None) -> list[Grant]:
        """The grants that this identity may see and that have not expired, newest first."""
        return await grants_of(self._connection, holder)

    async def token(self) -> str:
        """A bearer token for reading over HTTP, good for up to ten minutes."""
        return (await self._connection.token()).token

    def _connect(self, url: str, timeout: float) -> Connection:
        return Connection(url, self._signer, timeout)

    async def _find(self, handoff: str) -> Handoff | None:
        try:
            return await self.get(handoff)
        except Refused as no:
            if no.code != Code.NOT_FOUND:
                raise
            return None
