"""Input at ten times each limit: how soon it is refused, and what that does to memory."""

import json
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ..client._local.files import read_file
from ..client._transport.signer import Signer
from ..core.base import limits
from ..core.base.encoding import to_base64
from ..core.base.errors import InvalidInput
from ..core.crypto.keys import PrivateKey
from .stack import Stack, signed_in, throwaway_stack
from .timing import Figures, seconds

ROUNDS = 20
_DIGEST, _HANDOFF = "sha256:" + "0" * 64, "h_" + "a" * 20
_KEY = PrivateKey.generate("Ed25519")
_SIGNED = Signer("nobody", "ana", _KEY).command("cancel", handoff=_HANDOFF)
_FILES = ("FILE_BYTES", "CHECKPOINT_BYTES")


def _many(limit: int, start: str = "n") -> list[str]:
    return [f"{start}{n}" for n in range(10 * limit)]


def _long(limit: int) -> str:
    return "x" * (10 * limit)


def _request(verb: str, attachments: Any = (), times: int = 1, **fields: Any) -> dict[str, Any]:
    """Build a request with a wrong signature, which is fine: limits are checked first."""
    who = {"tenant": "nobody", "signer": "ana", "signer_key": _KEY.public.id}
    payload = who | {"verb": verb, "key": "k", "valid_until": "2099-01-01T00:00:00Z"} | fields
    text = json.dumps(payload, separators=(",", ":"), sort_keys=True)
    envelope = _SIGNED.envelope.plain() | {"payload": to_base64(text.encode())}
    return {"commands": [{"envelope": envelope, "attachments": attachments}] * times}


def _granting(rule: dict[str, Any] | None = None, **more: Any) -> dict[str, Any]:
    authority = {"allow": [{"capabilities": ["a"]} | (rule or {})], "expires": "2099-01-01T00:00Z"}
    return _request("grant", terms={"holder": "bo", "authority": authority | more})


def _policy(rules: list[dict[str, Any]]) -> dict[str, Any]:
    return _request("set_policy", policy={"version": 2, "handoffs": rules})


def _creating(**fields: Any) -> dict[str, Any]:
    packet = {"work": "w", "sender": "ana", "receiver": "bo", "goal": "Go"}
    return _request("create", handoff=_HANDOFF, packet=packet | fields)


def _reserving(resources: list[str]) -> dict[str, Any]:
    terms: dict[str, Any] = {"capability": "a", "resources": resources, "arguments": _DIGEST}
    terms |= dict.fromkeys(("timeout", "settle_within"), 60)
    return _request("reserve", link=_HANDOFF, terms=terms)


def _device() -> str:
    key = ec.generate_private_key(ec.SECP256R1()).public_key()
    return to_base64(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))


def _enrolling(**fields: Any) -> dict[str, Any]:
    identity = {"name": "bo", "kind": "agent", "keys": [_KEY.public.plain()]}
    return _request("enrol", identity=identity | fields)


def requests() -> Iterator[tuple[str, str, bytes]]:
    """Yield each limit's name, a route, and a body ten times over that limit."""
    seen: dict[str, Any] = {"handoff": _HANDOFF, "digest": _DIGEST, "version": 1}
    of_commands: dict[str, Callable[[int], Any]] = {
        "REQUEST_BYTES": _long,
        "COMMAND_BYTES": lambda n: _request("cancel", handoff=_HANDOFF, reason=_long(n)),
        "ATTACHMENT_BYTES": lambda n: _request("cancel", [{"salt": "A" * 43, "value": _long(n)}]),
        "POLICY_BYTES": lambda n: _policy([{"name": "a", "deny": _long(n)}]),
        "TEMPLATE_BYTES": lambda n: _request("set_template", template={"name": _long(n)}),
        "SCHEMA_BYTES": lambda n: _creating(acceptance={"schema": _long(n)}),
        "ACTION_BYTES": lambda n: _reserving(_many(n // 100, "repo://a/" + "x" * 90)),
        "NESTING": lambda n: json.loads("[" * 10 * n + "]" * 10 * n),
        "COMMANDS_PER_REQUEST": lambda n: _request("cancel", times=10 * n, handoff=_HANDOFF),
        "EVIDENCE_ITEMS": lambda n: _request(
            "complete", **seen, output=_DIGEST, evidence=[_DIGEST] * 10 * n
        ),
        "RULES": lambda n: _granting(allow=[{"capabilities": [it]} for it in _many(n)]),
        "PATTERNS": lambda n: _granting({"resources": _many(n)}),
        "PATTERN_LENGTH": lambda n: _granting({"resources": [_long(n)]}),
        "RESOURCE_LENGTH": lambda n: _reserving([_long(n)]),
        "COUNTER_LENGTH": lambda n: _granting(budget={_long(n): 1}),
        "CHAIN_DEPTH": lambda n: _granting(depth=10 * n),
        "CONTRACT_ITEMS": lambda n: _creating(constraints=_many(n)),
        "RETRIES": lambda n: _creating(bounds={"retries": 10 * n}),
        "QUORUM": lambda n: _policy([{"name": "a", "approve": {"count": 10 * n}}]),
        "GROUPS": lambda n: _enrolling(groups=_many(n)),
        "DEVICES": lambda n: _request("amend", identity="bo", add_devices=[_device()] * 10 * n),
        "TEXT_LENGTH": lambda n: _request("cancel", handoff=_HANDOFF, reason=_long(n)),
        "LARGEST_INTEGER": lambda n: _request("claim", **seen | {"version": 10 * n}),
    }
    for name, build in of_commands.items():
        yield name, "/v1/commands", json.dumps(build(getattr(limits, name))).encode()
    yield "TOKEN_REQUEST_BYTES", "/v1/tokens", _long(limits.TOKEN_REQUEST_BYTES).encode()
    yield "FORM_BYTES", "/build/draft", f"goal={_long(limits.FORM_BYTES)}".encode()


async def _over_http(stack: Stack) -> Figures:
    figures, server = Figures(), stack.processes["service"]
    async with signed_in(stack, stack.local.identity) as http:
        for name, path, body in requests():
            answer, before = await http.post(path, content=body), server.memory_info().rss
            took = [await seconds(http.post(path, content=body)) for _ in range(ROUNDS)]
            grown = server.memory_info().rss - before
            figures[name] = _figures(took, grown, answer.json()["detail"])
    return figures


def _from_files(folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in _FILES:
        with (file := folder / name).open("wb") as sparse:
            sparse.truncate(10 * (limit := getattr(limits, name)))
        took, said = [], "it was not refused"
        tracemalloc.start()
        for _ in range(ROUNDS):
            began = time.perf_counter()
            try:
                read_file(file, limit)
            except InvalidInput as error:
                said = str(error).rpartition(": ")[2]
            took.append(time.perf_counter() - began)
        yield name, _figures(took, tracemalloc.get_traced_memory()[1], said)
        tracemalloc.stop()


def _figures(took: list[float], grown: int, said: str) -> dict[str, Any]:
    return {
        "median_ms": round(1000 * statistics.median(took), 1),
        "slowest_ms": round(1000 * max(took), 1),
        "grown_mib": round(grown / limits.MIB, 1),
        "said": said[:120],
    }


async def measure() -> Figures:
    with throwaway_stack() as stack:
        return await _over_http(stack) | dict(_from_files(stack.home.path))
