"""Migrating and moving the ledger, secrets in files, and a Temporal that asks who is there."""

import re
import secrets
from base64 import b64encode
from contextlib import contextmanager

import psycopg
import pytest
import trustme

from handoff_workbench.core.base.errors import InvalidInput
from handoff_workbench.service.errors import CannotRun
from handoff_workbench.service.settings import read_settings
from handoff_workbench.service.temporal_client import connect, connect_now_or_later, open_client
from handoff_workbench.service.temporal_health import namespace_fault

from ..fake_servers import free_port
from ..live import eventually
from ..programs import ROOT, handoff_id_in, run, run_json, up
from ..servers import caddy

pytestmark = pytest.mark.slow


def test_a_ledger_moves_to_postgresql_and_its_open_handoff_goes_on(new_database, tmp_path):
    (tmp_path / "url").write_text(new_database() + "\n")
    there = {"HANDOFF_DATABASE_URL_FILE": str(tmp_path / "url"), "cwd": tmp_path}
    with up():
        run("handoff quickstart mine", cwd=tmp_path)
        name = handoff_id_in(run("handoff create mine/packet.yaml", cwd=tmp_path).stdout)
        run(["audit"])  # which keeps a checkpoint
        assert "already running" in run(["move-ledger"], 3, **there).stderr
    assert run_json(["move-ledger"], **there)["events"] == 7
    assert "HANDOFF_DATABASE_URL" in run(["up", "--port=0"], 3).stderr
    with up(HANDOFF_DATABASE_URL_FILE=str(tmp_path / "url")):
        steps = f"handoff approve {name} --yes && python mine/receiver.py"
        run(f"{steps} && handoff verify {name} --as triage && handoff audit --replay", cwd=tmp_path)

    other = {"HANDOFF_HOME": str(tmp_path / "other")}
    run(["init"], **other)
    assert "holds a ledger already" in run(["move-ledger"], 2, **there | other).stderr
    assert (tmp_path / "other/service/ledger.db").exists()


def test_a_process_among_many_refuses_another_format_and_changes_none(new_database):
    address = new_database()
    settings = {"HANDOFF_DATABASE_URL": address, "HANDOFF_TEMPORAL_ADDRESS": "127.0.0.1:1"}
    assert "handoff migrate" in run(["worker"], 3, **settings).stderr
    with psycopg.connect(address, autocommit=True) as db:
        assert db.execute("SELECT to_regclass('tenants')").fetchone() == (None,)
        assert address.split(":")[2].split("@")[0] not in run(["migrate"], **settings).stdout
        assert "has no tenant yet" in run(["worker"], 3, **settings).stderr
        db.execute("UPDATE alembic_version SET version_num = 'v99'")
    for command in ("worker", "migrate"):
        assert "newer release" in run([command], 3, **settings).stderr


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\xef\xbb\xbfsesame\r\n", None),
        (b"", "the value alone"),
        (b"sesame\nmore", "the value alone"),
        ("sesame".encode("utf-16"), "in UTF-8"),
        (None, "cannot read"),
    ],
)
def test_a_secret_in_a_file(tmp_path, monkeypatch, content, words):
    if content is not None:
        (tmp_path / "token").write_bytes(content)
    monkeypatch.setenv("HANDOFF_OPA_TOKEN_FILE", str(tmp_path / "token"))
    if words is None:
        assert read_settings().opa_token.get_secret_value() == "sesame"
        monkeypatch.setenv("HANDOFF_OPA_TOKEN", "other")
    with pytest.raises(InvalidInput, match=f"HANDOFF_OPA_TOKEN_FILE.*{words or 'both set'}"):
        read_settings()


@contextmanager
def guarded_by_caddy(address, folder):
    """It wants a client's certificate and a key. Only the key `operator` may register."""
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name in ("localhost", "client"):
        issued = authority.issue_cert(name)
        issued.private_key_and_cert_chain_pem.write_to_path(folder / f"{name}.pem")
    (folder / "Caddyfile").write_text(f"""{{
        admin off
        auto_https off
    }}
    https://localhost:{port} {{
        bind 127.0.0.1
        tls {folder}/localhost.pem {folder}/localhost.pem {{
            client_auth {{
                trusted_ca_cert_file {folder}/ca.pem
            }}
        }}
        @worker {{
            header Authorization "Bearer worker"
            not path *OperatorService*
        }}
        @operator header Authorization "Bearer operator"
        route {{
            reverse_proxy @worker h2c://{address}
            reverse_proxy @operator h2c://{address}
            respond 403
        }}
    }}""")
    with caddy(folder):
        yield f"localhost:{port}"


