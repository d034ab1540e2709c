"""A tenant on a real ledger, with its people and agents, and ways to sign anything as them."""

import secrets
from datetime import timedelta

from handoff_workbench.cli.stack.founding import found
from handoff_workbench.client.signer import Signer, fresh_key, now
from handoff_workbench.core.attachments import Attachment
from handoff_workbench.core.authority import AuthorityDraft
from handoff_workbench.core.batch import Request, open_request
from handoff_workbench.core.bundle import sealed
from handoff_workbench.core.decide import decide, events_of, expire
from handoff_workbench.core.ids import default_work_id, handoff_id
from handoff_workbench.core.keys import PrivateKey
from handoff_workbench.core.packet import PacketDraft
from handoff_workbench.core.standing import Inquiry
from handoff_workbench.ledger import Change, lookups, reads
from handoff_workbench.ledger.commit import commit, commit_to_registry
from handoff_workbench.ledger.refusal_log import refusals_of

from .invariants import check_invariants, record_of

SERVICE_KEY = PrivateKey.generate()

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
PATH = [
    ("omar", "approve"),
    ("reviewer", "claim"),
    ("reviewer", "accept"),
    ("reviewer", "start"),
    ("reviewer", "complete"),
    ("triage", "verify"),
]


def batch_of(*commands):
    return open_request(Request(commands=commands))


