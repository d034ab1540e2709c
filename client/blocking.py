"""The synchronous client. Each call runs the async method on a background event loop."""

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
from .guard.state import GuardOptions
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


class _Blocking(Generic[T_co]):
    def __init__(self, inner: T_co, portal: "BlockingPortal") -> None:
        self._inner = inner
        self._portal = portal

    def _run(self, call: Callable[[], Awaitable[R]]) -> R:
        future = self._portal.start_task_soon(call)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, so that the call does not keep running

    @contextmanager
    def _guarded(
        self, manager: AbstractAsyncContextManager[R], wrapper: Callable[[R, "BlockingPortal"], G]
    ) -> Iterator[G]:
        guard = wrapper(self._run(manager.__aenter__), self._portal)
        try:
            with guard.applied():
                yield guard
        except Exception as error:
            self._run(partial(manager.__aexit__, type(error), error, error.__traceback__))
            raise
        self._run(partial(manager.__aexit__, None, None, None))


def _sync(
    method: Callable[Concatenate[T, P], Awaitable[R]],
) -> Callable[Concatenate[_Blocking[T], P], R]:
    @wraps(method)
    def wrapper(self: _Blocking[T], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._run(partial(method, self._inner, *args, **kwargs))

    return wrapper


def _sync_wrapped(
    method: Callable[Concatenate[T, P], Awaitable[R]], wrap: Callable[[R, "BlockingPortal"], S]
) -> Callable[Concatenate[_Blocking[T], P], S]:
    @wraps(method)
    def wrapper(self: _Blocking[T], /, *args: P.args, **kwargs: P.kwargs) -> S:
        return wrap(_sync(method)(self, *args, **kwargs), self._portal)

    return wrapper


def _sync_iterator(
    method: Callable[Concatenate[T, P], AsyncIterator[R]], wrap: Callable[[R, "BlockingPortal"], S]
) -> Callable[Concatenate[_Blocking[T], P], Iterator[S]]:
    @wraps(method)
    def wrapper(self: _Blocking[T], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[S]:
        items = method(self._inner, *args, **kwargs)

        async def next_item() -> R | None:
            return await anext(items, None)

        while (item := self._run(next_item)) is not None:
            yield wrap(item, self._portal)

    return wrapper


class BlockingAction(_Blocking[Action]):
    """The synchronous version of `Action`."""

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

    refresh = _sync(Action.refresh)
    wait = _sync(Action.wait)
    arguments = _sync(Action.arguments)
    result = _sync(Action.result)
    approve = _sync(Action.approve)
    deny = _sync(Action.deny)
    settle = _sync(Action.settle)


class BlockingGuard(_Blocking[Guard]):
    """The synchronous version of `Guard`. It cannot cancel work, which stops at its next check."""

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

    require = _sync(Guard.require)
    close = _sync(Guard.close)


class BlockingHandoff(_Blocking[Handoff]):
    """The synchronous version of `Handoff`."""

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

    refresh = _sync(Handoff.refresh)
    wait = _sync(Handoff.wait)
    result = _sync(Handoff.result)
    notice = _sync(Handoff.notice)
    returned = _sync(Handoff.returned)
    context = _sync(Handoff.context)
    changes = _sync(Handoff.changes)
    brief = _sync(Handoff.brief)
    check = _sync(Handoff.check)
    export = _sync(Handoff.export)
    refusals = _sync(Handoff.refusals)
    revise = _sync(Handoff.revise)
    offer = _sync(Handoff.offer)
    verify = _sync(Handoff.verify)
    rework = _sync(Handoff.rework)
    cancel = _sync(Handoff.cancel)
    revoke = _sync(Handoff.revoke)
    escalate = _sync(Handoff.escalate)
    resolve = _sync(Handoff.resolve)
    heartbeat = _sync(Handoff.heartbeat)
    approve = _sync(Handoff.approve)
    deny = _sync(Handoff.deny)
    request_changes = _sync(Handoff.request_changes)
    claim = _sync(Handoff.claim)
    accept = _sync(Handoff.accept)
    start = _sync(Handoff.start)
    complete = _sync(Handoff.complete)
    reject = _sync(Handoff.reject)
    fail = _sync(Handoff.fail)

    def take(
        self,
        *,
        expect: AnyExpectations | None = None,
        observe: bool = False,
        confirm_within: float = 10,
    ) -> AbstractContextManager["BlockingTask"]:
        return self._guarded(
            self._inner._open_task(True, GuardOptions(observe, confirm_within), expect),
            BlockingTask,
        )

    def resume(
        self,
        *,
        expect: AnyExpectations | None = None,
        observe: bool = False,
        confirm_within: float = 10,
    ) -> AbstractContextManager["BlockingTask"]:
        return self._guarded(
            self._inner._open_task(False, GuardOptions(observe, confirm_within), expect),
            BlockingTask,
        )


class _BlockingTaskMethods(_Blocking[Task]):
    """The first base of `BlockingTask`, so that type checkers see a task and not just a guard."""

    delegate = _sync_wrapped(Task.delegate, BlockingHandoff)
    budget = _sync(Task.budget)
    complete = _sync(Task.complete)
    escalate = _sync(Task.escalate)
    fail = _sync(Task.fail)


class BlockingTask(_BlockingTaskMethods, BlockingGuard):
    """The synchronous version of `Task`."""

    def __init__(self, inner: Task, portal: "BlockingPortal") -> None:
        super().__init__(inner, portal)
        self.sender, self.goal, self.context = inner.sender, inner.goal, inner.context
        self.feedback = inner.feedback
        self.packet, self.earlier, self._task = inner.packet, inner.earlier, inner

    def brief(self) -> str:
        return self._task.brief()


class BlockingClient(_Blocking[Client]):
    """The synchronous version of `Client`. Use it in a `with` block."""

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
            self._inner._open_guard(under, GuardOptions(observe, confirm_within)), BlockingGuard
        )

    delegate = _sync_wrapped(Client.delegate, BlockingHandoff)
    get = _sync_wrapped(Client.get, BlockingHandoff)
    handoffs = _sync_iterator(Client.handoffs, BlockingHandoff)
    offers = _sync_iterator(Client.offers, BlockingHandoff)
    work = _sync(Client.work)
    tree = _sync(Client.tree)
    admit = _sync_wrapped(Client.admit, BlockingGuard)
    action = _sync_wrapped(Client.action, BlockingAction)
    actions = _sync_iterator(Client.actions, BlockingAction)
    reports = _sync_iterator(Client.reports, lambda report, _: report)
    enrol = _sync(Client.enrol)
    amend = _sync(Client.amend)
    identities = _sync(Client.identities)
    grant = _sync(Client.grant)
    grants = _sync(Client.grants)
    renew = _sync(Client.renew)
    top_up = _sync(Client.top_up)
    revoke = _sync(Client.revoke)
    revoke_key = _sync(Client.revoke_key)
    policy = _sync(Client.policy)
    set_policy = _sync(Client.set_policy)
    templates = _sync(Client.templates)
    set_template = _sync(Client.set_template)
    report_change = _sync(Client.report_change)
    rotate_key = _sync(Client.rotate_key)
    sign_in_link = _sync(Client.sign_in_link)
    invite = _sync(Client.invite)
    invitations = _sync(Client.invitations)
    uninvite = _sync(Client.uninvite)
    set_destination = _sync(Client.set_destination)
    remove_destination = _sync(Client.remove_destination)
    destinations = _sync(Client.destinations)
    export = _sync(Client.export)
    erase = _sync(Client.erase)
    checkpoint = _sync(Client.checkpoint)
    audit = _sync(Client.audit)
    attest = _sync(Client.attest)
    token = _sync(Client.token)
