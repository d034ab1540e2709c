"""Stalls of this process: a real hold of the GIL, and a machine's sleep as its clocks show it."""

import ctypes
import time
from types import SimpleNamespace

from handoff_workbench.client._transport import clock


def hold_the_gil(seconds):
    ctypes.PyDLL(None).usleep(int(seconds * 1e6))


def sleeper(monkeypatch):
    """Return a function that moves `clock`'s wall clock on, and not its monotonic one."""
    slept = []
    clocks = SimpleNamespace(monotonic=time.monotonic, time=lambda: time.time() + sum(slept))
    monkeypatch.setattr(clock, "time", clocks)
    return lambda seconds=3600: slept.append(seconds)
