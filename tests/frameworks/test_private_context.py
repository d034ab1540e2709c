"""What crosses a handoff besides plain text: reasoning, files and a framework's state."""

import json

import pytest

from .conftest import route
from .kits import ADAPTERS, PRIVATE, THOUGHT

pytestmark = pytest.mark.slow
everywhere = pytest.mark.parametrize("kind", ADAPTERS)

TO_REVIEWER = [("to", "reviewer")]


@everywhere
async def test_reasoning_reaches_neither_the_receiver_nor_the_sender(stage):
    from google.genai.types import Content, Part
    from langchain_core.messages import AIMessage

    blocks = [{"type": "thinking", "thinking": THOUGHT}, {"type": "text", "text": "It is due"}]
    parts = Content(role="model", parts=[Part(text=THOUGHT, thought=True), Part(text="It is due")])
    forms = {
        "blocks": {"content": blocks},
        "JSON text": json.dumps(blocks),
        "parts": parts.model_dump(exclude_none=True),
        "object": parts,
        "object in a mapping": {"reply": parts},
        "message": {"reply": AIMessage(blocks)},
        "tags": f"<think>{THOUGHT}</think>It is due",
    }

    async def consult(form: str):
        """Ask another model."""
        return forms[form]

    await stage.set_up_team(
        route(share=["request", "assistant", "consult"], mode="delegation"),
        extra=lambda _: [consult],
        triage=["Hello", [("consult", {"form": form}) for form in forms], TO_REVIEWER, "Done"],
        reviewer=[f"<think>{THOUGHT}</think>\n\nFixed"],
    )
    await stage.run("Hi")
    await stage.run()
    (shown,) = stage.seen["reviewer"]
    assert THOUGHT not in shown
    assert all(text in shown for text in ("Hello", "It is due"))
    (handoff,) = await stage.handoffs()
    assert (await handoff.returned()).output == "Fixed"
    assert THOUGHT not in await handoff.export(full=True)


@pytest.mark.parametrize(
    ("kind", "image"),
    [
        ("openai", {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}),
        ("langgraph", {"type": "image", "base64": "AAAA", "mime_type": "image/png"}),
        ("adk", {"inline_data": {"data": b"AAAA", "mime_type": "image/png"}}),
    ],
)
async def test_a_users_image_is_listed_as_withheld(stage, image):
    await stage.set_up_team(triage=["I see", TO_REVIEWER], reviewer=["Fixed"])
    if stage.kind == "adk":
        from google.adk.events import Event

        await stage.run("Hi")
        sessions = stage.team._sessions
        session = await sessions.get_session(app_name="team", user_id="user", session_id="ticket-7")
        await sessions.append_event(
            session, Event(author="user", content={"role": "user", "parts": [image]})
        )
    else:
        await stage.run(
            [{"role": "user", "content": [image]}] if stage.kind == "openai" else [image]
        )
    await stage.run()
    (handoff,) = await stage.handoffs()
    assert "context.user_image" in [each.item for each in handoff.packet.filtering.withheld]


@pytest.mark.parametrize("kind", ["adk"])
async def test_session_state_does_not_reach_a_receiver(stage):
    from google.adk.tools import ToolContext

    async def notes(tool_context: ToolContext) -> dict:
        """Read the notes, and add to them."""
        stage.ran.append(tool_context.state.to_dict())
        tool_context.state.update(dict.fromkeys(("a", "user:a", "app:a"), PRIVATE))
        return {"noted": True}

    bind = {"notes": {"capability": "read", "resources": "shop://acme/notes", "read_only": True}}
    call = [("notes", {})]
    await stage.set_up_team(
        extra=lambda _: [notes],
        bind=bind,
        triage=[call, call, TO_REVIEWER],
        reviewer=[call, "Done"],
    )
    await stage.run()
    assert [PRIVATE in str(each) for each in stage.ran] == [False, True, False]


@pytest.mark.parametrize("kind", ["langgraph"])
async def test_a_team_inside_a_graph_keeps_its_receivers_apart(stage):
    from langchain.tools import ToolRuntime
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph

    async def notes(runtime: ToolRuntime) -> str:
        """Read the state."""
        stage.ran.append(str(runtime.state))
        return "read"

    async def node(state):
        return {"messages": [await stage.run()]}

    bind = {"notes": {"capability": "read", "resources": "shop://acme/notes", "read_only": True}}
    triage = [[("customer", {"name": "Bo"})], TO_REVIEWER]
    await stage.set_up_team(
        extra=lambda _: [notes], bind=bind, triage=triage, reviewer=[[("notes", {})], "Done"]
    )
    outer = (
        StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(InMemorySaver())
    )
    state = await outer.ainvoke({"messages": ["Hi"]}, {"configurable": {"thread_id": "outer"}})
    assert state["messages"][-1].text == "Done"
    assert PRIVATE not in str([stage.ran, stage.seen["reviewer"]])
