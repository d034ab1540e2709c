"""Sign-in links, as the command line gives them."""

import subprocess

import pytest

from handoff_workbench.core.crypto.keys import PrivateKey

from ..programs import BIN, environment, run, up
from ..web.people import Person

pytestmark = pytest.mark.slow


async def test_login_gives_a_browser_a_key_that_a_later_rotation_leaves_alone(live, handoff):
    link = (await handoff("sign-in omar --as admin")).stdout.strip()
    omar = Person(link.partition("/sign-in")[0])
    async with omar.http:
        assert (await omar.join(link)).is_success
    listed = (await handoff("identity list --as admin")).stdout
    assert (
        f"{live.tenant.signers['omar'].key.public.id}, {omar.key.public.id} (in a browser)"
        in listed
    )

    new = PrivateKey.generate().public
    await live.client("admin").rotate_key(new, of="omar")
    (member,) = await live.client("admin").identities("omar")
    assert member.current_keys == [omar.key.public.id, new.id]


def test_up_prints_a_link_unless_the_first_admins_key_is_locked(tmp_path):
    command = [BIN / "handoff", "up", "--port=0"]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as process:
        try:
            link = next(line.strip() for line in process.stdout if "/sign-in#" in line)
        finally:
            process.terminate()
    assert link.startswith("http://localhost:")
    secret = link.partition("#")[2].encode()
    assert not any(secret in it.read_bytes() for it in tmp_path.rglob("*") if it.is_file())

    run(["key", "protect"], HANDOFF_NEW_PASSPHRASE="a long one")
    with up() as service:
        assert service.said["sign_in"] is None


def test_a_wrong_setting_of_the_web_ui_stops_the_start():
    for name, value in {
        "HANDOFF_PUBLIC_URL": "http://handoffs.example.com",
        "HANDOFF_SANDBOX_LIFE": "2d",
        "HANDOFF_OPA_URL": "http://127.0.0.1:1/v1/data/x",
    }.items():
        assert (
            name in run(["up", "--port=0"], 2, HANDOFF_PUBLIC_DEMO="true", **{name: value}).stderr
        )
