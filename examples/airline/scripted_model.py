"""A stand-in for a language model, behind OpenAI's chat completions API on loopback.

It remembers nothing: each reply follows from the request. It logs each request's tokens to
usage.log, as a provider would for its bill.
"""

import json
import re
import secrets
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Reply = str | tuple[str, Json]
"""An answer, or a tool's name and arguments."""

_CONFIRMATION = re.compile(r"\b[A-Z]{3}\d{3}\b")
_SEAT = re.compile(r"\b(\d\d?)([A-F])\b")
_TOPIC = re.compile("bags|wifi")
_BRIEFED = re.compile(r"^## Instruction from.*?```text\n(.*?)\n```", re.DOTALL | re.MULTILINE)


def serve() -> str:
    """Start the server on a thread, and return its base URL."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


def complete(request: Json) -> tuple[Json, Json]:
    """Return the model's message and its usage."""
    agent = re.findall(r"You are the (\w+) agent", _text(request["messages"][0]))[0]
    reply = _reply(agent, request)
    message: Json = {"role": "assistant", "content": reply}
    if not isinstance(reply, str):
        function = {"name": reply[0], "arguments": json.dumps(reply[1])}
        call = {"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [call]}
    read, written = len(json.dumps(request["messages"])) // 3, len(json.dumps(reply)) // 3
    with Path("usage.log").open("a") as log:
        print(agent, read, written, file=log)
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return message, usage


def deltas(message: Json) -> Iterator[Json]:
    """Split a message as a stream does: its text, or its call's arguments, word by word."""
    yield {"role": "assistant"}
    yield from ({"content": word} for word in re.findall(r"\S+\s*", message["content"] or ""))
    for call in message.get("tool_calls", ()):
        start = {"index": 0, "function": call["function"] | {"arguments": ""}}
        yield {"tool_calls": [call | start]}
        for word in re.findall(r"\S+\s*", call["function"]["arguments"]):
            yield {"tool_calls": [{"index": 0, "function": {"arguments": word}}]}


def _reply(agent: str, request: Json) -> Reply:
    messages = request["messages"]
    tools = {each["function"]["name"]: each["function"] for each in request.get("tools") or ()}
    # ADK quotes other agents in the user's role. A handoff's brief quotes the user's request.
    users = (_text(each) for each in messages if each["role"] == "user")
    said = [[it, *_BRIEFED.findall(it)][-1] for it in users if not it.startswith("For context:")]
    called, result = _last_result(messages)
    topic = _TOPIC.search(said[-1])

    def transfer(to: str) -> Reply:
        name = f"transfer_to_{to}"
        return (name, {}) if name in tools else ("transfer_to_agent", {"agent_name": to})

    if agent == "editor":
        return said[-1].partition(". ")[0] + "."
    if agent == "triage":
        if topic or "seat" in said[-1]:
            return transfer("faq" if topic else "seats")
        return "Ask me about seats, bags or wifi at any time."
    if agent == "faq":
        if called == "read_policy":
            return "editor", dict.fromkeys(tools["editor"]["parameters"]["properties"], result)
        if called == "editor":
            return result
        return ("read_policy", {"topic": topic[0]}) if topic else transfer("triage")
    if called == "find_booking":
        return f"{result} Which seat would you like?"
    if called == "change_seat":
        return result if result.startswith("Your seat") else "I may not give you that seat."
    numbers, seat = _CONFIRMATION.findall(" ".join(said)), _SEAT.search(said[-1])
    if not (seat or "seat" in said[-1] or _CONFIRMATION.search(said[-1])):
        return transfer("triage")
    if not numbers:
        return "What is your confirmation number?"
    if seat:
        return "change_seat", {"confirmation": numbers[-1], "row": int(seat[1]), "letter": seat[2]}
    return "find_booking", {"confirmation": numbers[-1]}


def _last_result(messages: list[Json]) -> tuple[str | None, str]:
    """Return the tool that has just answered, if one has, and what it said."""
    if messages[-1]["role"] != "tool":
        return None, ""
    result = _text(messages[-1])
    wrapped = re.findall(r'"(?:result|text)": ?"(.*?)"', result)  # some frameworks send JSON
    return messages[-2]["tool_calls"][0]["function"]["name"], wrapped[0] if wrapped else result


def _text(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(it.get("text", "") for it in content)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message, usage = complete(request)
        head = {"id": f"chatcmpl-{secrets.token_hex(8)}", "created": 1, "model": request["model"]}
        end = {"index": 0, "finish_reason": "stop" if message["content"] else "tool_calls"}
        if request.get("stream"):
            choices = [{"index": 0, "delta": each} for each in deltas(message)]
            chunks: list[Json] = [{"choices": [each]} for each in (*choices, end | {"delta": {}})]
            if request.get("stream_options", {}).get("include_usage"):
                chunks.append({"choices": [], "usage": usage})
            events = [json.dumps(head | {"object": "chat.completion.chunk"} | it) for it in chunks]
            self._send("text/event-stream", [f"data: {each}\n\n" for each in (*events, "[DONE]")])
        else:
            whole = {"object": "chat.completion", "choices": [end | {"message": message}]}
            self._send("application/json", [json.dumps(head | whole | {"usage": usage})])

    def _send(self, content_type: str, parts: list[str]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        for part in parts:
            self.wfile.write(part.encode())

    def log_message(self, *_: Any) -> None:
        """Keep the requests out of the conversation."""
