"""Finding secrets in text by a name beside them, as in `password: ...`.

Only a bounded stretch around each name is read, so the time stays linear.
"""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from .escapes import Decoded, Span
from .secret_names import (
    CHANGE_FIELDS,
    COLUMN_WORDS,
    DESCRIBING,
    MARKER,
    NAME_FIELDS,
    NAME_HINT,
    VALUE_FIELDS,
    Sensitivity,
    is_card_code,
    is_placeholder,
    is_secret,
    looks_like_a_password,
    looks_random,
    name_sensitivity,
    word_set,
    words_of,
)

NAMED = "a password or key"

_HINT = re.compile(rf"(?:{NAME_HINT})[\w-]*+")
_NAME_BEFORE = re.compile(r"[\w.-]*+")  # matched backwards
_WORD_BEFORE = re.compile(r" ([A-Za-z]{2,12})\b")
_CLOSERS = r"""(?:["'`*\]]{1,4}|</(?:b|strong|code|em)>)?"""
_SEPARATOR = re.compile(
    rf"{_CLOSERS}(?:"
    r"(?P<equals>(?:: ?[\w\[\]|& ]{1,30}? (?==)|(?i:(?: as)? (?:string|text))|\[[0-9]{0,4}\])?"
    r"[ \t]{0,40}(?:=>|<-|:=|\?=|=(?!=)|[=!]==?(?= ?[\"']))[ \t]{0,40})"
    r"|(?P<colon>[ \t]{0,40}(?::(?!:|//)|->|→)(?:(?:\*\*|__|</(?:b|strong)>)(?= ))?[ \t]{0,40}"
    r"(?:\r?\n[ \t]{0,40}(?=[\"'][^\s\"']{1,200}[\"'](?!:)))?|(?<=\")\r\n\r\n)"
    r"|(?P<block> \{[^{}]{0,200}?\b(?:default|value) {1,20}= |;s:[0-9]{1,4}:)"
    r"|(?P<tag>(?: [\w:-]{1,30}=\"[^\"<>]{0,200}\"){0,4}>\s{0,40}(?:<!\[CDATA\[)?)"
    r"|(?P<cell>[ ]{0,40}[|│\t][ \t]{0,40}|</(?:td|th|dt)>\s{0,40}<[td]d>)"
    r"|(?P<comma>,\s{0,40}|\((?=[\"']))"
    r"|(?P<listed>\r?\n {0,40}[0-9]{0,6}[02468]\) )"  # redis-cli numbers names and values in turn
    r"|(?P<prose>(?: (?:for|of|on|to|you|we|I|that) [\w.@-]{1,60}(?: [\w.@-]{1,60}){0,3}?)?"
    r"(?:(?: is| was| has been)(?: now| set to| changed to| reset to)?:?| to|:) )"
    r"|(?P<space> {1,40}))"
)
_NAME_FIELD = re.compile(
    rf"\b(?:{'|'.join(NAME_FIELDS | {'type'})})[\"']?(?: {{0,9}}[:=] {{0,9}}b?[\"']?|>)$"
)
_VALUE_FIELD = re.compile(
    rf"\b(?:{'|'.join(VALUE_FIELDS | {'content'})})[\"']? {{0,9}}[:=] {{0,9}}|<(?:value|string)>"
)
_STATEMENT = re.compile(r"(?:    |, |self\.|this\.|(?:const|let|var) )[\w.]*$")
_ERRORS = re.compile(r"errors?[\"']?: ?\{[^{}]*+$")
# An address, a version, the name of a standard, or the next field of a log line
_NOT_A_PASSWORD = re.compile(
    r"[\w.+-]+@[\w-]+\.[\w.-]+|v?[0-9:]+\.[0-9].*|[A-Z]{2,6}[-/]?[0-9.]{1,4}|[a-z_]+=[^=]+"
)
_NEXT_ENTRY = re.compile(r"[{}]|/>|\n *- |\n\n|\b(?:name|key)[\"']? ?[:=>]")
# Doubled quotes are CSV's escape, and a bare bracket is how Go prints a header.
_OPENING = re.compile(
    r"(?:(?:Secret|SecretStr|Some|String)\()?[bruf@]?(\"\"\"(?![,}])|\"\"(?=[^\s\",;)}\]])|(?<=\w:)\[(?!withheld)|'''|``|[\"'`]|\*\*(?=\w)|<code>)"
)
_SCHEME = re.compile(r"(?:bearer|basic|token|bot|apikey|api-key|negotiate|ssws)[ +]")
_YAML_PREFIX = re.compile(r"(?:(?:&\w{1,40}|!!\w{1,10}) ){0,2}")
_BLOCK = re.compile(r"(?:[|>][+-]?)?\r?\n( {1,40})(?=[^\s#\"'-])")
_CONTAINER = re.compile(
    r"""["']? ?[:=] ?(?:(?P<bracket>[\[{])(?=\s{0,40}["'])"""
    r"""|(?=\r?\n {0,40}- ["']?[^\s:]{1,200}+(?!:)))"""
)
_QUOTED_ITEM = re.compile(
    r"""(?:["']\w{1,60}["']: ?(?:null|None))?,?\s{0,40}(?:["'](?P<key>[\w.-]{1,60})["']: ?)?"""
    r"""(["'])(?P<value>(?:(?!\2).){0,400}+)\2(?=\s{0,40}[,\]}])"""
)
_YAML_ITEM = re.compile(r"""\r?\n {0,40}- (["']?)(?P<value>[^\s"']{1,400}+)\1(?![^\r\n"])""")
_BLOCK_LINES = re.compile(r"( ++)[^\r\n]*+(?:\r?\n\1[^\r\n]*+)*+")
_ELEMENT = re.compile(r"[^<>]{0,2000}>?")
_BARE = re.compile(r"[^\s\"`]++")
_BARE_END = re.compile(r"[&;,](?=[\w .-]{1,40}=|[\w-]{1,40}:)|</|<br|'(?![\w!@#$%^&*])")
_BARE_WHOLE = re.compile(rf'(?:(?!{_BARE_END.pattern})[^\s"`])*+')
# A number, or a field of a struct as Go prints it
_FIELD_VALUE = re.compile(r"[0-9]{1,40}(?![^\s,}])|[A-Za-z-]{1,200}(?: [A-Z]\w{0,40}:|\})")
# What comes before the name in a call that sets it, or in a list of pairs
_PAIRS = (*(f'{it}("' for it in ("add", "set", "put", "header", "property")), "), ('", "[('", "{")
_COOKIES = re.compile(r"(?:[\w.-]{1,100}+=[^\s;:\"']{0,200}+(?:; ?)?){1,30}")
_COOKIES_WHOLE = re.compile(r"(?:[\w.-]++(?:=[^\s;\"']*+)?; ?)*+[\w.-]*+(?:=[^\s;\"']*+)?")
_REST = re.compile(r"[^\r\n\"]{0,200}")
_CODE = re.compile(
    r"[*&!(\[{-]{0,3}[A-Za-z_$][\w$]*+(?:(?:\??\.|->|::)[A-Za-z_]\w*+)*+(?P<call>[(\[<].*)?"
)
_DISGUISED = re.compile(r"[0-9]{3}|[a-z][0-9][a-z]")
_FUNCTION_WORDS = re.compile(r"\b(?:the|an?|to|of|for|and|or|in|is|as|with|from|that|this)\b")
_VARIABLES = word_set("value val data result self await lambda name arg Uint8Array Buffer")


