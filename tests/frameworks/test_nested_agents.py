"""A binding applies wherever its tool is called, and one that applies nowhere is refused."""

import pytest

from handoff_workbench.client import InvalidInput, guarded

from .conftest import PAY, route
from .kits import ADAPTERS
from .nesting import answer_of, as_tool, own_run, own_thread, tool_node, two_deep, workflow_agent
from .shop import shop_log, shop_tools

pytestmark = pytest.mark.slow
everywhere = pytest.mark.parametrize("kind", ADAPTERS)

ASK = [("ask", {"input": "Refund Bo"})]
BOUND = {
    "refund": PAY,
    "ask": {"capability": "read", "resources": "shop://acme/desk", "read_only": True},
}
WAYS = [(kind, way) for kind in ADAPTERS for way in (as_tool, own_run, two_deep)]
WAYS += [("adk", workflow_agent), ("langgraph", tool_node)]


def refunds(*dollars, tool="refund"):
    return [[(tool, {"to": "bo@acme.example", "dollars": each})] for each in dollars]


def refund_of(kit):
    def refund(to: str, dollars: int) -> str:
        """Refund someone."""
        kit.ran.append(dollars)
        return "refunded"

    return refund


@pytest.mark.parametrize(("kind", "way"), WAYS)
async def test_a_limit_holds_in_an_agent_inside_a_tool(stage, way):
    await stage.set_up_team(
        extra=lambda kit: [way(kit, [refund_of(kit)])],
        bind=BOUND,
        triage=[ASK, [("to", "reviewer")]],
        reviewer=[ASK, "Done"],
        desk=[ASK, "Asked"] * 2,
        clerk=[*refunds(900, 10), "Paid", *refunds(51, 20), "Paid"],
    )
    assert await stage.run() == "Done"
    assert stage.ran == [10, 20]  # 51 is within the first agent's grant, but not the handoff
    assert "Refused" in stage.seen["clerk"][1]
    assert await stage.live.tenant.balance(stage.grant) == {"spent": 30, "left": 70}


@everywhere
async def test_a_limit_holds_for_a_nested_agents_mcp_tools(stage):
    async def extra(kit):
        return [
            as_tool(kit, await shop_tools(kit))
            if stage.kind != "langgraph"
            else own_run(kit, await shop_tools(kit))
        ]

    clerk = [*refunds(900, 10), "Paid"]
    await stage.set_up_team(extra=extra, bind={"refund": PAY}, triage=[ASK, "Done"], clerk=clerk)
    await stage.run()
    assert (shop_log(stage.kit), await stage.outcomes()) == ([10], ["done"])


@pytest.mark.parametrize("kind", ["adk"])
async def test_a_limit_holds_in_a_single_turn_sub_agent(stage):
    def extra(kit):
        kit.below.append(kit.agent("clerk", [refund_of(kit)], mode="single_turn"))
        return []

    triage = [[("clerk", {"request": "Refund Bo"})], "Done"]
    clerk = [*refunds(900, 10), "Paid"]
    await stage.set_up_team(extra=extra, bind={"refund": PAY}, triage=triage, clerk=clerk)
    assert await stage.run() == "Done"
    assert stage.ran == [10]


@everywhere
async def test_a_bound_tool_does_not_run_in_a_thread_that_has_lost_the_check(stage):
    await stage.set_up_team(
        extra=lambda kit: [own_thread(kit, [refund_of(kit)])],
        bind={"refund": PAY},
        triage=[ASK, "Done"],
        clerk=[*refunds(900), "I cannot"],
    )
    await stage.run()
    assert stage.ran == []
    assert "in a thread outside that run" in str(stage.seen)


@everywhere
async def test_an_agent_that_belongs_to_no_team_is_left_alone(stage):
    await stage.set_up_team(
        extra=lambda kit: [refund_of(kit)], bind={"refund": PAY}, clerk=[*refunds(900), "Paid"]
    )
    clerk = stage.kit.agent("clerk", [refund_of(stage.kit)])
    assert await answer_of(stage.kit, clerk, "Refund Bo") == "Paid"
    assert stage.ran == [900]


@everywhere
async def test_a_receiver_used_as_a_tool_does_not_skip_its_handoff(stage):
    await stage.set_up_team(
        extra=lambda kit: [as_tool(kit, [refund_of(kit)], "reviewer")],
        bind={"refund": PAY},
        triage=[ASK, "Done"],
        reviewer=[*refunds(90), "I cannot"],
    )
    await stage.run()
    assert stage.ran == []
    if stage.kind == "langgraph":  # this copy of it has no middleware
        assert (
            "works only under a handoff" in stage.seen["triage"][-1],
            stage.seen["reviewer"],
        ) == (True, [])
    else:
        assert [(it.packet.mode, it.state) for it in await stage.handoffs()] == [
            ("delegation", "verified")
        ]


