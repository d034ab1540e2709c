"""Notices, to a real mail server and a webhook's receiver."""

import asyncio
import json
import ssl

import pytest
import trustme
from aiosmtpd.smtp import AuthResult
from pydantic import SecretStr
from standardwebhooks import Webhook, WebhookVerificationError

from handoff_workbench.activities import delivery, messages
from handoff_workbench.client import InvalidInput, Refused
from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.base.text import quoted
from handoff_workbench.core.views.notices import Notice

from ..fake_servers import MailServer, Receiver
from ..live import eventually, serving

pytestmark = pytest.mark.slow

ORIGIN = "https://handoffs.example.com"
HOSTILE = (
    "<!channel> <https://evil.example|hi> =?utf-8?q?=0D=0ABcc:_x?=\r\nBcc: e@evil.example\u202e é"
)
KINDS = ["handoff.approval_needed", "handoff.reminder", "handoff.escalated", "handoff.ended"]


@pytest.fixture
async def receiver():
    it = Receiver()
    await it.up()
    yield it
    if it.hangs:
        it.hangs.set()
    await it.down()


@pytest.fixture
async def mail():
    it = MailServer()
    yield it
    await it.down()


@pytest.fixture
async def team(service, place, mail, tmp_path):
    """A tenant on a service that has a mail server."""
    smtp = {"smtp_url": SecretStr(f"smtp://127.0.0.1:{mail.port}"), "mail_from": "hw@acme.example"}
    async with (
        serving(service.address, place, own_queue=True, public_url=ORIGIN, **smtp) as own,
        own.tenant(tmp_path / "home") as live,
    ):
        yield live


async def troubles(live, wanted):
    async def seen():
        found = [each.last for each in await live.client("admin").destinations()]
        return all(found) and all(map(wanted, (each.trouble for each in found))) and found

    return [each.trouble for each in await eventually(seen)]


def said(request):
    return json.loads(request.sent)


@pytest.mark.on_both_databases
async def test_each_kind_arrives_everywhere_also_after_an_outage(team, receiver, mail):
    admin = team.client("admin")
    await receiver.down()
    secret = await admin.set_destination("hook", "webhook", receiver.url())
    await admin.set_destination("chat", "slack", receiver.url("/chat"))
    await admin.set_destination("list", "email", "all@acme.example")
    bounds = {"remind": "2s", "approval": "4s"}
    handoff = await team.do(team.tenant.sign_create(goal=HOSTILE, context="private", bounds=bounds))
    await team.reaches(handoff, "escalated")
    assert all("cannot be reached" in each for each in await troubles(team, bool))
    await eventually(lambda: has_started(team, "handoff.escalated"))
    await (await team.client("ana").get(handoff.id)).cancel("a private reason")
    await receiver.up()
    await mail.up()
    await receiver.has(10)
    await mail.has(5)
    assert await troubles(team, lambda it: it is None) == [None] * 3

    hooks = [each for each in receiver.got if each.url.path == "/hook"]
    notices = {
        it["type"]: it["data"]
        for it in (Webhook(secret).verify(h.sent, dict(h.headers)) for h in hooks)
    }
    assert sorted(notices) == sorted([*KINDS, "destination.set"])
    people = [["admin", "omar", "pia"]] * 2 + [["ana"]] * 2
    assert [notices[kind]["people"] for kind in KINDS] == people
    assert notices[KINDS[0]]["link"] == f"{ORIGIN}/handoffs/{handoff.id}/request"
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(hooks[0].sent + b" ", dict(hooks[0].headers))

    chats = [said(each)["text"] for each in receiver.got if each.url.path == "/chat"]
    for words in ("reviewer needs an approver", "still needs", "escalated to ana", "as cancelled"):
        assert sum(words in text and handoff.id in text for text in chats) == 1
        (letter,) = [each for each in mail.got if words in each["Subject"]]
        assert handoff.id in letter.get_content()
        assert (letter.recipients, letter["Bcc"]) == (["all@acme.example"], None)
    everything = [*(h.sent.decode() for h in receiver.got), *(m.get_content() for m in mail.got)]
    assert "private" not in str(everything)


async def has_started(live, kind):
    query = f"TaskQueue = '{live.service.deps.settings.task_queue}-notices'"
    runs = [each.id async for each in live.service.outside.list_workflows(query)]
    described = [await live.service.outside.get_workflow_handle(it).describe() for it in runs]
    return any([kind in await each.static_summary() for each in described])


async def test_they_go_only_to_those_who_can_act(live, receiver):
    admin, tenant = live.client("admin"), live.tenant
    await tenant.by_admin("amend", identity="pia", add_groups=["finance"])
    rule = {"name": "money", "approve": {"group": "finance"}}
    await tenant.set_policy(actions=[rule], handoffs=[rule | {"name": "all"}])
    for name, only in {
        "omar": {"audience": ["omar"]},
        "finance": {"audience": ["group:finance"]},
        "endings": {"occasions": ["ending"]},
    }.items():
        await admin.set_destination(name, "webhook", receiver.url(f"/{name}"), **only)
    await receiver.has(3)

    paid = {"amount": "5 USD", "recipients": "bo@acme.example", "arguments": {"iban": "private"}}
    action = await live.do(tenant.sign_reserve(await tenant.funded(10), **paid))
    asked = await receiver.has(4)
    assert (asked.url.path, said(asked)["type"]) == ("/finance", "action.approval_needed")
    assert said(asked)["data"]["link"].endswith(f"/actions/{action.id}")
    assert b"private" not in asked.sent
    handoff = await live.do(tenant.sign_create())
    await receiver.has(5)
    await live.do(tenant.sign("pia", "deny", handoff))
    await receiver.has(6)
    assert [each.url.path for each in receiver.got[3:]] == ["/finance", "/finance", "/endings"]


