"""Finding secrets in text: by their shape, or by a name beside them.

To keep the time linear, a pattern either consumes what it has looked at, or looks a bounded way.
"""

import base64
import re
from collections.abc import Iterator
from urllib.parse import unquote

from .escapes import Decoded, Span, readings
from .secret_names import (
    COLUMN_WORDS,
    MARKER,
    NAME_FIELDS,
    NAME_HINT,
    VALUE_FIELDS,
    Naming,
    is_placeholder,
    is_secret,
    looks_like_a_key,
    looks_like_a_password,
    looks_random,
    naming,
    words_of,
)
from .secret_tables import in_tables

NAMED = "a password or key"

_PREFIXED = {
    "an AWS key": r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,}",
    "a GitLab token": r"gl(?:pat|dt|rt|ptt|cbt|oas)-[\w-]{20,}(?:\.\w+)*",
    "a Slack token": r"x(?:ox[abeprs]|app)-[0-9][\w-]{10,}",
    "a Google key": r"AIza[\w-]{35,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",
    "a signed web token": r"(?<![_-])eyJ[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{10,}",
    "an API key": (
        r"[sr]k_(?:live|test)_\w{16,}|sk-(?<!-sk-)(?=[\w-]{0,60}[A-Z]|[\w-]{0,12}[0-9a-f]{24})[\w-]{24,}"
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
_PLACED = [
    ("a password in an address", r"://[^\s/:@\"]{0,100}+:([^\s/\"<>]{3,200})@(?=[\w\[$<{/])"),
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
    (NAMED, r"auth(?: ?= ?)?\(['\"][^'\"\n]{0,100}['\"], ?['\"]([^'\"\n]{1,200})['\"]\)"),
]
_PLACED_KEYS = [
    ("a bearer token", r"bearer[ +]([\w.~+/=-]{12,})"),
    ("a token in an address", r"://([\w-]{20,200}+):?@"),
    ("a token in an address", r"[?&](?:key|sig|x-(?:amz|goog)-signature)=([\w%+/=-]{20,})"),
]
_PLACES = [(what, re.compile(shape), False) for what, shape in _PLACED]
_PLACES += [(what, re.compile(shape), True) for what, shape in _PLACED_KEYS]
_PLACE_HINT = re.compile(
    r"://|jdbc:|@tcp|slack\.com|discord|/bot|curl |mysql|mariadb|sshpass|login |mongosh|redis-cli"
    r"|identified |auth|bearer|[?&](?:key|sig|x-)"
)

_HINT = re.compile(rf"(?:{NAME_HINT})[\w-]*+")
_NAME_BEFORE = re.compile(r"[\w.-]*+")  # matched backwards
_WORD_BEFORE = re.compile(r" ([A-Za-z]{2,12})\b")
_CLOSERS = r"""(?:["'`*\]]{1,4}|</(?:b|strong|code|em)>)?"""
_LINK = re.compile(
    rf"{_CLOSERS}(?:"
    r"(?P<equals>(?:: ?[\w\[\]|& ]{1,30}? (?==))?[ \t]{0,40}(?:=>|:=|\?=|=(?!=))[ \t]{0,40})"
    r"|(?P<colon>[ \t]{0,40}(?::(?!:|//)|->|→)(?:(?:\*\*|__|</(?:b|strong)>)(?= ))?[ \t]{0,40})"
    r"|(?P<tag>(?: [\w:-]{1,30}=\"[^\"<>]{0,200}\"){0,4}>\s{0,40}(?:<!\[CDATA\[)?)"
    r"|(?P<cell>[ ]{0,40}[|│\t][ \t]{0,40}|</t[dh]>\s{0,40}<td>)"
    r"|(?P<comma>,\s{0,40}|\((?=[\"']))"
    r"|(?P<prose>(?: (?:for|of|on|to) [\w.@-]{1,60}(?: [\w.@-]{1,60}){0,2}?)?"
    r"(?:(?: is| was| has been)(?: now| set to| changed to| reset to)?:?| to|:) )"
    r"|(?P<space> {1,40}))"
)
_NAME_FIELD = re.compile(
    rf"\b(?:{'|'.join(NAME_FIELDS | {'type'})})[\"']?(?: {{0,9}}[:=] {{0,9}}b?[\"']?|>)$"
)
_VALUE_FIELD = re.compile(
    rf"\b(?:{'|'.join(VALUE_FIELDS)})[\"']? {{0,9}}[:=] {{0,9}}|<(?:value|string)>"
)
_STATEMENT = re.compile(r"(?:    |, |self\.|this\.|(?:const|let|var) )[\w.]*$")
_ERRORS = re.compile(r"errors?[\"']?: ?\{[^{}]*+$")
_ADDRESS = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+")
_NEXT_ENTRY = re.compile(r"[{}]|/>|\n *- |\n\n|\b(?:name|key)[\"']? ?[:=>]")
_OPENING = re.compile(r"(?:Secret(?:Str)?\()?[bruf@]?(\"\"\"|'''|[\"'`]|\*\*(?=\w)|<code>)")
_SCHEME = re.compile(r"(?:bearer|basic|token|bot|apikey|api-key|negotiate|ssws)[ +]")
_BLOCK = re.compile(r"(?:[|>][+-]?)?\r?\n( {1,40})(?=[^\s#-])")
_BARE = re.compile(r"[^\s\"`]++")
_BARE_END = re.compile(r"[&;,](?=[\w .-]{1,40}=|[\w-]{1,40}:)|</|<br|'(?![\w!@#$%^&*])")
_REST = re.compile(r"[^\r\n\"]{0,200}")
_CODE = re.compile(
    r"[*&!(\[{-]{0,3}[A-Za-z_$][\w$]*+(?:(?:\??\.|->|::)[A-Za-z_]\w*+)*+(?P<call>[(\[<].*)?"
)
_FUNCTION_WORDS = re.compile(r"\b(?:the|an?|to|of|for|and|or|in|is|as|with|from|that|this)\b")
_VARIABLES = frozenset(("value", "val", "data", "result", "self", "await", "lambda", "name", "arg"))


def secret_spans(text: str) -> list[Span]:
    return [
        reading.in_original(span)
        for reading in readings(text)
        for span in (*_in_reading(reading), *_in_base64(reading.text))
    ]


def _in_reading(reading: Decoded) -> Iterator[Span]:
    text = reading.text
    for match in _SHAPE.finditer(text):
        if not _FILLER.search(match[0]):
            yield Span(*match.span(), _KINDS[(match.lastindex or 1) - 1])
    yield from _private_keys(text)
    for what, pattern, must_look_random in _PLACES if _PLACE_HINT.search(reading.lower) else ():
        for match in pattern.finditer(reading.lower):
            value = unquote(text[match.start(1) : match.end(1)])
            if not is_placeholder(value) and (not must_look_random or looks_like_a_key(value)):
                yield Span(*match.span(1), what)
    if _HINT.search(reading.lower):
        yield from _named(reading)
        yield from in_tables(text)


def _private_keys(text: str) -> Iterator[Span]:
    for begin in _PEM.finditer(text):
        end, body = _PEM_END.search(text, begin.end()), _PEM_BODY.match(text, begin.end())
        if end and end[0] and _BASE64.search(text, begin.end(), end.start()):
            yield Span(begin.start(), end.end(), "a private key")
        elif body and body[0]:  # it was cut short
            yield Span(begin.start(), body.end(), "a private key")
            if not end:
                return


def _in_base64(text: str) -> Iterator[Span]:
    for match in _BASE64.finditer(text):
        digits = match[0].rstrip("=")
        data = base64.b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")
        if data.isascii():
            for reading in readings(data.decode()):
                if found := next(_in_reading(reading), None):
                    yield Span(*match.span(), found.what)


def _named(reading: Decoded) -> Iterator[Span]:
    text, done = reading.text, 0
    for hint in _HINT.finditer(reading.lower):
        if hint.start() < done:
            continue
        backwards = text[max(0, hint.start() - 60) : hint.start()][::-1]
        stem = _at(_NAME_BEFORE, backwards, 0)
        start, end = hint.start() - len(stem), hint.end()
        name = text[start:end].rstrip("_")
        if word := _WORD_BEFORE.match(backwards, len(stem)):
            name = _with_word_before(word[1][::-1], name)
        if naming(name) and (span := _value_after(reading, name, start, end)):
            done = span.end
            yield span


def _with_word_before(word: str, name: str) -> str:
    """Names have spaces too: `API key`, `next page token`, `Reset password`."""
    joined = f"{word.lower()} {name}"
    return joined if name.isalpha() and len(name) < 12 and not name.isupper() else name


def _value_after(reading: Decoded, name: str, start: int, end: int) -> Span | None:
    text = reading.text
    before = reading.lower[max(0, start - 30) : start]
    if _NAME_FIELD.search(before) and (span := _in_value_field(reading, name, start, end)):
        return span
    link = _LINK.match(text, end)
    if not link:
        return None
    how, at, flag = link.lastgroup, link.end(), text.startswith("-", start)
    if how == "tag":
        value = _at(re.compile(r"[^<]{0,2000}"), text, at).removesuffix("]]>").rstrip()
        opens = before.endswith(("<", ":", '="')) and not before.endswith("</")
        closed = text[at + len(value) : at + len(value) + 50].lstrip("]> \r\n\t").startswith("</")
        return _span(at, value) if opens and closed and is_secret(name, value) else None
    if how == "colon" and (block := _BLOCK.match(text, at)):
        return _in_block(text, name, block)
    if how == "colon" and link[0] == ":" and before.endswith((":", "/")):
        return None  # a part of an ARN or a path, or a line of grep's output
    if how == "space" and name.lower().rpartition(" ")[2] in ("pass", "auth", "pin", "pat"):
        return None  # a verb
    quoted = bool(_OPENING.match(text, at))
    variable = name.isupper() and "_" in name
    sure = {
        "equals": quoted or not (link[0].endswith(" ") and _STATEMENT.search(before + name)),
        "colon": quoted or variable or (link[0] != ":" and link[0][0] not in "\"'"),
        "cell": before.strip(" *`").endswith(("|", "│", "<td>", "<th>")) and quoted,
        "comma": quoted and (flag or variable or name.startswith("set")),
        "prose": quoted and link[0] != " to ",
        "space": flag or (quoted and name.isupper()) or before.endswith("env "),
    }[how or ""]
    if how == "colon" and _at(_BARE, text, at).rstrip(",}").isdigit():
        sure = True
    earlier = reading.lower[max(0, start - 100) : start]
    if before.endswith(("${", "? '", '? "')) or ("error" in earlier and _ERRORS.search(earlier)):
        sure = False
    span = _value_at(reading, name, at, link[0] if sure else None)
    if span and not sure and how in ("prose", "space"):
        # In a sentence, what follows the word is more often the name of a secret than its value.
        value, password = text[span.start : span.end], "pass" in name.lower()
        sent = link[0].endswith(" to ") and not re.search("set|chang", before + link[0])
        if not looks_random(value) and (not password or sent or _ADDRESS.fullmatch(value)):
            return None
    return span


def _in_value_field(reading: Decoded, name: str, start: int, end: int) -> Span | None:
    """As in `name: DB_PASSWORD` and `value: ...`, in either order."""
    following = _NEXT_ENTRY.split(reading.lower[end : end + 200].replace("</", "<_"), 1)[0]
    if field := _VALUE_FIELD.search(following):
        return _value_at(reading, name, end + field.end(), ": ")
    earlier = reading.lower[max(0, start - 300) : start]
    entry = re.split(r"[{}<]|(?:^|\n) *- ", earlier)[-1]
    if not re.search(r"\b(?:name|key)\b.*\b(?:name|key)\b", entry, re.DOTALL) and (
        field := _VALUE_FIELD.search(entry)
    ):
        return _value_at(reading, name, start - len(entry) + field.end(), ": ")
    return None


def _in_block(text: str, name: str, block: re.Match[str]) -> Span | None:
    """YAML that has the value on the following lines."""
    value = _at(_REST, text, block.end()).rstrip()
    if block[0][0] in "|>":
        lines = re.compile(rf"[^\r\n]*+(?:\r?\n{block[1]}[^\r\n]*+){{0,100}}")
        value = _at(lines, text, block.end())
        return _span(block.end(), value) if is_secret(name, value) else None
    if field := _VALUE_FIELD.match(value):
        inner = value[field.end() :].strip("'")
        at = block.end() + value.rindex(inner)
        return _span(at, inner) if is_secret(name, inner) else None
    alone = looks_random(value) and "(" not in value and is_secret(name, value)
    return _span(block.end(), value) if alone else None


def _value_at(reading: Decoded, name: str, at: int, link: str | None) -> Span | None:
    """`link` is what joins the value to its name, if that is clearly an assignment."""
    text, level = reading.text, Naming.CERTAIN if link else Naming.POSSIBLE
    if link and (bracket := _at(re.compile(r"\[\s{0,40}(?=[\"'])"), text, at)):
        at += len(bracket)
    opening = _OPENING.match(text, at)
    if opening and (value := _quoted(reading, opening)) is not None:
        another_name = (not link or "," in link) and is_a_name(value)
        found = len(value) > 2 and not another_name and is_secret(name, value, level)
        return _span(opening.end(), value) if found else None
    at = opening.end() if opening else at
    if link and name.lower().endswith(("cookie", "phrase", "mnemonic")) and ":" in link:
        value = _at(re.compile(r"[^\r\n\"']{0,4000}"), text, at).rstrip()
        prose = not name.lower().endswith("cookie") and not _is_phrase(value)
        if not prose and is_secret(name, value):
            return _span(at, value)
    scheme = _at(_SCHEME, reading.lower, at)
    at += len(scheme)
    if text.startswith((MARKER, "{{", "${", "$(", "<%", "{%", "!Ref", "!Sub", "!vault"), at):
        return None
    word = _BARE.match(text, at, at + 200)
    whole = word[0] if word else ""
    value = _BARE_END.split(whole, 1)[0]
    cut_short = len(value) == 200
    rest = _at(_REST, text, at + len(value))
    if value.startswith(("<", "[", "(", "{")) and not looks_random(value):
        return None
    if is_placeholder(value):
        return None
    value = value.rstrip(",;.)]}")
    if not value or value.startswith("--"):
        return None
    if link and _is_phrase(line := (whole + _at(_REST, text, at + len(whole))).rstrip()):
        found = link.strip() in (":", "=") and is_secret(name, line, level)
        return _span(at, line) if found else None
    if _is_code_or_prose(name, value, link, whole[len(value) :] + rest[:20]):
        return None
    if not is_secret(name, scheme + unquote(value), level):
        return None
    if cut_short:
        value = _BARE_END.split(_at(_BARE, text, at), 1)[0]
    return _span(at, value)


def _quoted(reading: Decoded, opening: re.Match[str]) -> str | None:
    text, start = reading.text, opening.end()
    quote = opening[1].replace("<", "</")
    width, limit = reading.width(start - 1), start + 10_000
    first = end = text.find(quote, start, limit)
    for _ in range(8):
        if end < 0 or reading.width(end) <= width:
            break
        end = text.find(quote, end + 1, limit)
    end = first if end < 0 else end
    value = text[start:end]
    if end < 0 or ("\n" in value and len(quote) < 3 and not looks_random(value.split("\n")[0])):
        return None
    # In `print("password: ", x, "!")`, the quote closes a string.
    closes = value.startswith((" ", ",", ")", "+", ";")) and not looks_random(value)
    return "" if closes else value


def _is_phrase(line: str) -> bool:
    words = re.fullmatch(r"[a-z]{3,12}(?: [a-z]{3,12}){2,23}", line)
    return bool(words) and not _FUNCTION_WORDS.search(line)


def is_a_name(value: str) -> bool:
    words = words_of(value)
    plain = not any(map(str.isdigit, words)) and not looks_random(value)
    return plain and (bool(naming(value)) or not COLUMN_WORDS.isdisjoint(words) or value.isupper())


def _is_code_or_prose(name: str, value: str, link: str | None, following: str) -> bool:
    """Whether an unquoted value is an expression, or the next word of a sentence."""
    code = _CODE.fullmatch(value)
    if code and code["call"]:
        return not looks_random(value[: code.start("call")]) and not (
            looks_random(value) and link == "=" and name.isupper()
        )
    if looks_random(value):
        return False
    if not link:
        return bool(code) and ("." in value or "_" in value)
    if value.isdigit():
        return len(value) < 4
    in_environment = link == "=" and name.isupper() and not following.startswith((",", ")"))
    if in_environment:
        return False
    if code and ("." in value or "::" in value or "->" in value):
        return True
    if looks_like_a_password(value) and not (code and ("_" in value or naming(value))):
        return False
    if len(value) < 4 or value in _VARIABLES or value in COLUMN_WORDS:
        return True
    if code and ("_" in value or value[0] in "*&!" or len(words_of(value)) > 1):
        if "_" in value or naming(value) or following.startswith((",", ")", ";")):
            return True
    if link == "=" or link.isspace():
        return following.startswith(")") or (link != "=" and value.isupper())
    return re.match(r"[.:]? +(?![\w.-]+[:=]|#)\S|\)", following) is not None


def _at(pattern: re.Pattern[str], text: str, offset: int) -> str:
    match = pattern.match(text, offset)
    return match[0] if match else ""


def _span(start: int, value: str) -> Span:
    return Span(start, start + len(value), NAMED)
