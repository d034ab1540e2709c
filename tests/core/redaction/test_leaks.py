"""Secrets and reasoning are taken out however they are written, and ordinary data passes."""

import base64
import html
import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_workbench.benchmarks.leak_samples import WRAPPINGS, samples, survives
from handoff_workbench.core.redaction.filter import (
    MARKER,
    find_leaks,
    redact_and_report,
    redact_known,
    redacted,
    secret_in,
)

KEY, WORD, THOUGHT = "q7Lm2Xv9Rt4Kp8Zs1Wd6Yb3N", "maplefalcon", 'I\'d {quietly} say "so" (twice'
UUID = "3f2b8c1e-9a4d-4e7b-8c2f-1d5e6a7b9c0d"


def filtered(value):
    return redact_and_report(value, reasoning=True)[0]


def filled(template, text):
    return json.loads(json.dumps(template).replace("§", json.dumps(text)[1:-1]))


def logged(value, levels):
    for _ in range(levels):
        value = f"INFO got {json.dumps(value)} in 3ms"
    return value


# There, a secret cannot always be told from the words around it.
IN_SENTENCES = ("chat", "note", "ticket", "comment")


@pytest.mark.parametrize("label", [each for each in WRAPPINGS if each not in IN_SENTENCES])
def test_a_generated_secret_does_not_survive_its_wrapping(label):
    for sample in samples({label: WRAPPINGS[label]}, each=20, seed=1):
        assert survives(sample.secret, sample.value)
        assert not survives(sample.secret, filtered(sample.value)), sample


# § stands for the secret.
PASSWORDS = [
    "SHOP_TOKEN=§",
    "one\nDB_PASSWORD=§\nthree",
    "user=bo password=§ port=1",
    "user: bo, password: §",
    "Password: §\nUser: bo",
    "**Password**: §",
    "{name: DB_PASSWORD, value: §}",
    "- name: DB_PASSWORD\n  value: §\n- name: PORT\n  value: '5432'",
    "password: |\n  §\nport: 1",
    "<property><name>db.password</name><value>§</value></property>",
    "<key>Password</key>\n<string>§</string>",
    '<property name="password">§</property>',
    '<wsse:Password Type="text">§</wsse:Password>',
    '<input type="password" value="§">',
    "mysql -u root -p§ shop",
    "sshpass -p '§' ssh db",
    "PGPASSWORD=§ psql",
    "docker run -e POSTGRES_PASSWORD=§ postgres",
    "java -Dspring.datasource.password=§ -jar a.jar",
    "ENV DB_PASSWORD §",
    "CREATE USER bo WITH PASSWORD '§';",
    "CREATE USER bo IDENTIFIED BY '§';",
    "machine db login bo password §",
    "redis://:§@cache:6379/0",
    'os.environ["API_KEY"] = "§"',
    "define('DB_PASSWORD', '§');",
    "'password' => '§',",
    'password: str = "§"',
    "[(b'host', b'db'), (b'x-api-key', b'§')]",
    "password=SecretStr('§')",
    "password = “§”",
    " id | password\n----+------\n  1 | §\n(1 row)",
    "NAME   PASSWORD   ROLE\nbo   §   admin",
    "| Setting | Value |\n|---|---|\n| Password | § |",
    "INSERT INTO users (name, password) VALUES ('bo', '§'), ('al', '§');",
    "<tr><th>user</th><th>password</th></tr>\n<tr><td>bo</td><td>§</td></tr>",
    'Content-Disposition: form-data; name="password"\r\n\r\n§\r\n--end',
    "password: !!str §",
    "contraseña: §",
    'var password string = "§"',
    'char password[] = "§";',
    'if (password !== "§") {',
    '1) "requirepass"\n2) "§"',
    'get(url, auth=("user", "§"))',
    'get(url, auth=["user", "§"])',
    "{'auth': ('user', '§')}",
    "/prod/db/password=§",
    {"auth": ["user", "§"]},
    {"password": {"from": None, "to": "§"}},
    {"n": 1, "csv": "id,password\n1,§\nO'Brien,§", "next": "a"},
    "  user     password\n0   bo  §",
    {"password": ["§"]},
    {"password": {"value": "§"}},
    {"DB_PASSWORD_PROD": "§", "password2": "§"},
    {"loc": ["body", "password"], "msg": "too short", "input": "§"},
    {"Name": "/prod/db", "Type": "SecureString", "Value": "§"},
    {"columns": [{"name": "user"}, {"name": "password"}], "data": [["bo", "§"]]},
    [["password", "user"], ["§", "bo"]],
    [["user", "bo"], ["password", "§"]],
]
KEYS = [
    "Authorization: Bearer §",
    "Authorization: Token §",
    "Cookie: §",
    "API_KEY_SHOP=§",
    "api_keys:\n  - §\n  - §",
    "Password:\n§",
    "token: §",
    "auth:§",
    "https://x.example/token=§",
    "The API key is §.",
    "Use the token § for now",
    "aws configure set aws_secret_access_key §",
    "https://§@git.example/shop.git",
    "https://maps.example/?key=§&q=1",
    "https://a.blob.example/c?sv=1&sig=§",
    "AccountName=shop;AccountKey=§;EndpointSuffix=x",
    "//registry.example/:_authToken=§",
    {"token": "§"},
    {"api_key": {"prod": "§"}},
    {"api_keys": ["§", "§"]},
    {"auths": {"registry": {"auth": "§"}}},
    {"secrets": {"db": "§"}},
    {"cookies": [{"name": "sessionid", "value": "§"}]},
    ["Host", "db", "X-Auth-Token", "§"],
]


