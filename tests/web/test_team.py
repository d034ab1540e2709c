"""From `handoff init` to a receipt: four homes and a browser, through Caddy."""

import asyncio
import base64
import hashlib
import json
import re
from contextlib import ExitStack

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ..fake_servers import Receiver, free_port
from ..programs import ROOT, code_blocks, handoff_id_in, run, up
from ..servers import caddy
from .conftest import launched
from .people import Window

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

STARTER = ROOT / "cli" / "starter"


def caddyfile(folder, port, service):
    """The one in the docs, on loopback and with a certificate of ours."""
    (site,) = (
        code for kind, code in code_blocks("docs/how-to/team-setup.md") if kind == "caddyfile"
    )
    site = site.replace("127.0.0.1:8400", service.removeprefix("http://"))
    ours = f"https://localhost:{port} {{\nbind 127.0.0.1\ntls {folder}/site.pem {folder}/site.pem"
    return "{\nadmin off\nauto_https off\n}\n" + site.replace("handoffs.example.com {", ours)


def certify(folder):
    """Returns the hash by which Chromium is told to trust it."""
    authority = trustme.CA()
    site = authority.issue_cert("localhost")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    site.private_key_and_cert_chain_pem.write_to_path(folder / "site.pem")
    key = x509.load_pem_x509_certificate(site.cert_chain_pems[0].bytes()).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
    return base64.b64encode(digest.digest()).decode()


async def test_a_team_gets_to_a_receipt_and_no_private_key_reaches_the_server(tmp_path):
    pinned, port, chat = certify(tmp_path), free_port(), Receiver()
    origin = f"https://localhost:{port}"
    server = {"HANDOFF_HOME": str(tmp_path / "service"), "HANDOFF_PUBLIC_URL": origin}

    async def at(home, line, status=0, **more):
        own = {"HANDOFF_HOME": str(tmp_path / home), "SSL_CERT_FILE": str(tmp_path / "ca.pem")}
        done = await asyncio.to_thread(run, line, status, cwd=tmp_path, **own | more)
        return done.stderr if status else done.stdout

    def joining(printed):
        return re.search("handoff join .*", printed)[0]

    await at("ana", "handoff identity new ana --first-admin")
    founded = await at("service", "handoff init ana/keys/ana.first-admin.json", **server)
    await chat.up()
    with ExitStack() as stack:
        said = (await asyncio.to_thread(stack.enter_context, up(**server))).said
        (tmp_path / "Caddyfile").write_text(caddyfile(tmp_path, port, said["url"]))
        stack.enter_context(caddy(tmp_path))

        assert "certificate" in await at("ana", joining(founded), 3, SSL_CERT_FILE="")
        assert "first admin" in await at("triage", joining(founded), 2)
        await at("ana", joining(founded))
        for agent in ("triage", "reviewer"):
            await at(agent, joining(await at("ana", f"handoff invite {agent} --agent")))
        await at("ana", f"handoff grant triage {STARTER}/grant.yaml")
        link = re.search(r"https://\S+#\S+", await at("ana", "handoff invite omar --role approver"))

        async with launched(f"--ignore-certificate-errors-spki-list={pinned}") as chromium:
            omar = await Window.opened(chromium)
            await omar.sign_in(link[0])
            (session,) = await omar.page.context.cookies()
            assert (session["secure"], session["name"][:7]) == (True, "__Host-")
            await at("ana", f"handoff destination set omar --slack {chat.url()} --audience omar")
            name = handoff_id_in(await at("triage", f"handoff create {STARTER}/packet.yaml"))
            await omar.page.goto(
                re.search(r"<(.*)\|", json.loads((await chat.has(2)).sent)["text"])[1]
            )
            await omar.press("Approve", exact=True)
            await at("reviewer", f"python {STARTER}/receiver.py")
        await at("triage", f"handoff verify {name} && handoff export {name} --out bundle.json")
        assert "delivered" in await at("ana", "handoff destination list")
    await chat.down()

    report = await at("reviewer", "handoff verify-bundle bundle.json")
    assert "with its receipt" in report
    assert "1 by a passkey" in report
    held = b"".join(it.read_bytes() for it in (tmp_path / "service").rglob("*") if it.is_file())
    keys = {it.stem: json.loads(it.read_text())["priv"] for it in tmp_path.glob("*/keys/*.key")}
    assert sorted(keys) == ["ana", "reviewer", "triage"]
    assert not (tmp_path / "service" / "keys").exists()
    for seeds in keys.values():
        assert seeds.encode() not in held
        assert base64.urlsafe_b64decode(seeds + "==")[:32] not in held
