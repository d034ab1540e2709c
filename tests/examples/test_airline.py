"""The airline app in each framework, with and without the lines that adopt signed handoffs."""

import json
import re
import shlex
import subprocess
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

from ..programs import BIN, ROOT, environment, run, run_json

FRAMEWORKS = ["openai_agents", "google_adk", "langgraph", "pydantic_ai"]
MARK = "  # +"

REFUSED = "I may not give you that seat. (seats)\n"
UNCHECKED = "MOVING ABC123 to 2A\nYour seat is now 2A. (seats)\n"
TRANSCRIPT = f"""\
What is your confirmation number? (seats)
Booking ABC123 is for flight 117 to Lisbon. Which seat would you like? (seats)
{UNCHECKED}\
MOVING ABC123 to 14C
Your seat is now 14C. (seats)
You may bring one bag of up to 23 kg. (faq)
Ask me about seats, bags or wifi at any time. (triage)
"""


def source(framework):
    return (ROOT / "examples" / "airline" / f"with_{framework}.py").read_text()


def without_us(code):
    """Remove the marked lines, and move the body of a marked `with` to the left."""
    block = rf"^( *)\S.*:{re.escape(MARK)}\n((?:\1 .*\n)+)"
    code = re.sub(block, lambda it: re.sub(r"(?m)^    ", "", it[2]), code, flags=re.MULTILINE)
    return "".join(line for line in code.splitlines(True) if not line.endswith(f"{MARK}\n"))


def talk(line, approval):
    """Run an app, approve each handoff that it waits for, and return what the passenger sees."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(shlex.split(line), env=environment(), **pipes) as app:
        try:
            log = ""
            for logged in app.stderr:
                log += logged
                for name in re.findall(r"handoff approve (\w+)", logged):
                    run(approval.replace("ID", name), typed="y\n")
            assert (app.wait(), "Traceback" in log) == (0, False), log
            return app.stdout.read()
        finally:
            app.kill()


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_adopting_takes_at_most_five_lines(framework):
    assert 0 < source(framework).count(MARK) <= 5
    assert not re.search("handoff_workbench|SignedHandoffs", without_us(source(framework)))


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_conversation_is_the_same_but_for_the_refused_call(example, framework):
    first, approval, *later = example("airline", typed="y\n")
    lines = [each.replace("openai_agents", framework) for each in (first, *later)]
    signed = "".join(talk(line, approval) for line in lines)
    billed = [each.split() for each in Path("usage.log").read_text().splitlines()]

    Path("plain.py").write_text(without_us(source(framework)))
    messages = [message for line in lines for message in shlex.split(line)[3:]]
    assert talk(shlex.join([f"{BIN}/python", "plain.py", "trip-8", *messages]), "") == TRANSCRIPT
    assert signed == TRANSCRIPT.replace(UNCHECKED, REFUSED)

    (grant,) = run_json(["grants"])["items"]
    handoffs = run_json(["list", "--work", "trip-7"])["items"]
    agents = {each["id"]: each["packet"]["receiver"] for each in handoffs} | {grant["id"]: "triage"}
    assert sorted(agents.values()) == ["editor", "faq", "seats", "triage"]
    assert {each["state"] for each in handoffs} == {"verified"}

    run(["export", grant["id"], "--tree", "--out", "bundle.json"])
    run(["verify-bundle", "bundle.json"])
    bundle = json.loads(Path("bundle.json").read_text())
    assert bundle["receipts"].keys() == {each["id"] for each in handoffs}
    events = [event for entry in bundle["entries"] for event in entry["events"]]
    seats = Counter(it["fact"]["type"] for it in events if agents.get(it["subject"]) == "seats")
    assert (seats["approved"], seats["relayed"]) == (1, 4)
    facts = [each["fact"] for each in events]
    assert [it["refused"] for it in facts if it["type"] == "reported" and it.get("refused")] == [1]

    metered = [each for each in facts if each["type"] == "metered"]
    used = [
        [agents[it["link"]], str(it["input_tokens"]), str(it["output_tokens"])] for it in metered
    ]
    assert used == billed
    costs = [(int(i) * Decimal("0.15") + int(o) * Decimal("0.60")) / 10**6 for _, i, o in billed]
    assert [Decimal(each["cost"].removesuffix(" USD")) for each in metered] == costs
    tokens = sum(int(read) + int(written) for _, read, written in billed)
    assert grant["budget"]["tokens"]["spent"] == tokens
    assert f"{sum(costs).normalize():f} spent" in run(["show", grant["id"], "--tree"]).stdout
