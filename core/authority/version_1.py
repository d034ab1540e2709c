"""How version 1 of the rules read authorities and actions. Used only to replay its events."""

import re
from functools import cached_property

from .model import Action, Authority
from .names import Names

_URI_BEFORE_ITS_QUERY = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:[^?#]*")


class _ExactDenies(Authority):
    @cached_property
    def denied(self) -> Names:
        return Names(self.deny)


def with_exact_denies(authority: Authority) -> Authority:
    return _ExactDenies.model_construct(**authority.fields())


def without_queries(action: Action) -> Action:
    """Drop everything after `?` or `#`, even after a drive letter, which was read as a scheme."""
    found = ((each, _URI_BEFORE_ITS_QUERY.match(each)) for each in action.resources)
    return action.replace(resources=tuple(uri[0] if uri else whole for whole, uri in found))