@pytest.mark.parametrize("levels", [0, 1, 3])
@pytest.mark.parametrize(
    ("template", "secret"), [(each, WORD) for each in PASSWORDS] + [(each, KEY) for each in KEYS]
)
def test_a_marker_takes_the_place_of_the_secret_alone(template, secret, levels):
    value, wanted = (logged(filled(template, each), levels) for each in (secret, MARKER))
    assert filtered(value) == wanted


def test_a_private_key_goes_whole_and_the_text_around_it_stays():
    begin, end = (f"-----{word} RSA PRIVATE " + "KEY-----" for word in ("BEGIN", "END"))
    block = f"{begin}\n{KEY * 2}\n{KEY}\nAb==\n{end}"
    assert filtered(logged(f"a\n{block}\nb", 2)) == logged(f"a\n{MARKER}\nb", 2)
    assert filtered(f"a\n{begin}\n{KEY * 2}\n(cut short)") == f"a\n{MARKER}\n(cut short)"


def test_the_private_parts_of_a_web_key_and_of_a_kubernetes_secret_are_withheld():
    for value in ({"kty": "EC", "x": KEY, "d": "§"}, {"kind": "Secret", "data": {"db": "§"}}):
        assert filtered(filled(value, KEY)) == filled(value, MARKER)


def test_json_text_stays_json_and_keys_that_are_secrets_stay_apart():
    assert filtered('{"password":123456,"n":1}') == f'{{"password":"{MARKER}","n":1}}'
    keyed = {f"sk_live_{KEY}{n}": n for n in range(3)}
    assert list(filtered(keyed).values()) == [0, 1, 2]
    assert KEY not in str(filtered(keyed))


