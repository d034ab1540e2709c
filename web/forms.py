"""Reading what our scripts post, and pointing at the field that holds a mistake."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, TypeVar
from urllib.parse import parse_qsl

from fastapi import Depends, Request, Response
from fastapi.responses import JSONResponse

from ..api.responses import read_body
from ..core import limits
from ..core.documents import read_data
from ..core.encoding import parse_json
from ..core.errors import InvalidInput
from ..core.model import Frozen

M = TypeVar("M", bound=Frozen)

_MOST_FIELDS = 500


class Mistake(Exception):
    def __init__(self, field: str, message: str) -> None:
        self.field, self.message = field, message


class Form(dict[str, str]):
    """A field that is absent is empty."""

    def __missing__(self, name: str) -> str:
        return ""

    def optional(self, name: str) -> str | None:
        return self[name].strip() or None

    def required(self, name: str, ask: str) -> str:
        if value := self.optional(name):
            return value
        raise Mistake(name, ask)

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self[name].split("\n") if line.strip()]

    def words(self, name: str) -> list[str]:
        return [word for word in re.split(r"[,;\s]+", self[name]) if word]

    def content(self, name: str) -> object:
        """JSON where it begins like JSON, and else the text as it was typed."""
        text = self.optional(name)
        if text and re.match(r'\{|\[\s*[]["{\d]|```json', text):
            with blaming(name):
                return read_data(text, "It begins like JSON, but")
        return text


@contextmanager
def blaming(field: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise Mistake(field, str(error).removeprefix(f"{field}: ")) from None


async def point_out(request: Request, mistake: Exception) -> Response:
    assert isinstance(mistake, Mistake)
    return JSONResponse({"field": mistake.field, "detail": mistake.message}, 422)


async def posted(request: Request, model: type[M]) -> M:
    return model.of(parse_json(await read_body(request, 4 * limits.TOKEN_REQUEST_BYTES)))


async def _form(request: Request) -> Form:
    body = await read_body(request)
    try:
        pairs = parse_qsl(
            body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS
        )
    except ValueError:
        raise InvalidInput(f"a form is UTF-8, with at most {_MOST_FIELDS} fields") from None
    return Form({name: value.replace("\r\n", "\n") for name, value in pairs})


TheForm = Annotated[Form, Depends(_form)]
