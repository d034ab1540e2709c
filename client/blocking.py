"""The same client without `await`. Each call runs the async one, on a thread's event loop."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    contextmanager,
)
from functools import partial, wraps
from typing import TYPE_CHECKING, Concatenate, Generic, ParamSpec, Self, TypeVar

from ..core.authority import Authority
from ..core.crypto.keys import SigningKey
from ..core.protocol.packet import Packet
from ..core.state.action import ActionRecord, ActionState
from ..core.state.lifecycle import State
from ..core.views.replies import Status
from ._local.files import AnyPath
from .action import Action
from .client import Client
from .documents import AnyExpectations
from .guard.guard import Guard
from .guard.state import Manner
from .handoff import Handoff
from .task import Task

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
S = TypeVar("S")
G = TypeVar("G", bound="BlockingGuard")


class _Twin(Generic[T_co]):
    def __init__(self, inner: T_co, portal: "BlockingPortal") -> None:
        self._inner = inner
        self._portal = portal

    def _run(self, call: Callable[[], Awaitable[R]]) -> R:
        future = self._portal.start_task_soon(call)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, so that the call does not run on unseen

    @contextmanager
    def _guarded(
        self, manager: AbstractAsyncContextManager[R], twin: Callable[[R, "BlockingPortal"], G]
    ) -> Iterator[G]:
        guard = twin(self._run(manager.__aenter__), self._portal)
        try:
            with guard.applied():
                yield guard
        except Exception as error:
            self._run(partial(manager.__aexit__, type(error), error, error.__traceback__))
            raise
        self._run(partial(manager.__aexit__, None, None, None))


def _call(
    method: Callable[Concatenate[T, P], Awaitable[R]],
) -> Callable[Concatenate[_Twin[T], P], R]:
    @wraps(method)
    def twin(self: _Twin[T], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._run(partial(method, self._inner, *args, **kwargs))

    return twin


def _one(
    method: Callable[Concatenate[T, P], Awaitable[R]], wrap: Callable[[R, "BlockingPortal"], S]
) -> Callable[Concatenate[_Twin[T], P], S]:
    @wraps(method)
    def twin(self: _Twin[T], /, *args: P.args, **kwargs: P.kwargs) -> S:
        return wrap(_call(method)(self, *args, **kwargs), self._portal)

    return twin


def _each(
    method: Callable[Concatenate[T, P], AsyncIterator[R]], wrap: Callable[[R, "BlockingPortal"], S]
) -> Callable[Concatenate[_Twin[T], P], Iterator[S]]:
    @wraps(method)
    def twin(self: _Twin[T], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[S]:
        items = method(self._inner, *args, **kwargs)

        async def following() -> R | None:
            return await anext(items, None)

        while (item := self._run(following)) is not None:
            yield wrap(item, self._portal)

    return twin


class BlockingAction(_Twin[Action]):
    """See `Action`."""

    def __repr__(self) -> str:
        return repr(self._inner)

    @property
    def status(self) -> ActionRecord:
        return self._inner.status

    @property
    def id(self) -> str:
        return self._inner.id

    @property
    def state(self) -> ActionState:
        return self._inner.state

    refresh = _call(Action.refresh)
    wait = _call(Action.wait)
    arguments = _call(Action.arguments)
    result = _call(Action.result)
    approve = _call(Action.approve)
    deny = _call(Action.deny)
    settle = _call(Action.settle)


class BlockingGuard(_Twin[Guard]):
    """See `Guard`. Sync work cannot be cancelled: it stops at its next check."""

    def __init__(self, inner: Guard, portal: "BlockingPortal") -> None:
        super().__init__(inner, portal)
        self.id, self.holder = inner.id, inner.holder

    @property
    def authority(self) -> Authority:
        return self._inner.authority

    def prove(self, to: str) -> str:
        return self._inner.prove(to)

    def applied(self) -> AbstractContextManager[None]:
        return self._inner.applied()

    require = _call(Guard.require)
    close = _call(Guard.close)


class BlockingHandoff(_Twin[Handoff]):
    """See `Handoff`."""

    def __repr__(self) -> str:
        return repr(self._inner)

    @property
    def status(self) -> Status:
        return self._inner.status

    @property
    def id(self) -> str:
        return self._inner.id

    @property
    def state(self) -> State:
        return self._inner.state

    @property
    def version(self) -> int:
        return self._inner.version

    @property
    def packet(self) -> Packet:
        return self._inner.packet

    refresh = _call(Handoff.refresh)
    wait = _call(Handoff.wait)
    result = _call(Handoff.result)
    notice = _call(Handoff.notice)
    returned = _call(Handoff.returned)
    context = _call(Handoff.context)
    changes = _call(Handoff.changes)
    brief = _call(Handoff.brief)
    check = _call(Handoff.check)
    export = _call(Handoff.export)
    refusals = _call(Handoff.refusals)
    revise = _call(Handoff.revise)
    offer = _call(Handoff.offer)
    verify = _call(Handoff.verify)
    rework = _call(Handoff.rework)
    cancel = _call(Handoff.cancel)
    revoke = _call(Handoff.revoke)
    escalate = _call(Handoff.escalate)
    resolve = _call(Handoff.resolve)
    heartbeat = _call(Handoff.heartbeat)
    approve = _call(Handoff.approve)
    deny = _call(Handoff.deny)
    request_changes = _call(Handoff.request_changes)
    claim = _call(Handoff.claim)
    accept = _call(Handoff.accept)
    start = _call(Handoff.start)
    complete = _call(Handoff.complete)
    reject = _call(Handoff.reject)
    fail = _call(Handoff.fail)

    def take(
        self,
        *,
        expect: AnyExpectations | None = None,
        observe: bool = False,
        confirm_within: float = 10,
    ) -> AbstractContextManager["BlockingTask"]:
        return self._guarded(
            self._inner._working(True, Manner(observe, confirm_within), expect), BlockingTask
        )

    def resume(
        self,
        *,
        expect: AnyExpectations | None = None,
        observe: bool = False,
        confirm_within: float = 10,
    ) -> AbstractContextManager["BlockingTask"]:
        return self._guarded(
            self._inner._working(False, Manner(observe, confirm_within), expect), BlockingTask
        )


class _TaskTwin(_Twin[Task]):
    """It comes first among the bases, so that type checkers see a task and not just a guard."""

    delegate = _one(Task.delegate, BlockingHandoff)
    budget = _call(Task.budget)
    complete = _call(Task.complete)
    escalate = _call(Task.escalate)
    fail = _call(Task.fail)


class BlockingTask(_TaskTwin, BlockingGuard):
    """See `Task`."""

    def __init__(self, inner: Task, portal: "BlockingPortal") -> None:
        super().__init__(inner, portal)
        self.sender, self.goal, self.context = inner.sender, inner.goal, inner.context
        self.feedback = inner.feedback
        self.packet, self.earlier, self._task = inner.packet, inner.earlier, inner

    def brief(self) -> str:
        return self._task.brief()


class BlockingClient(_Twin[Client]):
    """See `Client`. Use it in `with`."""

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
        from anyio.from_thread import start_blocking_portal

        client = Client(
            name,
            url=url,
            key_file=key_file,
            trust_file=trust_file,
            home=home,
            timeout=timeout,
            passphrase=passphrase,
            signing_key=signing_key,
            tpm=tpm,
        )
        self.name = client.name
        self._open = ExitStack()
        super().__init__(client, self._open.enter_context(start_blocking_portal()))
        self._open.callback(self._run, client.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()

    def guard(
        self, under: str | None = None, *, observe: bool = False, confirm_within: float = 10
    ) -> AbstractContextManager[BlockingGuard]:
        return self._guarded(
            self._inner._guarding(under, Manner(observe, confirm_within)), BlockingGuard
        )

    delegate = _one(Client.delegate, BlockingHandoff)
    get = _one(Client.get, BlockingHandoff)
    handoffs = _each(Client.handoffs, BlockingHandoff)
    offers = _each(Client.offers, BlockingHandoff)
    work = _call(Client.work)
    tree = _call(Client.tree)
    admit = _one(Client.admit, BlockingGuard)
    action = _one(Client.action, BlockingAction)
    actions = _each(Client.actions, BlockingAction)
    reports = _each(Client.reports, lambda report, _: report)
    enrol = _call(Client.enrol)
    amend = _call(Client.amend)
    identities = _call(Client.identities)
    grant = _call(Client.grant)
    grants = _call(Client.grants)
    renew = _call(Client.renew)
    top_up = _call(Client.top_up)
    revoke = _call(Client.revoke)
    revoke_key = _call(Client.revoke_key)
    policy = _call(Client.policy)
    set_policy = _call(Client.set_policy)
    templates = _call(Client.templates)
    set_template = _call(Client.set_template)
    report_change = _call(Client.report_change)
    rotate_key = _call(Client.rotate_key)
    sign_in_link = _call(Client.sign_in_link)
    invite = _call(Client.invite)
    invitations = _call(Client.invitations)
    uninvite = _call(Client.uninvite)
    set_destination = _call(Client.set_destination)
    remove_destination = _call(Client.remove_destination)
    destinations = _call(Client.destinations)
    export = _call(Client.export)
    erase = _call(Client.erase)
    checkpoint = _call(Client.checkpoint)
    audit = _call(Client.audit)
    attest = _call(Client.attest)
    token = _call(Client.token)