async def test_temporal_by_mtls_and_an_api_key(
    service, temporal_binary, tmp_path, monkeypatch, caplog
):
    namespace = secrets.token_hex(4)
    run(f"{temporal_binary} operator namespace create -n {namespace} --address {service.address}")
    with guarded_by_caddy(service.address, tmp_path) as address:
        given = {
            "HANDOFF_TEMPORAL_ADDRESS": address,
            "HANDOFF_TEMPORAL_NAMESPACE": namespace,
            "HANDOFF_TEMPORAL_TLS_CA": str(tmp_path / "ca.pem"),
            "HANDOFF_TEMPORAL_TLS_CERT": str(tmp_path / "client.pem"),
            "HANDOFF_TEMPORAL_TLS_KEY": str(tmp_path / "client.pem"),
            "HANDOFF_TEMPORAL_API_KEY": "worker",
        }
        for name, value in given.items():
            monkeypatch.setenv(name, value)
        settings = read_settings()
        for lacking in (["tls_ca"], ["tls_cert", "tls_key"], ["api_key"]):
            without = settings.model_copy(update={f"temporal_{it}": None for it in lacking})
            with pytest.raises(CannotRun, match="Cannot use Temporal"):
                await connect(address, without)
            assert await namespace_fault(await connect_now_or_later(address, without))
        assert "InvalidCertificate" in caplog.text
        assert "PermissionDenied" in caplog.text
        with pytest.raises(InvalidInput, match="invalid port number"):
            await connect_now_or_later("localhost:99999", settings)
        with pytest.raises(CannotRun, match="lacks the search attributes HandoffTenant"):
            await connect(address, settings)

        run(["register-attributes"], 3)
        run(["register-attributes"], HANDOFF_TEMPORAL_API_KEY="operator")
        temporal = await open_client(address, settings)

        async def all_there():
            return not await namespace_fault(temporal)

        await eventually(all_there)
        assert (await connect(address, settings)).namespace == namespace


def test_the_doctor_names_each_part_that_has_a_fault(tmp_path):
    def faults(status, **settings):
        checks = run_json(["doctor"], status=status, **settings)["checks"]
        return {each["part"]: each["said"] for each in checks if not each["is_well"]}

    assert "handoff join" in faults(1)["this machine"]
    run(["init"])
    assert set(faults(1)) == {"Temporal", "audit log", "this machine"}
    with up():
        assert faults(0) == {}
        down = f"127.0.0.1:{free_port()}"
        run(["destination", "set", "chat", "--slack", f"http://{down}"])
        while "not tried yet" in run(["destination", "list"]).stdout:
            pass
        found = faults(
            1,
            HANDOFF_TASK_QUEUE="mistyped",
            HANDOFF_SMTP_URL=f"smtp://{down}",
            HANDOFF_MAIL_FROM="hw@acme.example",
            HANDOFF_OIDC_ISSUER=f"http://{down}",
            HANDOFF_OIDC_CLIENT_ID="workbench",
        )
        assert set(found) == {"Temporal", "provider", "mail", "notices"}
        assert "No worker has polled mistyped" in found["Temporal"]
    next((tmp_path / "home/service/keys").iterdir()).unlink()
    assert "Restore them" in faults(1)["keys"]


def test_variables_that_kubernetes_sets_are_not_wrong_settings(monkeypatch):
    for name in ("PORT", "PORT_8400_TCP"):
        monkeypatch.setenv(f"HANDOFF_API_{name}", "tcp://10.0.0.1:8400")
    assert read_settings(strictly=True).port == 8400


def test_the_doctor_says_whether_a_payload_key_may_be_dropped(tmp_path):
    old, new = (b64encode(letter * 32).decode() for letter in (b"o", b"n"))
    with up(HANDOFF_PAYLOAD_KEYS=old):
        run("handoff quickstart mine && handoff create mine/packet.yaml", cwd=tmp_path)
        run(["doctor"], HANDOFF_PAYLOAD_KEYS=f"{new},{old}")
        for keys in ({"HANDOFF_PAYLOAD_KEYS": new}, {}):
            assert "Put its key back" in " ".join(run(["doctor"], 1, **keys).stdout.split())


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("HANDOFF_DATABASE_ULR", "postgresql://db/x", "Is it HANDOFF_DATABASE_URL?"),
        ("HANDOFF_PAYLOAD_KEY", "sesame", "Is it HANDOFF_PAYLOAD_KEYS?"),
        ("HANDOFF_PAYLOAD_KEYS", "sesame", "openssl rand"),
        ("HANDOFF_PAYLOAD_KEYS", "", "is empty"),
        ("HANDOFF_NAMESPACE", "ours", "Is it HANDOFF_TEMPORAL_NAMESPACE?"),
        ("HANDOFF_CIPHER", "sesame", "is not a setting"),
        ("HANDOFF_LISTEN", "example.com", "0.0.0.0"),
        ("HANDOFF_TRUSTED_PROXIES", "*", "10.0.0.0/8"),
        ("HANDOFF_LOG_FORMAT", "xml", "json"),
        ("HANDOFF_METRICS_PORT", "tcp://10.0.0.1:9400", "integer"),
        ("HANDOFF_TASK_QUEUE", "it's", "letters"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, name, value, words):
    monkeypatch.setenv(name, value)
    with pytest.raises(InvalidInput, match=name) as error:
        read_settings(strictly=True)
    assert words in str(error.value)
    assert "sesame" not in str(error.value)


def test_no_variable_in_the_manual_is_taken_for_a_misspelling(monkeypatch):
    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    for name in set(re.findall(r"\bHANDOFF_[A-Z_]*[A-Z]\b", manual)):
        monkeypatch.setenv(name, "")
    monkeypatch.delenv("HANDOFF_PAYLOAD_KEYS")
    assert read_settings(strictly=True).port == 8400


def test_a_database_that_does_not_answer_is_named_by_its_setting(tmp_path):
    address = f"postgresql://ana:sesame@127.0.0.1:{free_port()}/ledger"
    done = run("handoff migrate", 3, HANDOFF_DATABASE_URL=address)
    assert "Check HANDOFF_DATABASE_URL" in " ".join(done.stderr.split())
    assert "sesame" not in done.stderr
