"""`{name}` placeholders, as used in templates and bindings."""

import re
from collections.abc import Mapping
from typing import Any

from .errors import InvalidInput
from .text import quoted

PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*(?:\.\w+)*)(\??)\}")


def placeholders(text: str) -> list[re.Match[str]]:
    if {"{", "}"} & set(PLACEHOLDER.sub("", text)):
        raise InvalidInput(f"{quoted(text)} has a stray brace; write a placeholder like {{name}}")
    if "${" in text:
        raise InvalidInput(
            f"{quoted(text)} has a $ before a placeholder; write {{name}} without it"
        )
    return list(PLACEHOLDER.finditer(text))


def not_a_bare_placeholder(value: Any) -> Any:
    """Reject an unquoted {name}, which YAML reads as a mapping."""
    if isinstance(value, Mapping) and list(value.values()) == [None]:
        raise InvalidInput(f'put the placeholder in quotes: "{{{next(iter(value))}}}"')
    return value