async def test_a_redirect_is_not_followed_and_a_failure_is_tried_again_as_the_same(live, receiver):
    admin = live.client("admin")
    receiver.status, receiver.headers = 307, {"Location": receiver.url("/elsewhere")}
    await admin.set_destination("hook", "webhook", receiver.url())
    assert await troubles(live, bool) == ["it answered 307, and no redirect is followed; given up"]
    receiver.status = 500
    await admin.set_destination("hook", "webhook", receiver.url())
    await receiver.has(3)
    assert {each.url.path for each in receiver.got} == {"/hook"}
    first, second, third = (each.headers["webhook-id"] for each in receiver.got[:3])
    assert first != second == third
    await admin.remove_destination("hook")
    await live.service.outside.get_workflow_handle(third).result()
    assert await admin.destinations() == []


async def test_a_destination_that_hangs_holds_no_handoff_up(live, receiver):
    receiver.hangs = asyncio.Event()
    for number in range(delivery.MAX_DELIVERIES):
        await live.client("admin").set_destination(f"h{number}", "slack", receiver.url())
    await receiver.has(delivery.MAX_DELIVERIES)
    handoff = await live.do(live.tenant.sign_create())
    await live.do(live.tenant.sign("omar", "deny", handoff))
    assert not any(each.last for each in await live.client("admin").destinations())
    for number in range(delivery.MAX_DELIVERIES):
        await live.client("admin").remove_destination(f"h{number}")


async def test_only_an_admin_sets_or_sees_one_and_its_address_stays_out_of_the_log(live, receiver):
    admin, omar, address = live.client("admin"), live.client("omar"), receiver.url("/T0/sesame")
    secret = await admin.set_destination("hook", "webhook", address)
    for refused in (
        omar.set_destination("mine", "slack", address),
        omar.remove_destination("hook"),
        omar.destinations(),
    ):
        with pytest.raises(Refused, match="only an admin"):
            await refused
    shown = [(await live.get("admin", it)).text for it in ("/v1/destinations", "/v1/log/entries")]
    assert "destination_set" in shown[1]
    assert not any(each in str(shown) for each in ("sesame", secret))
    await admin.remove_destination("hook")
    assert "sesame" not in str(live.tenant.record())


@pytest.mark.parametrize(
    ("kind", "address", "only", "words"),
    [
        ("email", "a@acme.example, b@acme.example", {}, "one plain mail address"),
        ("email", "a@acme.example\nBcc: b", {}, "one plain mail address"),
        ("slack", "file:///etc/passwd", {}, "not a URL"),
        ("webhook", "hooks.example.com/x", {}, "not a URL"),
        ("email", "a@acme.example", {"audience": ["omra"]}, "did you mean omar"),
        ("email", "a@acme.example", {"audience": ["group:legal"]}, "nobody is in legal"),
        ("email", "a@acme.example", {"occasions": ["approvals"]}, "approval"),
    ],
)
async def test_a_mistaken_destination_is_refused(live, kind, address, only, words):
    with pytest.raises((InvalidInput, Refused), match=words):
        await live.client("admin").set_destination("it", kind, address, **only)


def hostile_notice():
    return Notice(type="t", at=now(), headline="It waits", link=ORIGIN, about=quoted(HOSTILE, 200))


def test_an_agents_words_stay_text_in_a_chat():
    message = messages.for_slack(hostile_notice())
    words, link = (each["text"] for each in message["blocks"])
    assert (words["type"], "&lt;!channel&gt;" in words["text"]) == ("plain_text", True)
    assert not {"<", "\r", "\u202e"} & set(words["text"])
    assert "evil" not in message["text"] + link["text"]


async def test_mail_goes_by_starttls_with_a_login_and_an_agents_words_stay_text(
    mail, monkeypatch, tmp_path
):
    server = delivery.MailServer("hw@acme.example", "127.0.0.1", mail.port, False, "hw", "sesame")
    notice = hostile_notice()
    letter = messages.for_mail(notice, "id", server.sender, "omar@acme.example")
    monkeypatch.setattr(delivery, "LOOPBACK_HOSTS", ())
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)

    def check(*given):
        return AuthResult(success=tuple(given[-1]) == (b"hw", b"sesame"))

    await mail.up(tls_context=tls, require_starttls=True, auth_required=True, authenticator=check)
    with pytest.raises(ssl.SSLCertVerificationError):
        await asyncio.to_thread(server.send, letter, "omar@acme.example")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    await asyncio.to_thread(server.send, letter, "omar@acme.example")
    (got,) = mail.got
    assert got["Subject"] == f"It waits: {notice.about}"
    assert (got["Bcc"], got.recipients) == (None, ["omar@acme.example"])


async def test_what_waits_for_one_audience_does_not_go_to_the_next(live, receiver):
    admin, receiver.status = live.client("admin"), 500
    await admin.set_destination("it", "webhook", receiver.url("/omar"), audience=["omar"])
    waiting = (await receiver.has(1)).headers["webhook-id"]
    await admin.set_destination("it", "webhook", receiver.url("/ana"), audience=["ana"])
    await live.service.outside.get_workflow_handle(waiting).result()
    assert {it.url.path for it in receiver.got if it.headers["webhook-id"] == waiting} == {"/omar"}
    await admin.remove_destination("it")
