"""Which names indicate a secret, and which values under such a name are secrets."""

import re
from enum import IntEnum
from functools import lru_cache

MARKER = "[withheld]"
_IN_OTHER_LANGUAGES = (
    "contraseña|senha|kennwort|wachtwoord|mot[ _]de[ _]passe|hasło|пароль|Пароль|密码|密碼"
    "|パスワード|비밀번호"
)
NAME_HINT = (
    f"{_IN_OTHER_LANGUAGES}|pass|pw|secret|token|key|auth|cookie|cred|sess|jwt|bearer|mnemonic"
    "|phrase|(?:pin|pat|otp)(?![a-z])|cv[cv]"
)
"""Every secret's name contains one of these, in lower case."""


class Sensitivity(IntEnum):
    ORDINARY = 0
    POSSIBLE = 1
    """A name such as `token`: the value must look like a credential."""
    CERTAIN = 2
    """A name such as `password`: any value is a secret, except a placeholder or a message."""


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


NAME_FIELDS = word_set(
    "name key header headername field fieldname param parameter parameterkey parametername path"
    " property variable var setting option optionname attribute label env id k loc"
)
"""In `{name: DB_PASSWORD, value: ...}`, the keys that can hold the name."""
VALUE_FIELDS = word_set(
    "value values val v parametervalue headervalue stringvalue optionvalue default defaultvalue"
    " input rejectedvalue plaintext old new oldvalue newvalue current currentvalue"
)
CHANGE_FIELDS = word_set("from to before after")
"""Keys that hold a secret only when nested under its name, as in `{password: {to: ...}}`."""
COLUMN_WORDS = word_set(
    "id user username login email mail name role host hostname port url account type value notes"
    " note description comment created updated expires status service site scope region database"
    " owner env environment domain phone address title confirm salt hash"
)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_HINTED = re.compile(NAME_HINT, re.IGNORECASE)
_TRANSLATED = re.compile(_IN_OTHER_LANGUAGES, re.IGNORECASE)
_SUFFIXES = word_set(
    "prod production staging stage dev test live old new confirmation confirm value base string b"
    " v plain plaintext data raw hex pem primary secondary backup again repeat"
)
_CERTAIN = re.compile(
    r"(?:pass(?:word|wd|wort|phrase|code)|secret|(?:api|private|secret|secretaccess)key"
    r"|(?:access|auth|api|bearer|bot|deploy|private|refresh|registry|secret|session|security)token"
    r"|(?:db|smtp|mail|admin|user|root|mysql|redis|ftp|ssh|store|key|require)(?:pass|pwd|pw)"
    r"|(?:seed|recovery)phrase)s?$|^(?:http|proxy|x)?authorization$|^(?:http|set)?cookie$"
    r"|^pwd$"
)
_POSSIBLE = re.compile(
    r"(?:token|credential|authorization|cookie|jwt|bearer|sess(?:ion)?key|sessid|jsessionid"
    r"|(?:access|account|admin|app|application|auth|client|consumer|crypto|deploy|encryption|hmac"
    r"|licen[cs]e|master|role|service|shared|signing|ssh|subscription|webhook|functions|aes|priv"
    r"|stripe|openai|anthropic|aws|azure|sendgrid|mailgun|tls)key)s?$"
)
_QUALIFIED = re.compile("password|apikey|secretkey|accesstoken")  # as in API_KEY_SHOP
_POSSIBLE_WORDS = word_set("pass pwd pw auth creds pat pin mnemonic cvc cvv otp totp")
_OTHER_TOKENS = word_set(
    "page next prev previous continuation continue pagination paging cursor sync resume delta"
    " idempotency request change start starting end stop max min num total count input output"
    " prompt completion cached eos bos pad unk sep cls mask special cancel cancellation lock"
    " fencing progress design color theme marker forward backward sequence task first last"
)
_OTHER_KEYS = word_set(
    "public pub publishable idempotency cache partition sort primary foreign object row routing"
    " dedup dedupe hash range group project issue site gpg kms lookup index unique storage s"
)
_ABOUT = word_set(
    "has is use show hide forgot forgotten reset change require requires need needs invalid"
    " missing wrong no allow enable ask prompt check validate hashed masked existing rotate"
    " update top fix review audit"
)
PAGING = re.compile(r"(?i:cursor|pag(?:e|ing|ination)|next|continuation)")
DESCRIBING = re.compile(
    r"(?i:id|name|ref|arn|type|path|url|uri|version|hash|digest|prefix|last4|at|by|key|format|file"
    r"|pattern|description|title|examples?|fingerprint|etag|sha\d*|user|email|scopes?|model|env"
    r"|header|dir|algorithm|policy|regex|endpoint|integrity|checksum)$"
)
"""Matches the name of a field that describes a secret without holding it."""


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def name_sensitivity(name: str) -> Sensitivity:
    return _sensitivity(name[-60:])


