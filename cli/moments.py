"""Moments in the past, as people type them."""

import re
from datetime import UTC, datetime, timedelta

from ..core.base.errors import InvalidInput
from ..core.base.times import instant, when


def past(text: str | None, option: str, end_of_day: bool = False) -> datetime | None:
    """A time, a day in UTC, or a duration that is counted back from now."""
    if text is None:
        return None
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text.strip()):
            return instant(f"{text.strip()}T00:00Z") + timedelta(days=end_of_day)
        moment = when(text)
        return instant(datetime.now(UTC) - moment) if isinstance(moment, timedelta) else moment
    except InvalidInput as error:
        raise InvalidInput(f"{option}: {error}") from None
