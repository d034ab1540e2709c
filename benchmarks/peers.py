"""One chain of three links in tenuo and in biscuit. Each link narrows the one above."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import biscuit_auth as biscuit
import tenuo_core as tenuo  # type: ignore[import-untyped]


class Link(NamedTuple):
    folder: str
    dollars: int
    domain: str


class Payment(NamedTuple):
    path: str
    dollars: int
    to: str


TOOL = "invoices.pay"
LINKS = (
    Link("/invoices", 100_000, "acme.example"),
    Link("/invoices/2026", 50_000, "acme.example"),
    Link("/invoices/2026/eu", 20_000, "acme.example"),
)
FORBIDDEN = (
    Payment("/invoices/2026/us/1.pdf", 1, "ana@acme.example"),
    Payment("/invoices/2026/eu/1.pdf", 20_001, "ana@acme.example"),
    Payment("/invoices/2026/eu/1.pdf", 1, "ana@other.example"),
)

_CHECKS = """
check if operation({tool});
check if path($path), $path.starts_with({folder});
check if amount($amount), $amount <= {dollars};
check if recipient($to), $to.ends_with({domain});
check if time($now), $now < {expires};
"""
_CALL = "operation({tool}); path({path}); amount({dollars}); recipient({to}); allow if true;"


def payment(number: int) -> Payment:
    return Payment(f"/invoices/2026/eu/{number}.pdf", number + 1, f"payee{number}@acme.example")


def biscuit_decider() -> Callable[[Payment], object]:
    """Return a function that decides a call on an already decoded and verified token."""
    expires = datetime.now(UTC) + timedelta(hours=1)
    root, *below = (
        {"tool": TOOL, "folder": f"{folder}/", "dollars": most, "domain": f"@{domain}"}
        | {"expires": expires}
        for folder, most, domain in LINKS
    )
    token = biscuit.BiscuitBuilder(_CHECKS, root).build(biscuit.KeyPair().private_key)
    for terms in below:
        token = token.append(biscuit.BlockBuilder(_CHECKS, terms))
    authorizer: Any = biscuit.AuthorizerBuilder  # its stubs lack the limits and the time
    limits = authorizer().limits()
    limits.max_time = timedelta(seconds=1)  # its 1 ms would refuse whenever the machine stalls

    def decide(call: Payment) -> object:
        builder = authorizer(_CALL, {"tool": TOOL, **call._asdict()})
        builder.set_time()
        builder.set_limits(limits)
        return builder.build(token).authorize()

    return decide


class Tenuo:
    def __init__(self) -> None:
        self._keys = [tenuo.SigningKey.generate() for _ in range(len(LINKS) + 1)]
        self._authorizer = tenuo.Authorizer(trusted_roots=[self._keys[0].public_key])

    def presented(self, call: Payment) -> tuple[str, bytes, Payment]:
        """Return a new encoded chain and its holder's proof for the call."""
        chain: list[tenuo.Warrant] = []
        for link, giver, holder in zip(LINKS, self._keys, self._keys[1:], strict=False):
            terms = {
                "path": tenuo.Subpath(link.folder),
                "dollars": tenuo.Range(0, link.dollars),
                "to": tenuo.Pattern(f"*@{link.domain}"),
            }
            rest = {"ttl_seconds": 3600 - 60 * len(chain), "holder": holder.public_key}
            chain.append(
                chain[-1].attenuate({TOOL: terms}, giver, **rest)
                if chain
                else tenuo.Warrant.issue(giver, {TOOL: terms}, **rest)
            )
        proof = chain[-1].sign(self._keys[-1], TOOL, call._asdict(), int(time.time()))
        return tenuo.encode_warrant_stack(chain), bytes(proof), call

    def decide(self, presented: tuple[str, bytes, Payment]) -> object:
        stack, proof, call = presented
        chain = tenuo.decode_warrant_stack_base64(stack)
        return self._authorizer.check_chain(chain, TOOL, call._asdict(), proof)