@lru_cache(maxsize=4096)  # keys repeat, so this saves a fifth of the filter's time on JSON
def _sensitivity(name: str) -> Sensitivity:
    if not _HINTED.search(name):
        return Sensitivity.ORDINARY
    words = words_of(_TRANSLATED.sub("Password", name))
    while words and (words[-1] in _SUFFIXES or words[-1].isdigit()):
        words.pop()
    if not words:
        return Sensitivity.ORDINARY
    *before, last = words
    joined = "".join(words)
    if _CERTAIN.search(joined):
        about = (before and before[0] in _ABOUT) or len(name.split()) > 3
        doubtful = about or last in ("secrets", "tokens")
        return Sensitivity.POSSIBLE if doubtful else Sensitivity.CERTAIN
    if last in ("token", "tokens") and _OTHER_TOKENS.intersection(before[-2:]):
        return Sensitivity.ORDINARY
    if joined.endswith(("pagetoken", "nexttoken", "continuationtoken", "synctoken")):
        return Sensitivity.ORDINARY
    variable = bool(before) and name.isupper()  # an environment variable
    if variable and last in ("token", "pass", "pwd", "pw") and before[0] not in _ABOUT:
        return Sensitivity.CERTAIN
    if variable and last == "key" and not _OTHER_KEYS.intersection(before):
        return Sensitivity.POSSIBLE
    if variable and _QUALIFIED.match(joined) and not DESCRIBING.fullmatch(last):
        return Sensitivity.POSSIBLE
    possible = last in _POSSIBLE_WORDS or _POSSIBLE.search(joined)
    return Sensitivity.POSSIBLE if possible else Sensitivity.ORDINARY