def assignment_spans(decoded: Decoded) -> Iterator[Span]:
    text, done = decoded.text, 0
    for hint in _HINT.finditer(decoded.lower):
        if hint.start() < done:
            continue
        backwards = text[max(0, hint.start() - 60) : hint.start()][::-1]
        stem = _at(_NAME_BEFORE, backwards, 0)
        start, end = hint.start() - len(stem), hint.end()
        name = text[start:end].rstrip("_")
        if word := _WORD_BEFORE.match(backwards, len(stem)):
            name = _with_word_before(word[1][::-1], name)
        if not name_sensitivity(name):
            continue
        if container := _CONTAINER.match(text, end):
            spans = list(_in_container(decoded, name, container))
        else:
            spans = list(filter(None, [_value_after(decoded, name, start, end)]))
        done = max((span.end for span in spans), default=done)
        yield from spans


def _in_container(decoded: Decoded, name: str, container: re.Match[str]) -> Iterator[Span]:
    """Find secrets among the items of a list or mapping that is assigned to a secret's name."""
    text, at = decoded.text, container.end()
    before = decoded.lower[max(0, at - 120) : container.start()]
    level = Sensitivity.POSSIBLE if _ERRORS.search(before) else Sensitivity.CERTAIN
    while item := (_QUOTED_ITEM if container["bracket"] else _YAML_ITEM).match(text, at):
        key, value, at = item.groupdict().get("key"), item["value"], item.end()
        if key is None or key.lower() in VALUE_FIELDS or key in CHANGE_FIELDS:
            found = is_secret(name, value, level) and not is_a_name(value)
        else:
            found = is_secret(key, value) if name_sensitivity(key) else False
            found |= not DESCRIBING.search(key) and looks_random(value) and is_secret(name, value)
            if not found and _HINT.search(item[0].lower()):
                return  # the caller's loop reaches this name and what follows it
        if found:
            yield Span(*item.span("value"), NAMED)
        elif key is None:
            return


