"""Tracking calls whose outcome is unknown, so that a plain retry does not apply twice."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from ...core.authority.refusals import Refused
from ...core.base.errors import InvalidInput
from ..errors import Unsent
from .signer import COMMAND_LIFE, given_or_new_key, now

_MAX_CALLS = 1000


class UnconfirmedCalls:
    def __init__(self) -> None:
        self._calls: list[tuple[object, str, datetime]] = []

    @contextmanager
    def key_for(self, call: object, given: str | None) -> Iterator[tuple[str, bool]]:
        """Yield the idempotency key to sign with, and whether it may have been used before.

        With none `given`, reuse that of an equal call that failed or was cancelled within the hour.
        """
        if given is not None:
            # The caller is retrying with this key itself, as the error advised.
            self._calls = [each for each in self._calls if each[1] != given]
            yield given_or_new_key(given), True
            return
        self._calls = [each for each in self._calls if each[2] > now()]
        earlier = next((each for each in self._calls if each[0] == call), None)
        if earlier:
            self._calls.remove(earlier)
        key = earlier[1] if earlier else given_or_new_key(None)
        try:
            yield key, earlier is not None
        except BaseException as error:
            if not isinstance(error, Refused | InvalidInput | Unsent):
                self._calls.append((call, key, now() + COMMAND_LIFE))
                del self._calls[:-_MAX_CALLS]
            raise
