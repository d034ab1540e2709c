"""A test tenant on a real ledger, with its people and agents, and helpers to sign as them."""

import secrets
from datetime import timedelta
from types import SimpleNamespace

from handoff_workbench.activities import LedgerActivities, OpaClient
from handoff_workbench.api.tenants import bootstrap_tenant
from handoff_workbench.client._transport.signer import Signer, new_idempotency_key, now
from handoff_workbench.core.authoring.drafts import PacketDraft
from handoff_workbench.core.authority import Action, AuthorityDraft
from handoff_workbench.core.base.ids import default_work_id, handoff_id, is_handoff
from handoff_workbench.core.base.model import digest_of
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.core.crypto.keys import PrivateKey
from handoff_workbench.core.evidence.bundle import seal_bundle
from handoff_workbench.core.identity.service_keys import Keyring, ServiceSigner
from handoff_workbench.core.policy import PolicyDraft, arguments_read
from handoff_workbench.core.protocol.batch import Request, parse_request, require_no_secrets
from handoff_workbench.core.protocol.commands import Signed
from handoff_workbench.core.terms.action_terms import ActionTerms
from handoff_workbench.core.terms.call_identity import Call
from handoff_workbench.core.views.selection import Selection
from handoff_workbench.ledger import audit_log, lookups, read
from handoff_workbench.ledger.outbox import due_jobs
from handoff_workbench.ledger.write.commit import (
    commit,
    commit_directly,
    commit_handoff_transition,
    commit_system_transition,
)
from handoff_workbench.ledger.write.refusal_log import refusals_of
from handoff_workbench.worker.dispatcher import Dispatcher

from .exporting import exported
from .invariants import check_invariants, record_of

SERVICE = ServiceSigner(PrivateKey.generate(), PrivateKey.generate("Ed25519"))
HELD = {key.public.id: key for key in (SERVICE.key, SERVICE.log_key)}
KEYRING = Keyring(HELD.get)

MEMBERS = {
    "ana": ("person", []),
    "omar": ("person", ["approver"]),
    "pia": ("person", ["approver"]),
    "audrey": ("person", ["auditor"]),
    "triage": ("agent", []),
    "reviewer": ("agent", []),
    "eve": ("agent", []),
}
ANAS = {
    "allow": [{"capabilities": ["repo.*"], "resources": ["repo://acme/**"]}],
    "budget": {"money": "500 USD"},
    "expires": "2d",
    "depth": 2,
}
TRIAGES = {
    "allow": [
        {"capabilities": ["repo.read", "repo.comment"], "resources": ["repo://acme/shop/**"]}
    ],
    "budget": {"money": "35 USD"},
    "expires": "1d",
    "depth": 1,
}
READ_ONLY = {
    "allow": [{"capabilities": ["repo.read"], "resources": ["repo://acme/shop/poetry.lock"]}],
    "expires": "30m",
}
CONVERSATION = {"mode": "transfer", "until": "handed_back"}
PATH = [
    ("omar", "approve"),
    ("reviewer", "claim"),
    ("reviewer", "accept"),
    ("reviewer", "start"),
    ("reviewer", "complete"),
    ("triage", "verify"),
]


def paying(money, depth=0, expires="1h", **counters):
    """Return an authority to `pay` any amount within its budget, and to `read` for free."""
    allow = [
        {"capabilities": "pay", "max_amount": f"{money} USD", "recipients": "*@acme.example"},
        {"capabilities": "read", "resources": "shop://acme/**"},
    ]
    budget = {"money": f"{money} USD", **counters}
    return {"allow": allow, "budget": budget, "expires": expires, "depth": depth}


def batch_of(*commands):
    require_no_secrets(batch := parse_request(Request(commands=commands)))
    return batch