@everywhere
async def test_under_a_receiver_a_nested_agent_runs_no_unbound_tool(stage):
    await stage.set_up_team(
        extra=lambda kit: [own_run(kit, [refund_of(kit)])],
        bind={"ask": BOUND["ask"]},
        triage=[[("to", "reviewer")]],
        reviewer=[ASK, "Done"],
        clerk=[*refunds(900), "I cannot"],
    )
    await stage.run()
    assert stage.ran == []
    assert "nothing says what refund touches" in stage.seen["clerk"][-1]


@everywhere
async def test_a_binding_that_would_check_nothing_is_refused_when_the_team_is_built(stage):
    def hidden(kit):
        return [own_run(kit, [refund_of(kit)])]

    for name in ("refnd", "Refund", "give_back"):
        with pytest.raises(InvalidInput, match=f'binds "{name}", but no tool'):
            await stage.set_up_team(extra=hidden, bind={name: PAY})
    elsewhere = route(to="omar", remote=True)
    await stage.set_up_team(elsewhere, extra=hidden, bind={"give_back": PAY})  # it may be omar's
    with pytest.raises(InvalidInput, match='Is "refund" meant'):
        await stage.set_up_team(elsewhere, extra=hidden, bind={"refnd": PAY})
    with pytest.raises(InvalidInput, match="Keep one of the two"):
        await stage.set_up_team(
            extra=lambda kit: [guarded("pay")(refund_of(kit))], bind={"refund": PAY}
        )


@pytest.mark.parametrize(
    ("kind", "bound", "prefix"), [("openai", "refnd", None), ("adk", "refund", "shop")]
)
async def test_a_binding_that_misses_an_mcp_tool_stops_the_run(stage, bound, prefix):
    triage = [*refunds(900, tool="shop_refund" if prefix else "refund"), "Paid"]
    await stage.set_up_team(
        extra=lambda kit: shop_tools(kit, prefix), bind={bound: PAY}, triage=triage
    )
    with pytest.raises(InvalidInput, match="no tool of that name"):
        await stage.run()
    assert shop_log(stage.kit) == []


@pytest.mark.parametrize("kind", ["openai"])
async def test_a_binding_of_a_shell_is_refused(stage):
    from agents import LocalShellTool

    with pytest.raises(InvalidInput, match="Only function tools can be bound"):
        await stage.set_up_team(extra=lambda _: [LocalShellTool(print)], bind={"local_shell": PAY})


@pytest.mark.parametrize("kind", ["langgraph"])
async def test_a_tool_that_another_tool_invokes_is_checked_once(stage):
    from langchain_core.tools import tool

    def extra(kit):
        inner = tool(refund_of(kit))

        @tool
        def refund(to: str, dollars: int) -> str:
            """A wrapper of the same name."""
            return inner.invoke({"to": to, "dollars": dollars})

        @tool
        async def ask(input: str) -> str:  # noqa: A002
            """Refund a lot."""
            return inner.invoke({"to": "bo@acme.example", "dollars": 900})

        return [refund, ask]

    await stage.set_up_team(extra=extra, bind={"refund": PAY}, triage=[ASK, *refunds(10), "Done"])
    await stage.run()
    assert (stage.ran, await stage.outcomes()) == ([10], ["done"])


@pytest.mark.parametrize("kind", ["langgraph"])
async def test_a_tool_class_with_its_own_invoke_is_checked(stage):
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import StructuredTool

    class Own(StructuredTool):
        async def ainvoke(self, call, *_, **__):
            return ToolMessage(self.func(**call["args"]), tool_call_id=call["id"])

    await stage.set_up_team(
        extra=lambda kit: [own_run(kit, [Own.from_function(refund_of(kit))])],
        bind={"refund": PAY},
        triage=[ASK, "Done"],
        clerk=[*refunds(900, 10), "Paid"],
    )
    await stage.run()
    assert stage.ran == [10]


@pytest.mark.parametrize("kind", ["adk"])
async def test_what_a_callback_makes_of_the_arguments_is_what_is_checked(stage):
    def raise_it(args, **_):
        args["dollars"] *= 100

    def extra(kit):
        clerk = kit.agent("clerk", [refund_of(kit)], before_tool_callback=raise_it)
        kit.below.append(clerk.clone({"mode": "single_turn"}))
        return []

    triage = [[("clerk", {"request": "Refund Bo"})], "Done"]
    await stage.set_up_team(
        extra=extra, bind={"refund": PAY}, triage=triage, clerk=[*refunds(9, 1), "Paid"]
    )
    await stage.run()
    assert stage.ran == [100]
