"""Wrap a framework's method on its class, as tracing libraries do.

A tool can start an agent that the team has never seen, and no framework passes its hooks on to such
an agent. The class is the only place that every call goes through.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from ...client import InvalidInput
from .runs import current_run
from .tools import is_tool_running


def intercept(base: type, method: str, hook: Callable[..., Any], always: bool = False) -> None:
    """Call `hook(original, self, ...)` in place of the method, in present and future subclasses.

    `original` is bound to `self`. A call through `super()` does not reach the hook a second time,
    and unless `always`, the hook is skipped outside a turn.
    """
    if not callable(getattr(base, method, None)):
        raise InvalidInput(
            f"This version of {base.__module__.partition('.')[0]} has no {base.__name__}.{method},"
            " so its calls cannot be checked. Install a version that the adapter supports."
        )
    classes, own = [base], vars(base).get("__init_subclass__")
    for cls in classes:  # the list grows during the loop
        _wrap(cls, method, hook, always)
        below: list[type] = cls.__subclasses__()
        classes += [each for each in below if each not in classes]

    def init_subclass(cls: type, /, **options: Any) -> None:
        parent: Any = super(base, cls)
        (own.__get__(None, cls) if own else parent.__init_subclass__)(**options)
        _wrap(cls, method, hook, always)

    base.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment]


def _wrap(cls: type, method: str, hook: Callable[..., Any], always: bool) -> None:
    own, visible = vars(cls).get(method), getattr(cls, method)

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        original = own.__get__(self) if own else getattr(super(cls, self), method)
        if type(self) is cls and (always or current_run() or is_tool_running()):
            return hook(original, self, *args, **kwargs)
        return original(*args, **kwargs)

    async def acall(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await call(self, *args, **kwargs)

    setattr(cls, method, wraps(visible)(acall if inspect.iscoroutinefunction(visible) else call))
