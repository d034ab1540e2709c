"""What the tests of apps share: steps for scripted models, policies, and a person's decision."""

TO_REVIEWER, TO_EVE, BACK = [("to", "reviewer")], [("to", "eve")], [("to", "triage")]
CUSTOMER, LOOK = [("customer", {"name": "Bo"})], [("look", {"item": "shop://acme/kettle"})]
LASTING = {"until": "handed_back"}
ALLOW = [{"name": "all", "allow": True}]
ASK_ABOVE_TEN = [{"name": "ask", "when": {"amount": {"over": "10 USD"}}, "approve": {"count": 1}}]
READS = {"capability": "read", "resources": "shop://acme/desk", "read_only": True}
FREE = {"scripted": {"input": "0 USD", "output": "0 USD"}}
SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "F6g7H8"


def pay(dollars, tool="pay"):
    return [(tool, {"to": "bo@acme.example", "dollars": dollars})]


def ask(agent, text="Refund Bo"):
    return [(f"ask_{agent}", {"input": text})]


async def decide(stage, name, verb="approve", *reason):
    omar = stage.live.client("omar")
    await getattr(await (omar.get(name) if name.startswith("h") else omar.action(name)), verb)(
        *reason
    )


async def states(stage):
    return [(it.packet.receiver, it.state) for it in await stage.handoffs()]
