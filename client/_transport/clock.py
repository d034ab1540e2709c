"""A clock for the age of what the service said, which also counts a machine's sleep."""

import threading
import time

_JUMP = 0.1  # seconds; a smaller difference between the two clocks is only jitter


class _Clock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._offset, self._slept = time.time() - time.monotonic(), 0.0

    def elapsed(self) -> float:
        """Return seconds from an arbitrary start. It never goes back.

        `time.monotonic` stops while a laptop sleeps or a virtual machine is paused, so add each
        forward jump of the wall clock. A jump for another reason only makes things seem older.
        """
        with self._lock:
            awake = time.monotonic()
            if abs(jump := time.time() - awake - self._offset) > _JUMP:
                self._offset += jump
                self._slept += max(jump, 0)
            return awake + self._slept


elapsed = _Clock().elapsed