def _with_word_before(word: str, name: str) -> str:
    """Join names that contain spaces: `API key`, `next page token`, `Reset password`."""
    joined = f"{word.lower()} {name}"
    return joined if name.isalpha() and len(name) < 12 and not name.isupper() else name


def _value_after(decoded: Decoded, name: str, start: int, end: int) -> Span | None:
    text = decoded.text
    before = decoded.lower[max(0, start - 30) : start]
    if _NAME_FIELD.search(before) and (span := _in_value_field(decoded, name, start, end)):
        return span
    separator = _SEPARATOR.match(text, end)
    if not separator:
        return None
    how, at, flag = separator.lastgroup, separator.end(), text.startswith("-", start)
    if how == "tag":
        value = _at(_ELEMENT, text, at).removesuffix("]]>").rstrip()
        opens = before.endswith(("<", ":", '="')) and not before.endswith("</")
        closed = text[at + len(value) : at + len(value) + 50].lstrip("]> \r\n\t").startswith("</")
        return _span(at, value) if opens and closed and is_secret(name, value) else None
    if how == "colon":
        at += len(_at(_YAML_PREFIX, text, at))
        if block := _BLOCK.match(text, at):
            return _in_block(text, name, block)
        if separator[0] == ":" and before.endswith((":", "/")):
            return None  # a part of an ARN or a path, or a line of grep's output
        if name == "PASS":
            return None  # a test runner's output
    if how == "space" and name.lower().rpartition(" ")[2] in ("pass", "auth", "pin", "pat"):
        return None  # a verb
    quoted = bool(_OPENING.match(text, at))
    variable = name.isupper() and "_" in name
    sure = {
        "equals": quoted or not (separator[0].endswith(" ") and _STATEMENT.search(before + name)),
        "colon": quoted
        or variable
        or (separator[0] != ":" and (separator[0][0] not in "\"'" or "\r" in separator[0])),
        "cell": quoted
        or separator[0].endswith("d>")
        or ("|" in separator[0] and before.endswith("\n") and _ends_a_line(text, at)),
        "comma": quoted and (flag or variable or name.startswith("set") or before.endswith(_PAIRS)),
        "block": quoted,
        "listed": quoted,
        "prose": quoted and separator[0] != " to ",
        "space": flag
        or (len(separator[0]) > 2 and before.endswith("\n") and _ends_a_line(text, at))
        or (quoted and (name.isupper() or "pass" in name.lower()))
        or before.endswith("env "),
    }[how or ""]
    if how == "colon" and _FIELD_VALUE.match(text, at):
        sure |= text[at].isdigit() or (separator[0] == ":" and "{" in before)
    if how == "space" and quoted and name.startswith(("invalid ", "wrong ")):
        name = name.partition(" ")[2]  # an error message that quotes what was tried
    earlier = decoded.lower[max(0, start - 100) : start]
    if before.endswith(("${", "? '", '? "')) or ("error" in earlier and _ERRORS.search(earlier)):
        sure = False
    span = _value_at(decoded, name, at, separator[0] if sure else None)
    if span and _is_an_identifier(before, name, separator[0], text[at : span.end]):
        return None
    if span and not sure and how in ("prose", "space"):
        # In a sentence, what follows the word is more often the name of a secret than its value.
        value, password = text[span.start : span.end], "pass" in name.lower()
        sent = separator[0].endswith(" to ") and not re.search("set|chang", before + separator[0])
        plausible = looks_random(value) or is_card_code(name) or (password and not sent)
        if not plausible or _NOT_A_PASSWORD.fullmatch(value):
            return None
    return span


