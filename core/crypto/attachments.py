"""Attachments: context and results that travel beside a signed payload, named by a salted digest.

They are outside the signed bytes, so they can be withheld or omitted without breaking a signature.
The salt stops anyone who has only the digest from confirming a guess at the content.
"""

import secrets
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, JsonValue
from pydantic_core import PydanticSerializationError

from ..base.encoding import LONE_SURROGATE, canonical, digest
from ..base.errors import InvalidInput
from ..base.model import Frozen


class Attachment(Frozen):
    model_config = ConfigDict(allow_inf_nan=False)

    salt: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{22,64}$")]
    content: JsonValue

    @classmethod
    def salted(cls, content: Any) -> Self:
        return cls.of({"salt": secrets.token_urlsafe(16), "content": content})

    @cached_property
    def digest(self) -> str:
        """The digest of the canonical form, built by hand to reuse the encoded content."""
        return digest(b'{"content":%b,"salt":"%b"}' % (self._content, self.salt.encode()))

    @cached_property
    def content_digest(self) -> str:
        return digest(self._content)

    @cached_property
    def size(self) -> int:
        try:
            return len(self.text().encode())
        except (PydanticSerializationError, UnicodeEncodeError):
            raise InvalidInput(LONE_SURROGATE) from None

    @cached_property
    def _content(self) -> bytes:
        return canonical(self.content)
