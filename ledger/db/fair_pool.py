"""A thread pool that serves its queues in turn, so that one caller's backlog delays no other."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar, TypeVarTuple

R = TypeVar("R")
Ts = TypeVarTuple("Ts")

queue_name = ContextVar("queue_name", default="")
"""The queue for the current task's jobs. The API sets it for each request."""


class FairPool:
    def __init__(self, threads: int, name: str) -> None:
        self._threads, self._lock = ThreadPoolExecutor(threads, name), threading.Lock()
        self._queues: dict[str, deque[tuple[Future[Any], Callable[[], Any]]]] = {}

    def submit(self, work: Callable[[*Ts], R], *args: *Ts) -> Future[R]:
        result = Future[R]()
        with self._lock:
            self._threads.submit(self._run_next)
            self._queues.setdefault(queue_name.get(), deque()).append((result, lambda: work(*args)))
        return result

    def shutdown(self) -> None:
        self._threads.shutdown()

    def _run_next(self) -> None:
        with self._lock:
            queue = self._queues.pop(name := next(iter(self._queues)))
            result, work = queue.popleft()
            if queue:
                self._queues[name] = queue  # now last in line
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)
