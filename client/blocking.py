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

from ..core.lifecycle import State
from ..core.packet import Packet
from ..core.replies import Status
from .client import Client
from .files import AnyPath
from .handoff import Handoff
from .task import Task

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class _Twin(Generic[T]):
    def __init__(self, inner: T, portal: "BlockingPortal") -> None:
        self._inner = inner
        self._portal = portal

    def _run(self, call: Callable[[], Awaitable[R]]) -> R:
        future = self._portal.start_task_soon(call)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, so that the call does not run on unseen


def _call(
    method: Callable[Concatenate[T, P], Awaitable[R]],
) -> Callable[Concatenate[_Twin[T], P], R]:
    @wraps(method)
    def twin(self: _Twin[T], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._run(partial(method, self._inner, *args, **kwargs))

    return twin


def _handoff(
    method: Callable[Concatenate[Client, P], Awaitable[Handoff]],
) -> Callable[Concatenate[_Twin[Client], P], "BlockingHandoff"]:
    @wraps(method)
    def twin(self: _Twin[Client], /, *args: P.args, **kwargs: P.kwargs) -> BlockingHandoff:
        return BlockingHandoff(_call(method)(self, *args, **kwargs), self._portal)

    return twin


def _handoffs(
    method: Callable[Concatenate[Client, P], AsyncIterator[Handoff]],
) -> Callable[Concatenate[_Twin[Client], P], Iterator["BlockingHandoff"]]:
    @wraps(method)
    def twin(self: _Twin[Client], /, *args: P.args, **kw: P.kwargs) -> Iterator[BlockingHandoff]:
        handoffs = method(self._inner, *args, **kw)

        async def following() -> Handoff | None:
            return await anext(handoffs, None)

        while handoff := self._run(following):
            yield BlockingHandoff(handoff, self._portal)

    return twin


def _task(
    method: Callable[[Handoff], AbstractAsyncContextManager[Task]],
) -> Callable[[_Twin[Handoff]], AbstractContextManager["BlockingTask"]]:
    @wraps(method)
    @contextmanager
    def twin(self: _Twin[Handoff], /) -> Iterator[BlockingTask]:
        manager = method(self._inner)
        task = self._run(manager.__aenter__)
        try:
            yield BlockingTask(task, self._portal)
        except Exception as error:
            self._run(partial(manager.__aexit__, type(error), error, error.__traceback__))
            raise
        self._run(partial(manager.__aexit__, None, None, None))

    return twin


class BlockingTask(_Twin[Task]):
    """See `Task`."""

    def __init__(self, inner: Task, portal: "BlockingPortal") -> None:
        super().__init__(inner, portal)
        self.id, self.sender, self.goal = inner.id, inner.sender, inner.goal
        self.authority, self.context = inner.authority, inner.context

    require = _call(Task.require)
    complete = _call(Task.complete)
    fail = _call(Task.fail)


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
    returned = _call(Handoff.returned)
    context = _call(Handoff.context)
    check = _call(Handoff.check)
    export = _call(Handoff.export)
    refusals = _call(Handoff.refusals)
    revise = _call(Handoff.revise)
    offer = _call(Handoff.offer)
    verify = _call(Handoff.verify)
    cancel = _call(Handoff.cancel)
    approve = _call(Handoff.approve)
    deny = _call(Handoff.deny)
    request_changes = _call(Handoff.request_changes)
    take = _task(Handoff.take)
    resume = _task(Handoff.resume)
    claim = _call(Handoff.claim)
    accept = _call(Handoff.accept)
    start = _call(Handoff.start)
    complete = _call(Handoff.complete)
    reject = _call(Handoff.reject)
    fail = _call(Handoff.fail)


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
    ) -> None:
        from anyio.from_thread import start_blocking_portal

        client = Client(
            name, url=url, key_file=key_file, trust_file=trust_file, home=home, timeout=timeout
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

    delegate = _handoff(Client.delegate)
    get = _handoff(Client.get)
    handoffs = _handoffs(Client.handoffs)
    offers = _handoffs(Client.offers)
    enrol = _call(Client.enrol)
    identities = _call(Client.identities)
    grant = _call(Client.grant)
    grants = _call(Client.grants)
    token = _call(Client.token)
