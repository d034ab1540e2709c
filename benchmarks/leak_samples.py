"""Generated secrets, and the formats that they appear in. None of them was ever valid."""

import base64
import csv
import html
import io
import json
import random
import string
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from ruamel.yaml import YAML

Wrapping = Callable[[str, str], Any]
_ALPHANUMERIC = string.ascii_letters + string.digits
_WORDS = "maple otter violet harbor copper lantern pepper glacier walnut falcon meadow tundra"
_PASSWORD_NAMES = "password DB_PASSWORD smtpPassword passwd admin-password REDIS_PASS"
_KEY_NAMES = "api_key SHOP_TOKEN X-Api-Key clientSecret access_token token STRIPE_KEY"
_PREFIXES = {"ghp_": 36, "glpat-": 20, "sk_live_": 24, "sk-ant-api03-": 93, "AIza": 35, "hf_": 34}


class Sample(NamedTuple):
    wrapping: str
    secret: str
    value: Any


def _csv(*rows: list[str], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def _yaml(value: Any) -> str:
    text, writer = io.StringIO(), YAML()
    writer.width = 500
    writer.dump(value, text)
    return text.getvalue()


def _logged(value: Any, levels: int) -> Any:
    for _ in range(levels):
        value = f"INFO body={json.dumps(value)} took 3ms"
    return value


WRAPPINGS: dict[str, Wrapping] = {
    "key": lambda n, s: {"host": "db", n: s},
    "JSON text": lambda n, s: json.dumps({"host": "db", n: s}, indent=2),
    "JSON in a log line": lambda n, s: _logged({n: s}, 1),
    "JSON escaped once": lambda n, s: _logged({n: s}, 2),
    "JSON escaped four times": lambda n, s: _logged({n: s}, 5),
    "name and value": lambda n, s: [{"name": n, "value": s}],
    "name and value in a log": lambda n, s: _logged([{"Name": n, "Type": "x", "Value": s}], 2),
    "value and name in a log": lambda n, s: _logged([{"value": s, "key": n}], 1),
    "name and value in YAML": lambda n, s: _yaml({"env": [{"name": n, "value": s}]}),
    "pairs": lambda n, s: [["Accept", "text/html"], [n, s]],
    "header row": lambda n, s: [["id", n, "city"], [1, s, "Porto"]],
    "columns and rows": lambda n, s: {"columns": ["id", n], "rows": [[1, s]]},
    "CSV": lambda n, s: _csv(["id", n, "city"], ["1", s, "Porto"]),
    "TSV": lambda n, s: _csv(["id", n], ["1", s], delimiter="\t"),
    "Markdown table": lambda n, s: f"| user | {n} |\n|---|---|\n| ana | `{s}` |",
    "YAML": lambda n, s: _yaml({"db": {n: s, "port": 5432}}),
    "XML element": lambda n, s: f"<db><{n}>{html.escape(s)}</{n}></db>",
    "XML attributes": lambda n, s: f'<add key="{n}" value="{html.escape(s)}"/>',
    ".env": lambda n, s: f"DEBUG=1\n{n}={s}\nPORT=80",
    "shell": lambda n, s: f"export {n}='{s}' && ./run",
    "INI": lambda n, s: f"[db]\n{n} = {s}\nport = 1",
    "flag": lambda n, s: f"tool --{n} {s} --verbose",
    "arguments": lambda n, s: ["tool", f"--{n}", s, "--verbose"],
    "query": lambda n, s: "https://shop.example/a?" + urlencode({"q": 1, n: s, "page": 2}),
    "query in a query": lambda n, s: "/go?to=" + quote("/a?" + urlencode({n: s}), safe=""),
    "percent-encoded JSON": lambda n, s: "data=" + quote(json.dumps({n: s})),
    "HTML-escaped JSON": lambda n, s: html.escape(json.dumps({n: s})),
    "base64": lambda n, s: base64.b64encode(json.dumps({"user": "a", n: s}).encode()).decode(),
    "address": lambda _, s: f"postgresql://app:{quote(s, safe='')}@db.example/shop",
    "connection string": lambda _, s: f"Server=db;User Id=sa;Pwd={s};Encrypt=true",
    "Python mapping": lambda n, s: f"got { ({n: s})!r}",
    "Python object": lambda n, s: f"Settings(host='db', {n.replace('-', '_')}={s!r})",
    "Markdown": lambda n, s: f"- **{n}:** `{s}`",
    "colours": lambda n, s: f"\x1b[36m{n}\x1b[0m=\x1b[1m{s}\x1b[0m",
    "HTTP header": lambda n, s: f"> GET / HTTP/1.1\r\n> {n}: {s}\r\n> Accept: */*",
    "curl": lambda _, s: f"curl -s -u 'ana:{s}' https://shop.example",
    "prose": lambda n, s: f'The {n} is "{s}", so try that.',
    "TOML": lambda n, s: f"[service]\n\"{n}\" = '{s}'  # do not share",
    "Terraform plan": lambda n, s: f'  ~ {n}    = "{s}" -> (known after apply)',
    "Terraform variable": lambda n, s: f'variable "{n}" {{\n  default = "{s}"\n}}',
    "diff": lambda n, s: f"@@ -1,2 +1,2 @@\n-{n}=old\n+{n}={s}\n PORT=80",
    "grep": lambda n, s: f"config/app.yml:12:  {n}: {s}",
    "shell trace": lambda n, s: f"+ export {n}={s}\n+ ./deploy",
    "systemd": lambda n, s: f'[Service]\nEnvironment="{n}={s}"\nRestart=always',
    "Compose": lambda n, s: _yaml({"environment": [f"{n}={s}", "PORT=80"]}),
    "Kubernetes secret": lambda n, s: f"kubectl create secret generic a --from-literal={n}={s}",
    "JSON lines": lambda n, s: json.dumps({"n": 1}) + "\n" + json.dumps({"ctx": {n: s}}),
    "JSON in CSV": lambda n, s: _csv(["id", "body"], ["1", json.dumps({n: s})]),
    "JSON in YAML": lambda n, s: _yaml({"body": json.dumps({n: s})}),
    "JSON as bytes": lambda n, s: f"body={json.dumps({n: s}).encode()!r}",
    "Go struct": lambda n, s: f"&{{Host:db {n}:{s} Port:5432}}",
    "Go map": lambda n, s: f"map[Accept:[*/*] {n}:[{s}]]",
    "Java object": lambda n, s: f"Login[user=ana, {n}={s}, active=true]",
    "Ruby hash": lambda n, s: f'{{:user=>"ana", :{n}=>"{s}"}}',
    "PHP dump": lambda n, s: f"Array\n(\n    [{n}] => {s}\n)",
    "PowerShell list": lambda n, s: f"Name  : {n}\nValue : {s}\n",
    "GraphQL": lambda n, s: f'mutation {{ login(user: "ana", {n}: "{s}") {{ id }} }}',
    "SQL update": lambda n, s: f"UPDATE accounts SET {n} = '{s}' WHERE id = 1;",
    "psql record": lambda n, s: f"-[ RECORD 1 ]---\nid       | 1\n{n} | {s}",
    "boxed table": lambda n, s: f"┌────┬────┐\n│ id │ {n} │\n├────┼────┤\n│ 1  │ {s} │",
    "chat": lambda n, s: f"ana: here's the {n} you asked for: {s}",
    "error message": lambda n, s: f"ValueError: invalid {n} '{s}' for user ana",
    "Dockerfile": lambda n, s: f'FROM debian\nARG {n}="{s}"\nRUN make',
    "Makefile": lambda n, s: f"{n} ?= {s}\n\nall:\n\t./deploy",
    "batch file": lambda n, s: f"@echo off\r\nset {n}={s}\r\nrun.exe",
    "Helm": lambda n, s: f"helm install shop . --set replicas=2,app.{n}={s}",
    "Ansible": lambda n, s: f"ok: [db] => (item={ {'key': n, 'value': s}!r})",
    "Java properties": lambda n, s: f"# staging\nshop.{n} : {s}\nshop.port : 80",
    "C#": lambda n, s: f'request.Headers.Add("{n}", "{s}");',
    "JavaScript": lambda n, s: f"fetch(url, {{ headers: {{ '{n}': `{s}` }} }})",
    "Node inspect": lambda n, s: f"Map(1) {{ '{n}' => '{s}' }}",
    "Rust debug": lambda n, s: f'Config {{ port: 80, {n}: Some("{s}") }}',
    "Clojure": lambda n, s: f'{{:user "ana" :{n} "{s}"}}',
    "PHP serialised": lambda n, s: f'a:1:{{s:{len(n)}:"{n}";s:{len(s)}:"{s}";}}',
    "protobuf text": lambda n, s: f'entry {{\n  key: "{n}"\n  value: "{s}"\n}}',
    "DynamoDB item": lambda n, s: {"Item": {"id": {"N": "1"}, n: {"S": s}}},
    "OpenTelemetry": lambda n, s: {"attributes": [{"key": n, "value": {"stringValue": s}}]},
    "JSON Patch": lambda n, s: [{"op": "replace", "path": f"/db/{n}", "value": s}],
    "access log": lambda n, s: f'10.0.0.1 - - "GET /login?{urlencode({n: s})} HTTP/1.1" 200 5',
    "URL fragment": lambda n, s: f"[Sign in](https://a.example/#{urlencode({n: s})})",
    "syslog": lambda n, s: f'<34>1 host app - - [meta@1 user="ana" {n}="{s}"] login',
    "traceback locals": lambda n, s: f"│ {n} = {s!r} │\n│ port = 80 │",
    "numbered lines": lambda n, s: f"     1\tPORT=80\n     2\t{n}={s}",
    "quoted mail": lambda n, s: f"> > {n}: {s}\n> >\n> > Regards",
    "HTML list": lambda n, s: f"<dl><dt>{n}</dt><dd>{html.escape(s)}</dd></dl>",
    "semicolon CSV": lambda n, s: _csv(["Konto", n], ["7", s], delimiter=";"),
    "note": lambda n, s: f"Log in as ana with {s} as the {n}.",
    "fish": lambda n, s: f"set -gx {n} '{s}'",
    "crontab": lambda n, s: f"0 3 * * * {n}={s} /usr/bin/backup >/dev/null",
    "printenv in JSON": lambda n, s: json.dumps({"stdout": f"HOME=/root\n{n}={s}\n", "code": 0}),
    "MCP result": lambda n, s: {"content": [{"type": "text", "text": json.dumps([{n: s}])}]},
    "server-sent event": lambda n, s: f"event: config\ndata: {json.dumps({n: s})}\n\n",
    "Markdown fence": lambda n, s: f"Use this:\n```yaml\n{n}: {s}\n```",
    "reStructuredText": lambda n, s: f":user: ana\n:{n}: ``{s}``",
    "Jira": lambda n, s: f"||user||{n}||\n|ana|{s}|",
    "MySQL table": lambda n, s: f"+--+--+\n| id | {n} |\n+--+--+\n| 1 | {s} |\n+--+--+",
    "Vault": lambda n, s: f"Key         Value\n---         -----\n{n}    {s}\nuser    ana",
    "Heroku": lambda n, s: f"=== shop Config Vars\nPORT:        80\n{n}:  {s}",
    "registry": lambda n, s: f'[HKEY_CURRENT_USER\\Shop]\r\n"{n}"="{s}"',
    "nginx": lambda n, s: f'location / {{ proxy_set_header {n} "{s}"; }}',
    "Lua": lambda n, s: f"config = {{ ['{n}'] = '{s}' }}",
    "Elixir": lambda n, s: f'%{{"{n}" => "{s}", "user" => "ana"}}',
    "R": lambda n, s: f'{n} <- "{s}"',
    "C": lambda n, s: f'#define {n} "{s}"',
    "Kotlin": lambda n, s: f'mapOf("{n}" to "{s}")',
    "OrderedDict": lambda n, s: f"OrderedDict({[('user', 'ana'), (n, s)]!r})",
    "argparse": lambda n, s: f"Running {['tool', f'--{n}={s}']!r}",
    "HTML meta": lambda n, s: f'<meta name="{n}" content="{html.escape(s)}">',
    "XML in JSON": lambda n, s: _logged({"body": f"<a:{n}>{html.escape(s)}</a:{n}>"}, 2),
    "LDIF": lambda n, s: f"dn: uid=ana\n{n}: {s}\ncn: Ana",
    "columns": lambda n, s: {"user": {"0": "ana"}, n: {"0": s}},
    "ticket": lambda n, s: f"New {n} for the shop - {s} - please store it.",
    "workflow file": lambda n, s: _yaml({"steps": [{"run": "make", "env": {n: s}}]}),
    "flow YAML": lambda n, s: f"db: {{user: ana, {n}: '{s}', port: 5432}}",
    "declare": lambda n, s: f'declare -x {n}="{s}"',
    "process list": lambda n, s: f"ana  812  0.1 ?  S  0:00 node app.js --{n}={s} --port 80",
    "curl with data": lambda n, s: f"curl -d '{json.dumps({n: s})}' https://shop.example",
    "curl with a header": lambda n, s: f'curl -H "{n}: {s}" https://shop.example',
    "HAR": lambda n, s: json.dumps({"request": {"queryString": [{"name": n, "value": s}]}}),
    "tool call": lambda n, s: {"function": {"name": "login", "arguments": json.dumps({n: s})}},
    "logfmt": lambda n, s: f'level=info msg="signed in" {n}="{s}" took=3ms',
    "JDBC": lambda n, s: f"jdbc:postgresql://db/shop?{urlencode({'user': 'ana', n: s})}",
    "Maven": lambda n, s: f"<server>\n  <{n}>\n    {html.escape(s)}\n  </{n}>\n</server>",
    "CDATA": lambda n, s: f"<{n}><![CDATA[{s}]]></{n}>",
    "Go source": lambda n, s: f'var {n} string = "{s}"',
    "Perl": lambda n, s: f"$VAR1 = {{\n  '{n}' => '{s}'\n}};",
    "Erlang": lambda n, s: f'[{{user, "ana"}}, {{{n}, "{s}"}}].',
    "Redis": lambda n, s: f'1) "user"\n2) "ana"\n3) "{n}"\n4) "{s}"',
    "assertion": lambda n, s: f"AssertionError: assert {n} == '{s}'",
    "audit entry": lambda n, s: {"changes": {n: {"from": None, "to": s}}},
    "numbered list": lambda n, s: f"1. User: ana\n2. {n}: {s} (expires on Friday)",
    "comment": lambda n, s: f"// TODO remove: {n} {s}",
}

# Written after the filter was finished. If you tune the filter on one, move it to WRAPPINGS.
HELD_OUT: dict[str, Wrapping] = {
    "PowerShell variable": lambda n, s: f"$env:{n} = '{s}'; .\\deploy.ps1",
    "setx": lambda n, s: f'C:\\Users\\ana> setx {n} "{s}"',
    "GitHub CLI": lambda n, s: f"gh secret set {n} --body '{s}' --repo acme/shop",
    "git config": lambda n, s: f"git config --global shop.{n} '{s}'",
    "docker inspect": lambda n, s: json.dumps([{"Config": {"Env": ["TZ=UTC", f"{n}={s}"]}}]),
    "kubectl describe": lambda n, s: f"    Environment:\n      {n}:  {s}\n    Mounts:  <none>",
    "Terraform state": lambda n, s: {"outputs": {n: {"value": s, "sensitive": True}}},
    "CloudFormation": lambda n, s: f"--parameters ParameterKey={n},ParameterValue={s}",
    "Postman": lambda n, s: {"values": [{"key": n, "value": s, "enabled": True}]},
    "Spring Actuator": lambda n, s: {"properties": {f"shop.{n}": {"value": s, "origin": "env"}}},
    "Gradle": lambda n, s: f'buildConfigField "String", "{n}", "{s}"',
    "Swift": lambda n, s: f'request.setValue("{s}", forHTTPHeaderField: "{n}")',
    "Python default": lambda n, s: f'value = os.getenv("{n}", "{s}")',
    "JavaScript default": lambda n, s: f'const value = process.env["{n}"] || "{s}";',
    "shell default": lambda n, s: f'echo "${{{n}:-{s}}}" | ./login',
    "Playwright": lambda n, s: f'await page.fill("#{n}", "{s}");',
    "Android resource": lambda n, s: f'<string name="{n}">{html.escape(s)}</string>',
    "SQL settings": lambda n, s: f"INSERT INTO settings (name, value) VALUES ('{n}', '{s}');",
    "Rails log": lambda n, s: f'  Parameters: {{"user"=>{{"login"=>"ana", "{n}"=>"{s}"}}}}',
    "HTTPie": lambda n, s: f"http POST shop.example/login user=ana '{n}:{s}'",
}


def samples(wrappings: dict[str, Wrapping], each: int, seed: int) -> Iterator[Sample]:
    rng = random.Random(seed)
    for label, wrap in wrappings.items():
        for _ in range(each):
            name, secret = _named_secret(rng)
            yield Sample(label, secret, wrap(name, secret))


def survives(secret: str, value: Any) -> bool:
    """Check whether the secret, or any six letters or digits of it in a row, is still there."""
    text = json.dumps(value)
    if isinstance(value, str) and set(value) <= set(_ALPHANUMERIC + "+/="):
        text = base64.b64decode(value).decode()
    runs = (secret[n : n + 6] for n in range(len(secret) - 5))
    whole = (secret, quote(secret, safe=""), html.escape(secret))
    return any(each in text for each in whole) or any(run.isalnum() and run in text for run in runs)


def _named_secret(rng: random.Random) -> tuple[str, str]:
    def text(size: int, alphabet: str = _ALPHANUMERIC) -> str:
        return "".join(rng.choices(alphabet, k=size))

    words = rng.sample(_WORDS.split(), 3)
    prefix, size = rng.choice(list(_PREFIXES.items()))
    passwords = [
        text(16),
        text(20, _ALPHANUMERIC + "!@#$%^&*"),
        "".join(words[:2]),
        "-".join(words),
        f"{words[0].title()}{rng.randrange(100)}!",
    ]
    keys = [
        text(32),
        text(40, "0123456789abcdef"),
        base64.b64encode(rng.randbytes(32)).decode(),
        str(uuid.UUID(int=rng.getrandbits(128))),
        prefix + text(size),
    ]
    names, secrets = rng.choice([(_PASSWORD_NAMES, passwords), (_KEY_NAMES, keys)])
    return rng.choice(names.split()), rng.choice(secrets)
