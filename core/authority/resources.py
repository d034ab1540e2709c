"""Resources: URIs and paths, compared segment by segment."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from ..base.errors import InvalidInput
from ..base.text import quoted
from .patterns import Patterns, readable

_EVERYTHING = "**"
_DEFAULT_PORTS = {"ftp": 21, "http": 80, "https": 443, "ssh": 22, "ws": 80, "wss": 443}
_WEB = ("http", "https", "ws", "wss")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(.*)")
_DRIVE = re.compile(r"[A-Za-z]:(?!//)")
_DEVICE = re.compile(r"(?i:CON|CONIN\$|CONOUT\$|PRN|AUX|NUL|(?:COM|LPT)[0-9¹²³]) *(?:\..*)?")
_HOST_AND_PORT = re.compile(r"([\w*~-]+(?:\.[\w*~-]+)*|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?")
_STARRED_HOST = re.compile(r"//\*(?=[.:/])")
_QUERY = re.compile("[?#]")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_ENCODED = re.compile(r"%(?:2[ef5]|5c|[01][0-9a-f])", re.IGNORECASE)
# Some servers drop the spaces, or all after the ";".
_DOTS = re.compile(r"/ *\.\.? *(?:[;/]|\Z)")


class _Resource(NamedTuple):
    origin: str  # "https://host:8443/", "urn:", "c:/", "/", or "" for a relative path
    segments: tuple[str, ...]

    def __str__(self) -> str:
        return self.origin + "/".join(self.segments)

    @property
    def key(self) -> str:
        """The form that is matched. The line break keeps a star from reaching into the origin."""
        return "/".join((f"{self.origin}\n", *self.segments, ""))

    @property
    def deep(self) -> bool:
        return self.segments[-1:] == (_EVERYTHING,)

    @property
    def base(self) -> "_Resource":
        return self._replace(segments=self.segments[:-1]) if self.deep else self


def resource_pattern(text: str) -> str:
    text = text.strip()
    try:
        if text.startswith(("\u201c", "\u2018", "\u201e")):
            raise InvalidInput("is in curly quotes; use straight ones")
        pattern = _parse(text)
        if is_uri(text) and _QUERY.search(text):
            raise InvalidInput("has a query or a fragment, which is never compared; leave it out")
        if "*" in _STARRED_HOST.sub("", pattern.origin):
            raise InvalidInput("has a star in its host; a host is * or starts with *.")
        if any(segment.count("*") > 1 for segment in pattern.base.segments):
            raise InvalidInput("has two stars in a segment; ** stands only as the last segment")
        if str(pattern) != str(pattern).strip():
            raise InvalidInput("has a last segment that ends in a space")
    except InvalidInput as error:
        raise InvalidInput(f"{quoted(text)} {error}") from None
    return str(pattern)


def ambiguity(resource: str) -> str | None:
    """Return why two programs might read `resource` differently, or None."""
    try:
        _parse(resource)
    except InvalidInput as error:
        return str(error)
    return None


def is_uri(resource: str) -> bool:
    """Return whether this is a URI, in which `?` and `#` are special. `C:/work` is a path."""
    return bool(_SCHEME.match(resource)) and not _DRIVE.match(resource)


def hidden_target(resource: str) -> str | None:
    """Return why a tool might reach something other than what `resource` matches, or None."""
    if _DRIVE.match(resource):
        for segment in re.split(r"[/\\]", resource[2:]):
            if ":" in segment or _DEVICE.fullmatch(segment):
                return "names a device or an alternate data stream, and not a file"
            if segment and not segment.strip(". "):
                return "has a . or .. segment"
    elif (query := _QUERY.search(resource)) and is_uri(resource):
        # Many tools just strip such a scheme, and treat the rest as a path.
        rest = unquote(resource[query.start() :]).replace("\\", "/")
        if resource.partition(":")[0].lower() not in _WEB and _DOTS.search(rest):
            return f"has a . or .. segment after its {query[0]}"
    return None


class Resources(Patterns):
    def matches(self, value: str) -> bool:
        try:
            resource = _parse(value)
        except InvalidInput:
            return False
        return self._any(resource.key)

    def covers(self, pattern: str) -> bool:
        if pattern in self._known or _EVERYTHING in self._known:
            return True
        if pattern == _EVERYTHING:
            return False
        inner = _parse(pattern)
        return (self._deep if inner.deep else self._any)(inner.base.key)

    def instances(self, pattern: str) -> Iterator[str]:
        if pattern == _EVERYTHING:
            yield from (f"other{'x' * n}://other" for n in range(len(self.patterns) + 1))
            return
        inner = _parse(pattern)
        deepest = max((len(outer.segments) for outer in self._parsed), default=0)
        for extra in (1, 2, 0, *range(3, deepest + 2)) if inner.deep else (0,):
            general = str(inner._replace(segments=inner.base.segments + ("*",) * extra))
            yield readable(general)
            yield general

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.patterns)

    @cached_property
    def _parsed(self) -> list[_Resource]:
        return [_parse(pattern) for pattern in self.patterns]

    @cached_property
    def _any(self) -> Callable[[str], bool]:
        return _matcher(self._parsed)

    @cached_property
    def _deep(self) -> Callable[[str], bool]:
        return _matcher(pattern for pattern in self._parsed if pattern.deep)


def _matcher(patterns: Iterable[_Resource]) -> Callable[[str], bool]:
    """Build a matcher of `_Resource.key`. Only stars use a regex, which is slow to compile."""
    exact, folders, starred = set[str](), list[str](), list[str]()
    for pattern in patterns:
        if "*" in (key := pattern.base.key):
            starred.append(_expression(pattern))
        elif pattern.deep:
            folders.append("" if str(pattern) == _EVERYTHING else key)
        else:
            exact.add(key)
    below, stars = tuple(folders), starred and re.compile("|".join(starred), re.DOTALL).fullmatch
    return lambda key: key in exact or key.startswith(below) or bool(stars and stars(key))


def _expression(pattern: _Resource) -> str:
    origin, path = (re.escape(part) for part in pattern.base.key.split("\n"))
    origin = origin.replace(r"\*", r"(?:[^/:\n]+|\[[^/\n]+\])")
    return origin + "\n" + path.replace(r"\*", "[^/]*") + (".*" if pattern.deep else "")


@lru_cache(maxsize=4096)  # each rule parses the same text: saves up to half of a check or compare
def _parse(text: str) -> _Resource:
    if not text:
        raise InvalidInput("is empty")
    if _CONTROL.search(text):
        raise InvalidInput("holds a control character")
    origin, path = "", unicodedata.normalize("NFC", text)
    if ":" in path and _DRIVE.match(path):  # `in` is much quicker than a regex
        origin, path = path[:2].lower(), path[2:].replace("\\", "/")
    elif ":" in path and (uri := _SCHEME.fullmatch(path)):
        origin, path = _split_uri(uri[1].lower(), _QUERY.split(uri[2], maxsplit=1)[0])
    if "\\" in path:
        raise InvalidInput("holds a backslash; separate segments with /")
    if "%" in path and _ENCODED.search(path):
        raise InvalidInput("holds a percent-encoded dot, slash, backslash, percent or control sign")
    if path.startswith("/"):
        origin, path = origin + "/", path[1:]
    segments = tuple(path.removesuffix("/").split("/")) if path else ()
    if not all(segments):
        raise InvalidInput("has an empty segment")
    if _DOTS.search(f"/{path}"):
        raise InvalidInput("has a . or .. segment")
    return _Resource(origin, segments)


def _split_uri(scheme: str, rest: str) -> tuple[str, str]:
    if not rest.startswith("//"):
        if scheme in _DEFAULT_PORTS:  # browsers read "https:host" as "https://host"
            raise InvalidInput("has no // before its host")
        return f"{scheme}:", rest
    place, _, path = rest[2:].partition("/")
    if "@" in place:
        raise InvalidInput("has user information before its host")
    if not place and scheme not in _DEFAULT_PORTS:
        return f"{scheme}://", f"/{path}"
    address = _HOST_AND_PORT.fullmatch(place.lower())
    if address is None or not unicodedata.is_normalized("NFKC", place):
        raise InvalidInput("has no plain host and port")
    host, port = address[1], int(address[2]) if address[2] else None
    suffix = "" if port in (None, _DEFAULT_PORTS.get(scheme)) else f":{port}"
    return f"{scheme}://{host}{suffix}", f"/{path}"