class Tenant:
    """`send` takes the workflow's steps itself, at a time of the test's choosing."""

    def __init__(self, ledger, path):
        self.ledger, self.path = ledger, path
        self.name = f"t{secrets.token_hex(4)}"
        self.signers = {name: self.stranger(name) for name in ("admin", *MEMBERS)}
        self.ahead = timedelta()

    @classmethod
    async def founded(cls, ledger, path):
        self = cls(ledger, path)
        self.trust = await found(ledger, self.signers["admin"], SERVICE_KEY)
        for name, (kind, roles) in MEMBERS.items():
            await self.register(self.enrolment("admin", self.signers[name], kind, roles))
        self.root_grant = await self.grant("admin", "ana", ANAS)
        self.triages_grant = await self.grant("ana", "triage", TRIAGES, self.root_grant)
        return self

    def stranger(self, name):
        return Signer(self.name, name, PrivateKey.generate())

    # Signing

    def enrolment(self, by, newcomer, kind="agent", roles=()):
        identity = {"name": newcomer.name, "kind": kind, "roles": roles}
        return self.signers[by].command(
            "enrol", identity=identity | {"keys": [newcomer.key.public]}
        )

    def granting(self, by, holder, authority, parent=None):
        terms = {"holder": holder, "authority": AuthorityDraft.of(authority).at(now())}
        return self.signers[by].command("grant", terms=terms | {"parent": parent and parent.link})

    def terms(self, work, parent=None, **draft):
        usual = {"receiver": "reviewer", "goal": "Review the lockfile", "authority": READ_ONLY}
        return PacketDraft.of(usual | draft).at(now(), parent or self.triages_grant, work)

    def creating(self, by="triage", key=None, hold=False, **draft):
        key = key or fresh_key()
        name = handoff_id(self.name, by, key)
        terms = self.terms(default_work_id(name), **draft)
        fields = {"handoff": name, "packet": terms.packet, "durations": terms.durations}
        return self.signers[by].command("create", terms.attachments, key, hold=hold, **fields)

    def signing(self, by, verb, seen, draft=None, **changes):
        """A command that is right for the handoff as `seen`, but for `changes`."""
        fields = {"handoff": seen.id, "digest": seen.digest, "version": seen.version}
        if verb == "approve":
            fields |= {"receiver": seen.packet.receiver, "policy": seen.policy}
        elif verb == "complete":
            output = Attachment.salted({"vulnerable": 2})
            fields |= {"attachments": (output,), "output": output.digest}
        elif verb == "verify":
            fields["output"] = seen.output or seen.digest
        elif verb == "revise":
            terms = self.terms(seen.packet.work, **(draft or {"goal": f"Take {seen.version}"}))
            fields |= {"attachments": terms.attachments, "packet": terms.packet}
        elif verb in ("deny", "reject", "fail", "request_changes"):
            fields["reason"] = "Not today"
        elif verb == "cancel":
            fields = {"handoff": seen.id}
        signer = self.signers[by] if isinstance(by, str) else by
        return signer.command(verb, **(fields | changes))

    # Writing

    async def register(self, command):
        (decision,) = await self.ledger.write(commit_to_registry, batch_of(command))
        return decision.outcome

    async def grant(self, by, holder, authority, parent=None):
        outcome = await self.register(self.granting(by, holder, authority, parent))
        assert outcome.refusal is None, outcome.refusal
        everyone = reads.Paging(1, None)
        page = await self.ledger.read(reads.list_grants, await self.reader(), everyone, None)
        return page.items[0]

    async def decided(self, *commands):
        """The change that a workflow would ask the ledger to commit, and its decisions."""
        batch, at = batch_of(*commands), now() + self.ahead
        handoff = await self.get(batch.first.subject)
        standing = await self.ledger.read(lookups.standing, Inquiry.about(batch))
        decisions = decide(handoff, batch, standing, at)
        return self._change(
            batch.first.subject, handoff, at, batch, events_of(decisions)
        ), decisions

    async def commit(self, change):
        return await self.ledger.write(commit, *change, SERVICE_KEY)

    async def send(self, *commands):
        change, decisions = await self.decided(*commands)
        assert await self.commit(change)
        return [decision.outcome for decision in decisions]

    async def accepted(self, command):
        (outcome,) = await self.send(command)
        assert outcome.refusal is None, outcome.refusal
        return await self.get(outcome.subject)

    async def refused(self, command, code):
        """Asserts the refusal, and then that nothing moved."""
        before = self.record()
        if "handoff" in batch_of(command).first.plain():
            (outcome,) = await self.send(command)
        else:
            outcome = await self.register(command)
        assert outcome.refusal, "it was accepted"
        assert outcome.refusal.code == code, outcome.refusal
        assert self.record() == before
        return outcome.refusal

    async def tick(self, handoff):
        at = now() + self.ahead
        assert await self.commit(self._change(handoff.id, handoff, at, None, expire(handoff, at)))
        return await self.get(handoff.id)

    async def reach(self, state, **draft):
        """A new handoff, taken to `state` by the shortest way."""
        handoff = await self.accepted(self.creating(hold=state == "approved", **draft))
        detours = {
            "changes_requested": [("omar", "request_changes")],
            "denied": [("omar", "deny")],
            "cancelled": [("triage", "cancel")],
            "rejected": [PATH[0], ("reviewer", "reject")],
            "failed": [*PATH[:3], ("reviewer", "fail")],
        }
        for by, verb in detours.get(state, PATH):
            if handoff.state != state:
                handoff = await self.accepted(self.signing(by, verb, handoff))
        assert handoff.state == state
        return handoff

    # Reading

    async def get(self, name):
        return await self.ledger.read(lookups.handoff, name)

    async def reader(self, name="admin"):
        identity = await self.ledger.read(lookups.identity, self.name, name)
        return reads.Reader(self.name, identity, now())

    async def bundle(self, handoff):
        parts = await self.ledger.read(reads.bundle_parts, await self.reader(), handoff.id)
        return sealed(handoff.id, *parts, SERVICE_KEY, now())

    async def refusals(self, name):
        return await self.ledger.read(refusals_of, self.name, name)

    def record(self):
        return record_of(self.path)

    def check(self):
        check_invariants(self.path, self.name, SERVICE_KEY)

    def _change(self, name, handoff, at, batch, events):
        change = Change(
            tenant=self.name,
            handoff=name,
            previous=handoff and handoff.head,
            at=at,
            events=[event.hash for event in events],
        )
        return change, batch