ORDINARY = [
    {"password": "********", "api_key": "sk-...a1b2", "token": "[REDACTED]", "secret": None},
    {"password": "", "api_key": "${API_KEY}", "secret": "<your secret>", "passwd": "xxxxxxxx"},
    {"api_key": "YOUR_API_KEY_HERE", "password": "{{ vault_password }}", "pwd": "/home/bo"},
    {"properties": {"password": {"type": "string", "minLength": 8}}, "required": ["password", "a"]},
    {"errors": {"password": ["too short"]}},
    {"errors": {"password": "zu kurz", "api_key": "Ungültig"}},
    {"password": ["This field is required."], "api_key": "must be 32 characters"},
    {"field": "password", "message": "Too weak", "code": "weak_password"},
    {"next_page_token": KEY, "nextPageToken": KEY, "NextToken": KEY, "max_tokens": 4096},
    {"idempotency_key": UUID, "key": UUID, "id": UUID, "sha": "ab12" * 10, "public_key": KEY},
    {"token": "USDC", "tokens": ["Hello", "world"], "eos_token": "</s>", "token_type": "bearer"},
    {"has_password": True, "password_changed_at": "2026-01-02", "secret_name": "db-login-2"},
    {"name": "DB_PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}},
    {"private_key": "~/.ssh/id_ed25519", "secret": "arn:aws:secretsmanager:eu:1:secret:a-B1c2D3"},
    {"authorization": "approved", "cookie": "chocolate chip", "boarding_pass": "issued"},
    {"dependencies": {"jsonwebtoken": "^9.0.2", "cookie": "0.7.1"}},
    {"reasoning": {"effort": "high"}, "thinking": {"type": "enabled", "budget_tokens": 1024}},
    {"usage": {"reasoning": 128, "reasoning_tokens": 128}, "thought": False, "thinking": None},
    {"properties": {"reasoning": {"type": "string", "description": "Why"}}},
    ["username", "password", "email"],
    [["id", "password"], [1, "********"], [2, None]],
    "next_page_token=" + KEY,
    "Reset the password for order 1042",
    "Reset password: urgent",
    "Rotate password: quarterly",
    "--- PASS: TestParse123 (0.00s)",
    "GET /etc/passwd HTTP/1.1",
    "function sign(secretKey: Uint8Array, password: string): void",
    {"cursor": base64.b64encode(b'{"token":"abc123def456"}').decode()},
    "Rotate the API key: it expires on 2026-01-02",
    "The password is incorrect. Token expired, password: see the vault",
    "Fix the login page (password: must have 12 characters)",
    "Rotate the secret prod/db-2024 and the token for build-1042",
    "Send the password to bo2@acme.example, or the password to user1042",
    "Failed password for root from 10.0.0.1 port 22",
    {"auth": ["basic", "oauth2"], "proxy_auth": ["user", "${PASSWORD}"]},
    {"security": [{"shop_auth": ["write:pets", "read:pets"]}, {"oauth": ["openid", "profile"]}]},
    '1) "password"\n2) "email"',
    'typeof password === "string"',
    "secret://vault/db1 token:read password:reset",
    "def login(user: str, password: str, token: Token | None = None):",
    "connect(user=user, password=password, api_key=os.environ['API_KEY'])",
    "    self.password = given\n    api_key = config.get('api_key')",
    "if password == other: print('password: ', x, 'ok')",
    "curl -H 'Authorization: Bearer $TOKEN' -u bo:$PASSWORD --token \"$(cat t)\"",
    "docker login --password-stdin; mysql -u root -p shop; mysql -h db -P3306",
    "PWD=/home/bo\nPASSWORD=\nUSER=bo\nMAX_TOKENS=4096\nTOKEN_URL=https://id.example/token",
    "Models write a `<think>` tag first.",
]


@pytest.mark.parametrize("levels", [0, 2])
@pytest.mark.parametrize("value", ORDINARY)
def test_ordinary_data_passes_unchanged(value, levels):
    assert filtered(logged(value, levels)) == logged(value, levels)


@pytest.mark.parametrize("written", [lambda it: it, json.dumps, str, lambda it: logged(it, 3)])
@pytest.mark.parametrize(
    "part",
    [
        {"text": THOUGHT, "thought": True},
        {"function_call": {"name": "f"}, "thoughtSignature": THOUGHT},
        {"type": "thinking", "thinking": THOUGHT, "signature": "quietly"},
        {"data": THOUGHT, "type": "redacted_thinking"},
        {"id": "rs_1", "summary": [{"type": "summary_text", "text": THOUGHT}], "type": "reasoning"},
        {"type": "response.reasoning_summary_text.delta", "delta": THOUGHT},
        {"reasoningContent": {"reasoningText": {"text": THOUGHT}}},
        {"role": "assistant", "reasoning_content": THOUGHT},
        {"role": "assistant", "thinking": THOUGHT},
        {"reasoning": THOUGHT, "reasoning_details": [{"type": "reasoning.text", "text": THOUGHT}]},
        {"additional_kwargs": {"reasoning": {"summary": [{"text": THOUGHT}]}}},
        {"thinking_blocks": [{"text": THOUGHT}]},
        {"part_kind": "thinking", "content": THOUGHT},
        f"<think>{THOUGHT}</think>",
        f"[THINK]{THOUGHT}[/THINK]",
        f"<|channel|>analysis<|message|>{THOUGHT}<|end|>",
        f"Part(text={THOUGHT!r}, thought=True)",
        f"ThinkingBlock(signature='quietly', thinking={THOUGHT!r}, type='thinking')",
    ],
)
def test_reasoning_is_withheld_and_the_answer_arrives(part, written):
    shown = json.dumps(filtered(written({"result": ["Before", part, {"text": "After"}]})))
    assert [word in shown for word in ("Before", "quietly", "twice", "After")] == [1, 0, 0, 1]


def test_reasoning_with_only_one_of_its_tags_is_withheld():
    assert filtered(["hm, so</think>Yes", "Yes<think>hm, so"]) == [f"{MARKER}Yes", f"Yes{MARKER}"]


@pytest.mark.parametrize(
    "written",
    [
        lambda it: logged(it, 3),
        lambda it: json.dumps(it).replace("/", "\\/"),
        lambda it: quote(quote(it)),
        html.escape,
        str.lower,
        str.upper,
        lambda it: quote(it.upper()),
        lambda it: base64.b64encode(it.encode()).decode().lower(),
        lambda it: it.encode().hex(),
        *(lambda it, n=n: base64.b64encode(f"{'u' * n}:{it}".encode()).decode() for n in range(3)),
    ],
)
def test_a_known_secret_is_found_in_any_spelling(written):
    secret = 'Maple/"fälcon" & otter'
    assert MARKER in redact_known(written(secret), [secret])
    assert redact_known(written("something else"), [secret]) == written("something else")


def test_redacting_takes_out_known_and_recognised_secrets():
    value = {"password": "hunter2", "echo": "sent a/b c", "reasoning": "kept"}
    assert redacted(value, ["a/b c"]) == value | {"password": MARKER, "echo": f"sent {MARKER}"}
    assert secret_in(json.dumps(redacted(value))) is None


PIECES = st.sampled_from(
    [
        *"\"'\\\n\t ,:=|{}[]()<>&%-",
        *(KEY, WORD, MARKER, "password", "TOKEN", "name", "value", "<think>", "</think>", "%3D"),
        *("thought=True", '"reasoning":', "Bearer ", "://a:", "@b", "\x1b[0m", "\\u00", "İ"),
    ]
)
TEXTS = st.lists(PIECES, max_size=14).map("".join)
VALUES = st.recursive(
    TEXTS | st.integers(),
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner) | inner.map(json.dumps),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(VALUES)
def test_what_the_filter_gives_passes_the_services_check_and_the_filter_again(value):
    kept = filtered(value)
    assert (find_leaks(kept)[1], filtered(kept)) == ([], kept)