_PLACEHOLDER = re.compile(
    r"[\W_]*|[xX]{3,}|(?i:n/a)|.{0,12}(?:\*{3}|[•●█]{2}|[xX]{5}|\.{3}|…)[-*•●█xX. ]*+\w{0,6}"
    r"|<[\w .:/|,'=-]+>|\[[A-Za-z _:*-]+\]|\([A-Za-z _-]+\)|\{[\w.:!'\"\[\]() -]*\}"
    r"|[\w-]{0,12}(?:[$#%]\{.*\}|\{\{.*\}\}|\$\(.*\)|\{%.*%\}|<%.*%>)|__[A-Z_]+__"
    r"|\$(?:env:)?(?:[A-Z][A-Z_]*[0-9]?|[a-z][A-Za-z_.]*|[0-9])|%\w+%|%(?:\(\w+\))?[a-z]|:[a-z_]+"
    r"|[a-z][a-z0-9+]{1,20}://\S*|(?:arn|vault|env|file|ref|ssm|secret|keyring|sha[0-9]+):\S+"
    r"|(?:process\.env|os\.environ|env|secrets|var|settings|config|self)[./][A-Za-z_.]+"
    r"|[~^<>=v]{0,2}[0-9]+\.[0-9]+\.[0-9x]+(?:-[a-z0-9.]+)?|[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ].*)?"
    r"|ENC[\[(].*|0x[0-9a-fA-F]{40}",
    re.DOTALL,
)
_PATH = re.compile(
    r"(?:~|\.{0,2}|[A-Z]:|#|projects)[/\\][\w./\\ @-]*|[\w./-]+\.(?:pem|key|json|txt)"
    r"|[a-z-]+(?:/[a-z_-]+)+|[a-z-]+-credentials"
)
_PLACEHOLDER_WORDS = word_set(
    "your yours here example placeholder dummy insert replace redacted masked hidden filtered"
    " removed omitted scrubbed censored changeme todo tbd sample"
)
_STATES = word_set(
    "none null nil undefined true false yes no on off empty blank unset set not string str"
    " bytes text bool boolean int integer number any object varchar char optional required missing"
    " invalid valid incorrect wrong weak strong expired revoked changed unchanged updated rotated"
    " reset ok error failed passed enabled disabled present absent unknown default auto never"
    " always too short long mismatch encrypted hashed configured provided sensitive withheld min"
    " max length minlength maxlength pattern change me read write include omit same origin basic"
    " bearer oauth approved denied granted pending input field label high medium low common"
    " bcrypt scrypt plaintext function bigint production staging"
)
_NAME_WORDS = word_set(
    "password passwords passwd passphrase pass pwd key keys apikey token tokens secret secrets api"
    " access auth authorization cookie private client new old current confirm refresh credentials"
    " passwort mot de passe"
)
_MESSAGE_WORDS = word_set(
    "ago ends can't header must should cannot required invalid"
    " missing incorrect wrong too least characters character match expired empty blank weak field"
    " enter provided not please stored see used optional string contain contains needs rotated"
    " changed unchanged set ask value use if will when none"
)
_SCHEME = re.compile(r"(?i:bearer|basic|token|bot|apikey|api-key|key|negotiate|ssws) ++")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+")
_READABLE = re.compile(
    r"(?<![a-z])(?=[A-Z]?[a-z]{0,2}[aeiouy]|[AEIOU])[A-Za-z][a-z]{3,14}(?![a-z])"
)
_SNAKE = re.compile(r"[A-Z][A-Z0-9]*+(?:_[A-Z0-9]++)+")
_COOKIE = re.compile(r"(?:^|; ?)([\w.-]{1,100})=([^;\s]*)")
_SPELLED_TOKEN = re.compile(
    r"(?=.{12})(?:[a-z_-]{0,20}secret[a-z_-]*|tok(?:en)?[_-][\w-]+|[a-z]{16,})"
    r"|[a-z][\w.-]{0,40}:[A-Za-z]{5,40}[0-9]\S{0,40}"
)
_SESSION = re.compile("sess|sid|auth|token|jwt", re.IGNORECASE)
_AUTH_METHOD = re.compile(r"(?i:basic|bearer|digest|oauth2?|oidc|saml|ldap|sso|jwt|session|none)")
_LONGEST = 2_000  # characters; the start of a longer value is enough to classify it


def is_secret(name: str, value: str, at_most: Sensitivity = Sensitivity.CERTAIN) -> bool:
    """Return whether a named value is a secret. Lower `at_most` if the name may not be its own."""
    level = min(name_sensitivity(name), at_most)
    if not level:
        return False
    value, name = value[:_LONGEST].strip(), name[-60:].lower()
    if scheme := _SCHEME.match(value):
        value = value[scheme.end() :]
    if is_placeholder(value):
        return False
    if name.endswith(("cookie", "cookies")):
        pairs = _COOKIE.findall(value)
        return looks_like_a_key(value) if not pairs else any(map(_is_session, pairs))
    if name.endswith(("secrets", "tokens")):  # often their names, or a model's tokens
        return looks_random(value)
    if is_card_code(name):
        return value.isdigit() and 3 <= len(value) <= 4
    if name.endswith(("pin", "otp")):
        return value.isdigit() and 4 <= len(value) <= 8
    if name.endswith("mnemonic"):
        return len(value.split()) in (12, 15, 18, 21, 24) and value.islower()
    if level is Sensitivity.POSSIBLE:
        if name.endswith(("pass", "pwd", "pw", "passwd")) or "password" in name:
            return looks_like_a_password(value)
        return looks_like_a_key(value) or _SPELLED_TOKEN.fullmatch(value) is not None
    if name.endswith("authorization") and not scheme:
        return looks_like_a_key(value) or "=" in value
    return not is_message(value)


