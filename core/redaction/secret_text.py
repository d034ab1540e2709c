"""Finding secrets in text: by their shape, or by a name beside them.

To keep the time linear, each pattern either consumes what it scans, or has bounded lookahead.
"""

import base64
import re
from collections.abc import Iterator
from urllib.parse import unquote

from .escapes import Decoded, Span, decodings
from .secret_assignments import NAMED, assignment_spans
from .secret_names import NAME_HINT, PAGING, is_login, is_placeholder, looks_like_a_key
from .secret_tables import table_spans

_PREFIXED = {
    "an AWS key": r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,}",
    "a GitLab token": r"gl(?:pat|dt|rt|ptt|cbt|oas)-[\w-]{20,}(?:\.\w+)*",
    "a Slack token": r"x(?:ox[abeprs]|app)-[0-9][\w-]{10,}",
    "a Google key": r"AIza[\w-]{35,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",
    "a signed web token": r"(?<![_-])eyJ[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{10,}",
    "an API key": (
        r"[sr]k_(?:live|test)_\w{16,}|sk-(?<!-sk-)(?=[\w-]{0,60}[A-Z]|[\w-]{0,12}[a-z0-9]{24})[\w-]{24,}"
        r"|(?:whsec|npm|hf|gsk|r8|ntn|sbp|lin_api|shp(?:at|ss|ca|pa)|do[opr]_v1|nfp|glsa|glc|pcsk"
        r"|lsv2_(?:pt|sk)|sntry[su]|figd|dckr_pat|sb_secret|rubygems)_(?=[\w+/-]{0,24}[A-Z0-9])"
        r"(?=[A-Za-z0-9+/-]{6})(?![a-z]+[0-9]*_[a-z]+_)[\w+/=-]{26,}"
        r"|(?:xai|pplx|tvly|nvapi|xkeysib|PMAK|NRAK|sq0atp|sq0csp|tskey|pul)-(?=[\w-]{0,30}[A-Z0-9])"
        r"[\w-]{22,}|pypi-AgE[\w-]{40,}|SG\.[\w-]{20,24}\.[\w-]{39,}|hv[sb]\.[\w-]{24,}"
        r"|dapi[0-9a-f]{32}|key-[0-9a-f]{32}\b|ATATT3[\w=-]{40,}|dp\.(?:pt|st|sa)\.[\w.]{40,}"
        r"|AGE-SECRET-KEY-1[A-Z0-9]{50,}|pat-(?:na|eu)1-[0-9a-f-]{36}|[0-9]{8,10}:AA[\w-]{33}"
    ),
}
_KINDS = list(_PREFIXED)
_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(?=[\w.:+/-]{16})(?:"
    + "|".join(f"({shape})" for shape in _PREFIXED.values())
    + ")",
    re.ASCII,
)
_FILLER = re.compile(r"[xX]{12}|(?i:your)[_-]")
_PEM = re.compile(r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----|PuTTY-User-Key-File-\d")
_PEM_END = re.compile(r"-----END [A-Z0-9 ]{0,40}-----|Private-MAC: \w+|(?=-----BEGIN|PuTTY-User)")
_PEM_BODY = re.compile(r"(?:\s*+(?:[A-Za-z-]{4,20}: [^\n]*+|[A-Za-z0-9+/=]{16,}+))*+")
_BASE64 = re.compile(r"(?<![\w+/])[A-Za-z0-9+/]{24,}+={0,2}", re.ASCII)

_ARGUMENT = r"""["']?((?<=")[^"\n]{1,200}|(?<=')[^'\n]{1,200}|[^\s"'`-][^\s"'`]{0,200})"""
_OPTIONS = r"(?: [^\s|;&]{1,200}+){0,12}? "
# Each is matched against lower-case text, and its group is the secret.
_POSITIONAL = [
    (
        "a password in an address",
        r"://[^\s/:@\"]{0,100}+:([^\s/\"<>]{3,200})@(?!sha256:)(?=[\w\[$<{/])",
    ),
    (
        "a password in an address",
        r"://[\w.-]{1,100}+:(?![0-9]{1,5}/|[${<*])([^\s/\"]{1,60}+/[^\s\"@,]{0,60}+)@\w",
    ),
    (NAMED, r"; ?(?:pwd|password)=\{(?![\w.]{0,40}\})([^\n]{1,200}?)\}(?:;|$)"),
    ("a password in an address", r"jdbc:oracle:\w{1,9}:\w{1,60}/([^\s@]{3,200})@"),
    ("a password in an address", r":([^\s:\"]{3,200})@tcp\("),
    ("a Slack token", r"hooks\.slack\.com/(?:services|workflows|triggers)/(t[\w/]{8,})"),
    ("a webhook's token", r"discord(?:app)?\.com/api/webhooks/\d{1,30}/([\w-]{30,})"),
    ("an API key", r"/bot(\d{8,10}:[\w-]{35})"),
    (NAMED, rf"curl{_OPTIONS}(?:-u ?|--user[ =])[\"']?[^\s:]{{0,100}}:([^\s\"'`]{{1,200}})"),
    (NAMED, rf"(?:mysql|mariadb)[a-z]{{0,5}}{_OPTIONS}-p(?![0-9]{{4}}\b){_ARGUMENT}"),
    (NAMED, rf"(?:sshpass|(?:docker|podman|az) login|mongosh){_OPTIONS}-p ?{_ARGUMENT}"),
    (NAMED, rf"redis-cli{_OPTIONS}-a {_ARGUMENT}"),
    (NAMED, r"identified (?:with \w{1,40} )?by ['\"]([^'\"\n]{1,200})"),
    (NAMED, r"(?m)^(?:machine \S{1,200} )?\s{0,8}login \S{1,200}\s{1,9}password (\S{1,200})$"),
]
_POSITIONAL_KEYS = [
    ("a bearer token", r"bearer[ +](?![a-z]+[0-9]*-[a-z]+\b(?!-))([\w.~+/=-]{12,})"),
    ("a token in an address", r"://([\w-]{20,200}+):?@"),
    ("a token in an address", r"[?&](?:key|sig|x-(?:amz|goog)-signature)=([\w%+/=-]{20,})"),
]
_POSITIONAL_PATTERNS = [(what, re.compile(shape), False) for what, shape in _POSITIONAL]
_POSITIONAL_PATTERNS += [(what, re.compile(shape), True) for what, shape in _POSITIONAL_KEYS]
_LOGIN = re.compile(
    r"""auth(?<!oauth)(?:["']? ?[:=] ?[(\[]|\()\s{0,40}(["'])(?P<user>[^"'\n]{0,100}+)\1,"""
    r"""\s{0,40}(["'])(?P<password>(?:(?!\3).){1,200}+)\3,?\s{0,40}[)\]]"""
)
_POSITIONAL_HINT = re.compile(
    r"://|jdbc:|@tcp|slack\.com|discord|/bot|curl |mysql|mariadb|sshpass|login |mongosh|redis-cli"
    r"|identified |=\{|bearer|[?&](?:key|sig|x-)"
)

_HINT = re.compile(NAME_HINT)


def secret_spans(text: str) -> list[Span]:
    return [
        decoded.in_original(span)
        for decoded in decodings(text)
        for span in (*_in_decoded(decoded), *_in_base64(decoded.text))
    ]


def _in_decoded(decoded: Decoded) -> Iterator[Span]:
    text = decoded.text
    for match in _SHAPE.finditer(text):
        if not _FILLER.search(match[0]):
            yield Span(*match.span(), _KINDS[(match.lastindex or 1) - 1])
    yield from _private_keys(text)
    positional = _POSITIONAL_PATTERNS if _POSITIONAL_HINT.search(decoded.lower) else []
    for what, pattern, must_look_random in positional:
        for match in pattern.finditer(decoded.lower):
            value = unquote(text[match.start(1) : match.end(1)])
            if not is_placeholder(value) and (not must_look_random or looks_like_a_key(value)):
                yield Span(*match.span(1), what)
    if _HINT.search(decoded.lower):
        for match in _LOGIN.finditer(decoded.lower):
            if is_login(match["user"], text[slice(*match.span("password"))]):
                yield Span(*match.span("password"), NAMED)
        yield from assignment_spans(decoded)
        yield from table_spans(decoded)


def _private_keys(text: str) -> Iterator[Span]:
    for begin in _PEM.finditer(text):
        end = _PEM_END.search(text, begin.end())
        body = _PEM_BODY.match(text, begin.end(), end.start() if end else len(text))
        if end and end[0] and _BASE64.search(text, begin.end(), end.start()):
            yield Span(begin.start(), end.end(), "a private key")
        elif body and body[0]:  # a truncated key
            yield Span(begin.start(), body.end(), "a private key")


def _in_base64(text: str) -> Iterator[Span]:
    for match in _BASE64.finditer(text):
        digits = match[0].rstrip("=")
        data = base64.b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")
        if data.isascii() and not PAGING.search(text, max(0, match.start() - 25), match.start()):
            for decoded in decodings(data.decode()):
                if found := next(_in_decoded(decoded), None):
                    yield Span(*match.span(), found.what)
