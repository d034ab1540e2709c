"""Find the credentials in an upstream's settings, and keep them out of the log."""

import asyncio
import base64
import inspect
import logging
import os
import re
import sys
import threading
import traceback
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, TextIO, TypeVar, cast
from urllib.parse import unquote

from mcp.types import Tool

from ...core.redaction.filter import redact_known, secret_in
from ...core.redaction.secret_names import name_sensitivity
from .file import Upstream

T = TypeVar("T")

_MIN_LENGTH = 6  # characters; anything shorter would match ordinary text
_RENEWALS = 100  # a replaced credential may still be valid, and an upstream may repeat it
# These names are too general to mark a secret in user data, but do so in a server's settings.
_KEY_NAME = re.compile(r"(?:^|_)(?:key|sig|signature|session|session_id)$")
_ORDINARY_NAME = re.compile(
    r"(?:^|_)(?:(?<!session_)id|name|user|username|email|host|port|dir|directory|folder|root|file"
    r"|path|region|zone|version|model|level|mode|type|method|provider|scopes?|header|url|uri"
    r"|endpoint|agent|accept|language|encoding|project|tenant|org|repo|repository|branch|commit"
    r"|sha|ttl|timeout|(?:sort|partition|primary|project|public|space)_key)$"
)
_URL = re.compile(r"[a-z][a-z0-9+.:-]{0,30}://(?:([^/\s]*)@)?[^/?\s]*([^?#\s]*)", re.IGNORECASE)
_SCHEME = re.compile(r"^(?:bearer|basic|token|apikey|api-key|key|bot|ssws) +", re.IGNORECASE)
# NAME=value, as in a query, a cookie, a connection string, a shell command or JSON.
_PAIR = re.compile(
    r"""(?:(?<![\w.-])([\w.-]+)["']?\s*[=:](?!//)|(?<!\S)(--[\w-]+) )\s*["']?"""
    r"""(?=((?:(?:bearer|basic|token) )?[^\s"'&;,]+))""",
    re.IGNORECASE,
)
_CLASS_CHANGE = re.compile(r"(?=[a-z][A-Z0-9]|[A-Z][0-9]|[0-9][A-Za-z])")
_PATH = re.compile(r"(?:~|\.{1,2}|[A-Za-z]:)?[/\\]")
# These loggers quote URLs, and what an upstream sent.
_LIBRARY_LOGS = (
    "client",
    "httpx2",
    "mcp.client.stdio",
    "mcp.client.streamable_http",
    "mcp.client.sse",
    "mcp.client.oauth",
)


class HookFailed(Exception):
    pass


class Secrets(set[str]):
    """An upstream's current credentials, and the latest of those that they replaced."""

    def __init__(self) -> None:
        super().__init__()
        self._recent: dict[str, list[set[str]]] = {}

    def renew(self, source: str, values: set[str]) -> None:
        earlier = self._recent.get(source, [])
        if [values] != earlier[-1:]:
            self._recent[source] = [*(it for it in earlier if it != values), values][-_RENEWALS:]
            self.update(values)
            kept = {each for recent in self._recent.values() for it in recent for each in it}
            self.difference_update(self - kept)


async def call_hook(
    hook: Callable[..., Any], guard: object, name: str, upstream: Upstream
) -> dict[str, str]:
    try:
        given = await asyncio.to_thread(hook, guard, name)
        return {**(await given if inspect.isawaitable(given) else given)}
    except Exception as error:
        # Omit the message, which may contain a credential that only the hook knows.
        last = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(last.filename).name}, line {last.lineno}"
        raise HookFailed(
            f"{upstream.credentials} raised {type(error).__name__} in {where}"
        ) from None


def redact_message(message: T, secrets: set[str]) -> T:
    """Return an MCP message, or a list of them, without the secrets."""
    it: Any = message
    if isinstance(it, list):
        it = [redact_message(each, secrets) for each in it]
    elif secrets:
        plain = it.model_dump(by_alias=True)  # in JSON mode, NaN would become null
        if (cleaned := redact_known(plain, secrets)) != plain:
            it = it.model_validate(cleaned)
    return cast(T, it)