def _is_an_identifier(before: str, name: str, separator: str, value: str) -> bool:
    """Recognise resources such as `auth:user-12345` or `https://shop.example/pass=1234/seats`."""
    in_a_path = separator == "=" and before.endswith("/")
    prefixed = separator == ":" and "{" not in before and not re.search("(?i:pass|pw)|[A-Z]_", name)
    readable = re.fullmatch(r"[\w./:@-]+", value) and not (value.isdigit() or looks_random(value))
    doubtful = name_sensitivity(name) is Sensitivity.POSSIBLE or ("-" if prefixed else "/") in value
    return (in_a_path or prefixed) and bool(readable) and doubtful


def _in_value_field(decoded: Decoded, name: str, start: int, end: int) -> Span | None:
    """Find the value in a pair such as `name: DB_PASSWORD` and `value: ...`, in either order."""
    following = _NEXT_ENTRY.split(decoded.lower[end : end + 200].replace("</", "<_"), 1)[0]
    if field := _VALUE_FIELD.search(following):
        return _value_at(decoded, name, end + field.end(), ": ")
    earlier = decoded.lower[max(0, start - 300) : start]
    entry = re.split(r"[{}<]|(?:^|\n) *- ", earlier)[-1]
    has_two_names = re.search(r"\b(?:name|key)\b.*\b(?:name|key)\b", entry, re.DOTALL)
    if not has_two_names and (field := _VALUE_FIELD.search(entry)):
        return _value_at(decoded, name, start - len(entry) + field.end(), ": ")
    return None


def _in_block(text: str, name: str, block: re.Match[str]) -> Span | None:
    """Find a YAML value that is on the lines after its name."""
    value = _at(_REST, text, block.end()).rstrip()
    if block[0][0] in "|>":
        if not is_secret(name, value):
            return None
        return _span(block.end(), _at(_BLOCK_LINES, text, block.start(1)).lstrip(" "))
    if field := _VALUE_FIELD.match(value):
        inner = value[field.end() :].strip("'")
        at = block.end() + value.rindex(inner)
        return _span(at, inner) if is_secret(name, inner) else None
    alone = looks_random(value) and "(" not in value and is_secret(name, value)
    return _span(block.end(), value) if alone else None


def _value_at(decoded: Decoded, name: str, at: int, separator: str | None) -> Span | None:
    """Find a secret at `at`. `separator` is given only if this is clearly an assignment."""
    text, level = decoded.text, Sensitivity.CERTAIN if separator else Sensitivity.POSSIBLE
    opening = _OPENING.match(text, at)
    if opening and (value := _quoted(decoded, opening)) is not None:
        another_name = (not separator or "," in separator or ")" in separator) and is_a_name(value)
        found = len(value) > 2 and not another_name and is_secret(name, value, level)
        return _span(opening.end(), value) if found else None
    at = opening.end() if opening else at
    if separator and name.lower().endswith("cookie") and ":" in separator:
        value = _at(_COOKIES, text, at)
        if value and is_secret(name, value):
            return _span(at, _at(_COOKIES_WHOLE, text, at))
    scheme = _at(_SCHEME, decoded.lower, at)
    at += len(scheme)
    if text.startswith((MARKER, "{{", "${", "$(", "<%", "{%", "!Ref", "!Sub", "!vault"), at):
        return None
    word = _BARE.match(text, at, at + 200)
    whole = word[0] if word else ""
    value = _BARE_END.split(whole, 1)[0]
    if not separator and value.count("|") > 1:
        value = value.partition("|")[0]  # the next cell of a row
    cut_short = len(value) == 200
    rest = _at(_REST, text, at + len(value))
    if value.startswith(("<", "[", "(", "{")) and not looks_random(value):
        return None
    if is_placeholder(value):
        return None
    value = value.rstrip(",;:.)]}")
    if not value or value.startswith("--"):
        return None
    if separator and _is_phrase(line := (whole + _at(_REST, text, at + len(whole))).rstrip()):
        found = separator.strip() in (":", "=") and is_secret(name, line, level)
        return _span(at, line) if found else None
    in_address = text.endswith(("?", "&", "#"), 0, max(0, at - len(name) - 1))
    if _is_code_or_prose(name, value, separator, whole[len(value) :] + rest[:20], in_address):
        return None
    if not is_secret(name, scheme + unquote(value), level):
        return None
    if cut_short:
        value = _at(_BARE_WHOLE, text, at)
    return _span(at, value)


