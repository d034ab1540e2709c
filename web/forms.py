"""Reading what our scripts post, and pointing at the field that holds a mistake."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, TypeVar
from urllib.parse import parse_qsl

from fastapi import Depends, Request, Response
from fastapi.responses import JSONResponse

from ..api.responses import read_body
from ..core.base import limits
from ..core.base.encoding import canonical, parse_json
from ..core.base.errors import InvalidInput
from ..core.base.model import Frozen

M = TypeVar("M", bound=Frozen)

_MOST_FIELDS = 2_000
_ATTACHED = ("context", "output", "evidence")
_ROW = re.compile(r"[0-9]{1,6}(?=\.)")
_LIKE_JSON = re.compile(r'(//.*+\s++)*+(\{|\[\s*+(?:[]["{]|-?\d|true\b|false\b|null\b)|```json)')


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

    def rows(self, name: str) -> list[str]:
        """Such as `allow.0` and `allow.3`, for the fields `allow.0.data` and `allow.3.data`."""
        inner = (it.removeprefix(f"{name}.") for it in self if it.startswith(f"{name}."))
        numbers = {found[0] for it in inner if (found := _ROW.match(it))}
        return [f"{name}.{number}" for number in sorted(numbers, key=int)]

    def content(self, name: str) -> object:
        """JSON where it begins like JSON, and else the text as it was typed."""
        text = self.optional(name)
        if not (text and begins_like_json(text)):
            return text
        try:
            value = parse_json(text.removeprefix("```json").removesuffix("```"))
            canonical(value)  # a number that cannot be signed is then reported at its field
            return value
        except InvalidInput as error:
            raise Mistake(name, f"It begins like JSON, but cannot be read: {error}") from None


def begins_like_json(text: str) -> bool:
    return bool(_LIKE_JSON.match(text))


def as_in_a_field(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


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
    signed = sum(len(value) for name, value in pairs if name not in _ATTACHED)
    limits.within_bytes("the form, without its context", signed, limits.FORM_BYTES)
    return Form({name: as_in_a_field(value) for name, value in pairs})


TheForm = Annotated[Form, Depends(_form)]