def is_card_code(name: str) -> bool:
    return name.lower().endswith(("cvc", "cvv", "cvc2", "cvv2"))


def is_login(user: str, password: str) -> bool:
    """Return whether a pair under `auth` is a user and a password, not methods or scopes."""
    if re.search(r":|\b(?:read|write)\b", user):
        return False
    return not any(map(_AUTH_METHOD.fullmatch, (user, password))) and not is_placeholder(password)


def is_placeholder(value: str) -> bool:
    """Recognise a mask, a reference to where the secret is kept, a type, or a status word."""
    if MARKER in value or _PLACEHOLDER.fullmatch(value := value[:_LONGEST]):
        return True
    if looks_random(value):
        return False
    if _PATH.fullmatch(value) or (_SNAKE.fullmatch(value) and name_sensitivity(value)):
        return True
    words = words_of(value)
    if _TRANSLATED.fullmatch(value):
        return True
    if not words or any(map(str.isdigit, words)):
        return False
    if not _PLACEHOLDER_WORDS.isdisjoint(words):
        return True
    return "secret" not in value and all(word in _STATES or word in _NAME_WORDS for word in words)


def is_message(value: str) -> bool:
    """Return whether the value is prose about a secret, rather than a passphrase."""
    words = value.split()
    if len(words) < 2:
        return not value.isascii() and all(char > "\u0dff" for char in value)  # unspaced scripts
    sentence = value[0].isupper() and value.endswith(".") and len(words) > 2
    plain = {word.strip(".,:;!?()").lower() for word in words}
    names_it = not plain.isdisjoint(_NAME_WORDS) and not any(map(str.isdigit, value))
    return sentence or names_it or not plain.isdisjoint(_MESSAGE_WORDS)


def looks_random(value: str) -> bool:
    """Recognise generated text: unlike words, it keeps switching between cases and digits."""
    pieces = _PIECE.findall(value := value[:64])
    size = sum(map(len, pieces))
    if size < 10 or " " in value:
        return False
    if sum(map(len, _READABLE.findall(value))) >= 0.7 * size:
        return False
    changes = len(pieces) - len(re.findall("[A-Za-z0-9]+", value))
    return (changes > 2 and size < 3.4 * len(pieces)) or max(map(len, pieces)) >= 24


def looks_like_a_key(value: str) -> bool:
    if len(value := value[:200]) < 8 or not re.fullmatch(r"[\w.~+/=:|!$*#%@^&-]+", value, re.ASCII):
        return False
    mixed = sum(map(str.isdigit, value)) >= 3 and any(map(str.isalpha, value))
    return looks_random(value) or (mixed and "=" not in value.rstrip("="))


def looks_like_a_password(value: str) -> bool:
    mixed = re.search(r"[0-9]|[!@#$%^&*].|\w[!#$]", value) and re.search("[A-Za-z]", value)
    return " " not in value and len(value) >= 6 and (bool(mixed) or looks_random(value))


def _is_session(cookie: tuple[str, str]) -> bool:
    name, value = cookie
    named = _SESSION.search(name) and len(value) >= 6
    return not is_placeholder(value) and bool(named or looks_like_a_key(value))