def _quoted(decoded: Decoded, opening: re.Match[str]) -> str | None:
    text, start = decoded.text, opening.end()
    quote = opening[1].replace("<", "</").replace("[", "]")
    width, limit = decoded.width(start - 1), start + 10_000
    first = end = text.find(quote, start, limit)
    for _ in range(8):
        if end < 0 or decoded.width(end) <= width:
            break
        end = text.find(quote, end + 1, limit)
    end = first if end < 0 else end
    value = text[start:end]
    if end < 0 or ("\n" in value and len(quote) < 3 and not looks_random(value.split("\n")[0])):
        return None
    # In `print("password: ", x, "!")`, the quote closes a string.
    closes = value.startswith((" ", ",", ")", "+", ";")) and not looks_random(value)
    return "" if closes else value


def _ends_a_line(text: str, at: int) -> bool:
    """Return whether a value ends its line, as in psql's expanded display but not in a heading."""
    return re.compile(r"[^\s|]{1,200}+(?:\Z|\r?\n(?![-=]{2}))").match(text, at) is not None


def _is_phrase(line: str) -> bool:
    words = re.fullmatch(r"[a-z]{3,12}(?: [a-z]{3,12}){2,23}", line)
    return bool(words) and not _FUNCTION_WORDS.search(line)


def is_a_name(value: str) -> bool:
    words = words_of(value)
    plain = not any(map(str.isdigit, words)) and not looks_random(value)
    return plain and (
        bool(name_sensitivity(value)) or not COLUMN_WORDS.isdisjoint(words) or value.isupper()
    )


def _is_code_or_prose(
    name: str, value: str, separator: str | None, following: str, in_address: bool
) -> bool:
    """Return whether an unquoted value is an expression, or the next word of a sentence."""
    code = _CODE.fullmatch(value)
    if code and code["call"] and not re.search(r"\)\w", value):
        return not looks_random(value[: code.start("call")]) and not (
            looks_random(value) and separator == "=" and name.isupper()
        )
    if value in _VARIABLES:
        return True
    if looks_random(value):
        return False
    if not separator:
        return bool(code) and ("." in value or "_" in value)
    if value.isdigit():
        return len(value) < 4 and not is_card_code(name)
    in_environment = separator == "=" and name.isupper() and not following.startswith((",", ")"))
    if in_environment or (in_address and separator == "="):
        return False
    if code and ("." in value or "::" in value or "->" in value):
        return True
    identifier = code and ("_" in value or name_sensitivity(value)) and not _DISGUISED.search(value)
    if looks_like_a_password(value) and not identifier:
        return False
    if len(value) < 4 or value in COLUMN_WORDS:
        return True
    in_a_list = following.startswith((",", ")", ";"))
    if code and (
        "_" in value or (len(words_of(value)) > 1 and (name_sensitivity(value) or in_a_list))
    ):
        return True
    if separator == "=" or separator.isspace():
        return following.startswith(")") or (separator != "=" and value.isupper())
    return re.match(r"[.:]? +(?![\w.-]+[:=]|[#(])\S|\)", following) is not None


def _at(pattern: re.Pattern[str], text: str, offset: int) -> str:
    match = pattern.match(text, offset)
    return match[0] if match else ""


def _span(start: int, value: str) -> Span:
    return Span(start, start + len(value), NAMED)
