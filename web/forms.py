"""Read posted forms and JSON, and report an error at the field that caused it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, TypeVar
from urllib.parse import parse_qsl, urlencode

from fastapi import Depends, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ..api.responses import read_body
from ..core.authoring.content import text_or_json
from ..core.base import limits
from ..core.base.encoding import parse_json
from ..core.base.errors import InvalidInput
from ..core.base.model import Frozen

M = TypeVar("M", bound=Frozen)

QueryText = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]
"""The text of a filter in a page's address. PostgreSQL takes no NUL."""

_MAX_FIELDS = 2_000
_ATTACHMENT_FIELD = re.compile(r"context|output|result|evidence(?:\.[0-9]+)?")
_ROW = re.compile(r"[0-9]{1,6}(?=\.)")


class FieldError(Exception):
    def __init__(self, field: str, message: str) -> None:
        self.field, self.message = field, message


class Filters(BaseModel):
    """The filters in a page's address."""

    def link(self, **changes: object) -> str:
        """Return the query string with these changes. Unless one is `page`, it is the first."""
        given = self.model_dump(exclude_defaults=True) | {"page": None} | changes
        return "?" + urlencode({name: value for name, value in given.items() if value})


class Form(dict[str, str]):
    """A posted form. A missing field reads as an empty string."""

    def __missing__(self, name: str) -> str:
        return ""

    def optional(self, name: str) -> str | None:
        return self[name].strip() or None

    def required(self, name: str, message: str) -> str:
        if value := self.optional(name):
            return value
        raise FieldError(name, message)

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self[name].split("\n") if line.strip()]

    def rows(self, name: str) -> list[str]:
        """Return row prefixes, such as `allow.0` and `allow.3` for `allow.0.x` and `allow.3.x`."""
        inner = (it.removeprefix(f"{name}.") for it in self if it.startswith(f"{name}."))
        numbers = {found[0] for it in inner if (found := _ROW.match(it))}
        return [f"{name}.{number}" for number in sorted(numbers, key=int)]

    def text(self, name: str) -> str | None:
        """Return a field without the blank lines around it. Its first line keeps its indent."""
        return re.sub(r"\A\s*\n", "", self[name].rstrip()) or None

    def content(self, name: str) -> object:
        """Parse a field as JSON if it is an object or a list. Otherwise return its text."""
        with errors_at(name):
            return (text := self.text(name)) and text_or_json(text)


def as_submitted(text: str) -> str:
    """Return what comes back from a textarea that held the text, and was left alone."""
    return unix_newlines(text).replace("\0", "\ufffd")


def unix_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def errors_at(field: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise FieldError(field, str(error).removeprefix(f"{field}: ")) from None


async def field_error_response(request: Request, error: Exception) -> Response:
    assert isinstance(error, FieldError)
    return JSONResponse({"field": error.field, "detail": error.message}, 422)


async def read_json(request: Request, model: type[M]) -> M:
    return model.of(parse_json(await read_body(request, 4 * limits.TOKEN_REQUEST_BYTES)))


async def _form(request: Request) -> Form:
    body = await read_body(request)
    try:
        pairs = parse_qsl(
            body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MAX_FIELDS
        )
    except ValueError:
        raise InvalidInput(f"a form is UTF-8, with at most {_MAX_FIELDS} fields") from None
    signed = sum(len(value) for name, value in pairs if not _ATTACHMENT_FIELD.fullmatch(name))
    limits.within_bytes("the form, without its context", signed, limits.FORM_BYTES)
    return Form({name: unix_newlines(value) for name, value in pairs})


FormDep = Annotated[Form, Depends(_form)]