class Tenant:
    """A tenant whose `send` commits without a workflow. Set `ahead` to move its clock forward."""

    def __init__(self, ledger, path, *algorithm):
        self.ledger, self.path = ledger, path
        self.name = f"t{secrets.token_hex(4)}"
        self.signers = {name: self.new_signer(name, *algorithm) for name in ("admin", *MEMBERS)}
        self.ahead = timedelta()
        self.shares_ledger = False  # if so, other tenants' timers may change the ledger

    @classmethod
    async def bootstrap(cls, ledger, path, *algorithm):
        self = cls(ledger, path, *algorithm)
        self.trust = await bootstrap_tenant(ledger, self.signers["admin"], SERVICE.public)
        for name, (kind, roles) in MEMBERS.items():
            await self.register(self.enrolment("admin", self.signers[name], kind, roles))
        self.root_grant = await self.grant("admin", "ana", ANAS)
        self.triages_grant = await self.grant("ana", "triage", TRIAGES, self.root_grant)
        return self

    def new_signer(self, name, *algorithm):
        return Signer(self.name, name, PrivateKey.generate(*algorithm))

    # Signing

    def enrolment(self, by, newcomer, kind="agent", roles=()):
        identity = {"name": newcomer.name, "kind": kind, "roles": roles}
        return self.signers[by].command(
            "enrol", identity=identity | {"keys": [newcomer.key.public]}
        )

    def sign_grant(self, by, holder, authority, parent=None):
        terms = {"holder": holder, "authority": AuthorityDraft.of(authority).at(now())}
        return self.signers[by].command("grant", terms=terms | {"parent": parent and parent.link})

    def terms(self, work, /, parent=None, start=None, **draft):
        usual = {"receiver": "reviewer", "goal": "Review the lockfile", "authority": READ_ONLY}
        usual["bounds"] = dict.fromkeys(
            ("remind", "claim", "lease"), "99d"
        )  # no timer but the deadline
        above = (parent or self.triages_grant).delegation
        return PacketDraft.of(usual | draft).at(now(), above, work, start)

    def sign_create(self, by="triage", key=None, hold=False, **draft):
        key = key or new_idempotency_key()
        name = handoff_id(self.name, by, key)
        terms = self.terms(default_work_id(name), **draft)
        fields = {"handoff": name, "packet": terms.packet, "durations": terms.durations}
        fields["claim"] = draft["parent"].delegation.claim if draft.get("parent") else None
        return self.signers[by].command("create", terms.attachments, key, hold=hold, **fields)

    def sign(self, by, verb, seen, draft=None, **changes):
        """Sign a command that is valid for the handoff as `seen`, except for `changes`."""
        fields = {"handoff": seen.id, "digest": seen.digest, "version": seen.version}
        if verb == "approve":
            fields |= {"receiver": seen.packet.receiver, "policy": seen.policy}
        elif verb == "complete":
            output = Attachment.salted({"vulnerable": 2})
            fields |= {"attachments": (output,), "output": output.digest}
        elif verb == "verify":
            fields["output"] = seen.output or seen.digest
        elif verb == "revise":
            asked = {"bounds": seen.packet.bounds} | (draft or {"goal": f"Take {seen.version}"})
            terms = self.terms(seen.packet.work, **asked)
            fields |= {"attachments": terms.attachments, "packet": terms.packet}
            fields["claim"] = (
                draft["parent"].delegation.claim if "parent" in (draft or {}) else None
            )
        elif verb in ("deny", "reject", "fail", "request_changes", "escalate", "rework"):
            fields["reason"] = "Not today"
        elif verb == "relay":
            message = Attachment.salted("A window seat, please")
            fields = {"handoff": seen.id, "attachments": (message,), "message": message.digest}
        elif verb == "cancel":
            fields = {"handoff": seen.id}
        elif verb == "resolve":
            fields |= {"packet": seen.packet.replace(**draft or {}), "claim": seen.under}
        elif verb == "revoke":
            fields = {"handoff": seen.id, "reason": "Stop"}
        signer = self.signers[by] if isinstance(by, str) else by
        return signer.command(verb, **(fields | changes))

    def sign_reserve(
        self, under, by=None, key=None, counts=None, timeout=600, claim=..., policy=None, **action
    ):
        link = under.delegation
        call = Call(
            Action.of({"capability": "pay"} | action),
            counts or {},
            timeout=timedelta(seconds=timeout),
        )
        known = (policy.digest, arguments_read(policy, call.action.capability)) if policy else ()
        terms, arguments = ActionTerms.from_call(call, link.authority, "salt", *known)
        fields = {"link": link.id, "claim": link.claim if claim is ... else claim, "terms": terms}
        return self.signers[by or link.holder].command("reserve", (arguments,), key, **fields)

    def sign_meter(self, under, tokens=0, cost=None, by=None, key=None):
        link = under.delegation
        fields = {"link": link.id, "model": "small-1", "input_tokens": tokens, "cost": cost}
        return self.signers[by or link.holder].command("meter", (), key, **fields)

    def sign_for_action(self, by, verb, action, **fields):
        usual = {
            "approve_action": {"digest": digest_of(action.terms), "policy": action.ruling.policy},
            "deny_action": {"reason": "Not today"},
            "settle": {"outcome": "done"},
        }
        named = {"link": action.link, "action": action.id}
        return self.signers[by].command(verb, **named | usual.get(verb, {}) | fields)

    def sign_revoke(self, by, what, **fields):
        """Sign the revocation of a handoff, a grant, or an identity given by its name."""
        if isinstance(what, str):
            verb, fields["identity"] = "revoke_key" if fields else "revoke_identity", what
        else:
            verb, field = (
                ("revoke", "handoff") if is_handoff(what.id) else ("revoke_grant", "grant")
            )
            fields[field] = what.id
        return self.signers[by].command(verb, reason="Stop", **fields)

    # Writing

    async def register(self, command):
        (decision,) = await self.ledger.write(commit_directly, batch_of(command))
        return decision.outcome

    async def grant(self, by, holder, authority, parent=None):
        outcome = await self.register(self.sign_grant(by, holder, authority, parent))
        assert outcome.refusal is None, outcome.refusal
        return await self.get(outcome.subject)

    async def funded(self, money, depth=5, **counters):
        """Create a grant from ana to triage, under a root grant of twice as much."""
        doubled = {name: 2 * count for name, count in counters.items()}
        root = await self.grant("admin", "ana", paying(2 * money, depth + 1, "2d", **doubled))
        return await self.grant("ana", "triage", paying(money, depth, "1d", **counters), root)

    async def by_admin(self, verb, **fields):
        return await self.accepted(self.signers["admin"].command(verb, **fields))

    async def set_policy(self, **rules):
        current = await self.stored("policy")
        await self.by_admin("set_policy", policy=PolicyDraft.of(rules).after(current.version))

    async def commit_arguments(self, *commands):
        """Return the arguments with which a workflow's activity would commit the commands."""
        activities = LedgerActivities(self.ledger, KEYRING, OpaClient())
        batch, checks = await activities.check_content(batch_of(*commands), wait=None)
        at = now() + self.ahead
        return batch, checks, KEYRING, at, at

    async def send(self, *commands):
        if batch_of(*commands).first.workflow:
            committed = await self.ledger.write(commit, *await self.commit_arguments(*commands))
            return [decision.outcome for decision in committed.decisions]
        decisions = await self.ledger.write(commit_directly, batch_of(*commands))
        return [decision.outcome for decision in decisions]

    async def accepted(self, command):
        (outcome,) = await self.send(command)
        assert outcome.refusal is None, outcome.refusal
        return await self.get(outcome.subject)

    async def refused(self, command, code):
        """Assert that the command is refused with `code`, and that nothing changed."""
        before = self.record()
        (outcome,) = await self.send(command)
        assert outcome.refusal, "it was accepted"
        assert outcome.refusal.code == code, outcome.refusal
        assert self.record() == before
        return outcome.refusal

    async def tick(self, subject):
        """Apply any system transition that is due for the subject."""
        at = now() + self.ahead
        if is_handoff(subject.id):
            await self.ledger.write(commit_handoff_transition, subject.id, at=at)
        else:
            await self.ledger.write(commit_system_transition, self.name, subject.id, at)
        return await self.get(subject.id)

    async def run_dispatcher(self, alone=True):
        """Run the dispatcher until no job is left. A review commits what its workflow would.

        Unless it runs `alone`, others may add a job after its last batch.
        """

        def handle_of(name):
            return SimpleNamespace(signal=lambda *_, **__: self.tick(SimpleNamespace(id=name)))

        temporal = SimpleNamespace(get_workflow_handle=handle_of)
        dispatcher = Dispatcher(temporal, "", self.ledger, "")
        while await dispatcher.run_batch(now() + self.ahead):
            pass
        if alone and not self.shares_ledger:
            assert not await self.ledger.read(due_jobs, now() + self.ahead, 1)

    async def started(self, parent, receiver, authority, **draft):
        """Create and start a handoff from the holder of `parent`."""
        creating = self.sign_create(
            parent.delegation.holder, parent=parent, receiver=receiver, authority=authority, **draft
        )
        handoff = await self.accepted(creating)
        if handoff.state == "created":
            handoff = await self.accepted(self.sign("omar", "approve", handoff))
        steps = enumerate(("claim", "accept", "start"), handoff.version)
        await self.send(*(self.sign(receiver, verb, handoff, version=n) for n, verb in steps))
        handoff = await self.get(handoff.id)
        assert handoff.state == "started"
        return handoff

    async def reach(self, state, **draft):
        """Create a handoff and take it to `state` by the shortest path."""
        handoff = await self.accepted(self.sign_create(hold=state == "approved", **draft))
        detours = {
            "changes_requested": [("omar", "request_changes")],
            "denied": [("omar", "deny")],
            "cancelled": [("triage", "cancel")],
            "escalated": [("triage", "escalate")],
            "revoked": [("ana", "revoke")],
            "rejected": [PATH[0], ("reviewer", "reject")],
            "paused": [*PATH[:4], ("reviewer", "pause")],
            "failed": [*PATH[:3], ("reviewer", "fail")],
        }
        for by, verb in detours.get(state, PATH):
            if handoff.state != state:
                handoff = await self.accepted(self.sign(by, verb, handoff))
        assert handoff.state == state
        return handoff

    # Reading

    async def stored(self, what, *arguments):
        return await self.ledger.read(
            lambda db: getattr(lookups.SqlRecords(db, self.name), what)(*arguments)
        )

    async def get(self, name):
        return await self.stored("subject", name)

    async def balance(self, link, counter="money"):
        """Return the non-zero parts of a balance, with money in whole units."""
        balance = (await self.stored("balances", link.id))[counter]
        parts = balance.model_dump(exclude={"total", "currency"}) | {"left": balance.left}
        return {part: n / (100 if counter == "money" else 1) for part, n in parts.items() if n}

    async def reader(self, name="admin"):
        key = self.signers[name].key.public.id
        token = Signed(tenant=self.name, signer=name, signer_key=key, valid_until=now())
        return read.Reader(token, await self.ledger.read(lookups.identity, self.name, name))

    async def bundle(self, handoff):
        """Return the bundle of the handoff's chain, as a party gets it."""
        rest = await self.ledger.read(
            read.bundles.rest_of_link, await self.reader(), handoff.id, ()
        )
        return await self.sealed(rest.contents)

    async def export(self, link=None, by="admin", **selection):
        await self.ledger.write(audit_log.sequence, self.name, KEYRING)
        wanted = Selection.of({"link": link and link.id, **selection})
        return await self.ledger.read(exported, await self.reader(by), wanted, KEYRING)

    async def sealed(self, contents):
        return seal_bundle(
            contents, self.name, KEYRING.signer(await self.stored("service_keys")).key, now()
        )

    async def refusals(self, name):
        return await self.ledger.read(refusals_of, self.name, name)

    def record(self):
        return record_of(self.path, self.name if self.shares_ledger else None)

    def check(self):
        check_invariants(self.path, self.name, KEYRING)