def redact_tool(tool: Tool, secrets: set[str]) -> Tool:
    """Redact a tool. A plain word stays in its name and schemas, where it may be chance."""
    unusual = {each for each in secrets if not each.isalpha() or len(each) > 12}
    it = redact_message(tool, unusual)
    kept = {key: getattr(it, key) for key in ("name", "input_schema", "output_schema")}
    return redact_message(it, secrets).model_copy(update=kept)


def find_credentials(
    upstream: Upstream, variables: Mapping[str, str], supplied: Iterable[str]
) -> set[str]:
    """Return the secrets in an upstream's settings.

    `variables` are the values of its `${NAME}`. Those named in `supplied` came from its hook
    or from a file.
    """
    words = ("", *upstream.command[1:], upstream.url or "")
    arguments = [(flag if flag.startswith("-") else "", word) for flag, word in pairwise(words)]
    likely = [*upstream.headers.items(), *((name, variables[name]) for name in supplied)]
    others = [*upstream.env.items(), *variables.items(), *arguments]
    found = {each for name, value in likely for each in _secrets(name, value, likely=True)}
    found |= {each for name, value in others for each in _secrets(name, value, likely=False)}
    found |= {upstream.oauth.client_secret} if upstream.oauth else set()
    found |= {line for each in found for line in each.splitlines() if not line.startswith("-----")}
    return {each for each in found if len(each) >= _MIN_LENGTH}


def _secrets(name: str, value: str, likely: bool) -> Iterator[str]:
    if _is_secret(name, value := value.strip(), likely):
        yield from _variants(value)
    for pair in _PAIR.finditer(value):
        if _is_secret(pair[1] or pair[2], pair[3], likely=name.lower() == "cookie"):
            yield from _variants(pair[3])
    for url in _URL.finditer(value):
        user, _, password = (url[1] or "").partition(":")
        random = filter(_looks_random, (user, *url[2].split("/")))
        for each in (password, *random):
            yield from (each, unquote(each))


def _is_secret(name: str, value: str, likely: bool) -> bool:
    """Guess whether a value is secret. `likely` is true for headers and for supplied values."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower()
    is_a_switch = re.match(r"--\w|(?:en|dis)abled$", value)
    if is_a_switch or _URL.match(value) or os.path.lexists(value):
        return False
    if secret_in(value) and " " not in value and "=" not in value:
        return True
    if _ORDINARY_NAME.search(name):
        return False
    if name_sensitivity(name) or _KEY_NAME.search(name) or _SCHEME.match(value):
        return True
    if _PATH.match(value):
        return False
    is_a_word = len(value) < 16 and (value.isalpha() or value.isdecimal())
    return not is_a_word if likely else _looks_random(value) and not _PAIR.search(value)


def _variants(value: str) -> Iterator[str]:
    bare = _SCHEME.sub("", value)
    yield from (bare, unquote(bare))
    if value.lower().startswith("basic "):
        with suppress(ValueError):
            user, _, password = base64.b64decode(bare).decode().partition(":")
            yield password or user


def _looks_random(word: str) -> bool:
    mixed = any(map(str.isdigit, word)) and len(_CLASS_CHANGE.findall(word)) >= 4
    return mixed and len(word) >= 12 and " " not in word


@asynccontextmanager
async def redacted_stderr(secrets: set[str]) -> AsyncIterator[TextIO]:
    """Yield a stream for an upstream's stderr, which is copied to ours without the secrets."""
    reading, writing = os.pipe()

    def copy() -> None:
        with os.fdopen(reading, errors="replace") as lines:
            for line in lines:
                with suppress(OSError, ValueError):  # keep reading, or the upstream would block
                    sys.stderr.write(redact_known(line, secrets))

    copying = threading.Thread(target=copy, daemon=True)
    copying.start()
    try:
        with os.fdopen(writing, "w") as stream:
            yield stream
    finally:
        await asyncio.to_thread(copying.join, 1)  # its last lines may say why it could not start


@contextmanager
def redacted_library_logs(secrets: set[str]) -> Iterator[None]:
    def redact(record: logging.LogRecord) -> bool:
        if secrets:  # more may be added while the connection is open
            record.msg, record.args = redact_known(record.getMessage(), secrets), ()
            record.exc_info = None  # a parser's error may quote part of a secret
        return True

    loggers = [logging.getLogger(name) for name in _LIBRARY_LOGS]
    for logger in loggers:
        logger.addFilter(redact)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(redact)
