import pytest

from handoff_workbench.client import InvalidInput, Template
from handoff_workbench.core.authoring.drafts import PacketDraft

REVIEW = Template.parse("""
name: review
parameters:
  repo: {example: shop}
  verb: {default: read}
  team: {default: dev}
  owner: {default: ana@acme.example}
  region: {default: eu}
  pages: {default: 10}
authority:
  allow:
    - capabilities: ["repo.{verb}"]
      resources: ["repo://acme/{repo}/**", "https://api-{region}.acme.example/v1"]
      recipients: ["{team}@acme.example", "{owner}"]
      arguments: {label: {one_of: ["{repo}"]}, pages: {max: "{pages}"}}
  deny: repo.delete
  budget: {calls: 40, turns: 3}
  expires: 2h
""").after(0)


def test_values_fill_the_template_and_numbers_stay_numbers():
    (rule,) = REVIEW.fill({"repo": "shop.js", "pages": 3}).allow
    assert rule.resources == ("https://api-eu.acme.example/v1", "repo://acme/shop.js/**")
    assert (rule.arguments["label"].one_of, rule.arguments["pages"].max) == (("shop.js",), 3)


@pytest.mark.parametrize(
    "values",
    [
        *({"repo": each} for each in ("*", "**", "sh*", "shop/../billing", "a/b", "..", ".", "")),
        *({"repo": each} for each in ("%2e%2e", "shop?x", "shop#", " shop", "a\\b", "a\nb")),
        *({"verb": each} for each in ("*", "admin.delete", "read, repo.write")),
        *({"team": each} for each in ("*", "eve@other.example,dev")),
        *({"owner": each} for each in ("*", "*@acme.example", "a@x.example b@y.example")),
        *({"region": each} for each in ("eu.other.example", "eu:80", "*")),
        {"pages": "10}, free: {min: 1"},
        {"repos": "shop"},
    ],
    ids=str,
)
def test_a_value_cannot_add_a_wildcard_or_a_segment(values):
    with pytest.raises(InvalidInput, match="the template review"):
        REVIEW.fill({"repo": "shop"} | values)


def test_a_value_is_never_read_as_a_placeholder():
    assert "repo://acme/{team}/**" in REVIEW.fill({"repo": "{team}"}).allow[0].resources


@pytest.mark.parametrize(
    ("parameters", "line", "words"),
    [
        ("{repo: {example: shop}}", 'resources: "r://{rep}"', "line 6: .*did you mean repo"),
        ("{repo: {example: shop}}", "resources: [{repo}]", 'line 6: .*in quotes: "{repo}"'),
        ("{repo: {example: shop}}", 'resources: "r://{repo"', "line 6: .*stray brace"),
        ("{repo: {example: shop}}", 'resorces: "r://{repo}"', 'line 6: .*did you mean "resources"'),
        ("{repo: {example: shop}}", 'resources: "r://a"', "line 2: .*is not used"),
        ("{repo: shop}", 'resources: "r://{repo}"', "line 2: .*example: shop"),
    ],
)
def test_a_malformed_template_is_refused_with_its_line_and_a_fix(parameters, line, words):
    rule = f"  allow:\n    capabilities: a\n    {line}"
    text = f"name: a\nparameters: {parameters}\nauthority:\n{rule}\n  expires: 1h"
    with pytest.raises(InvalidInput, match=words):
        Template.parse(text)


def test_a_packet_narrows_its_template_key_by_key():
    narrowing = {"budget": {"calls": 5}, "deny": "repo.push", "expires": "10m"}
    choice = {"name": "review", "with": {"repo": "shop"}}
    draft = PacketDraft.of(
        {"to": "eve", "goal": "Read", "template": choice, "authority": narrowing}
    )
    wanted = draft.wanted(REVIEW)
    assert (wanted.counters, wanted.deny) == (
        {"calls": 5, "turns": 3},
        ("repo.delete", "repo.push"),
    )
    assert (wanted.allow, wanted.expires.seconds) == (REVIEW.fill({"repo": "shop"}).allow, 600)


async def test_the_service_holds_a_packet_to_the_template_that_it_names(tenant):
    everything = {"capabilities": "*", "resources": "**", "recipients": "*"}
    grant = await tenant.grant(
        "admin", "triage", {"allow": everything, "expires": "1d", "depth": 3}
    )

    def creating(start=REVIEW, **narrowing):
        choice = {"name": "review", "with": {"repo": "shop"}}
        return tenant.sign_create(parent=grant, template=choice, start=start, authority=narrowing)

    await tenant.refused(creating(), "not_found")
    await tenant.refused(
        tenant.signers["ana"].command("set_template", template=REVIEW), "not_allowed"
    )
    await tenant.by_admin("set_template", template=REVIEW)
    await tenant.refused(
        tenant.signers["admin"].command("set_template", template=REVIEW), "stale_version"
    )
    await tenant.refused(creating(REVIEW.replace(description="Not the signed one")), "not_found")
    for wider in (
        {"allow": everything},
        {"budget": {"calls": 41}},
        {"expires": "3h"},
        {"depth": 1},
    ):
        assert (
            "than the template review"
            in (await tenant.refused(creating(**wider), "exceeds_authority")).detail
        )
    await tenant.by_admin("set_template", template=REVIEW.replace(version=2))
    assert (await tenant.accepted(creating(expires="1h"))).packet.template.version == 1
