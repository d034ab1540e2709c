/**
 * The offline check of a handoff's signatures.
 *
 * It proves who signed the packet, each link above it, its approvals, its result and its receipt.
 * It does *not* replay the rules: not narrowing, budgets, the policy's quorum or the log's proofs.
 * `handoff verify-bundle` does.
 */

import { digest, idOf } from "./encoding.ts";
import { openEnvelope } from "./envelope.ts";
import { NotVerified } from "./errors.ts";
import { ensure, Registry } from "./registry.ts";
import type { Bundle, Command, Packet, Receipt, Schemas, Trust } from "./types.ts";

/** What the signatures prove. */
export interface Verified {
  id: string;
  packet: Packet;
  digest: string;
  principal: string;
  /** Who signed an approval of this exact packet. Empty if the policy approved it. */
  approvers: string[];
  /** Who claimed it last. */
  receiver?: string;
  /** The digests that its receiver signed last. */
  returned?: Pick<Schemas["Complete"], "output" | "evidence" | "notes">;
  verifier?: string;
  receipt?: Receipt;
}

interface Link {
  digest: string;
  holder: string;
  principal: string;
}

/** Verifies the bundle and returns its first subject. Throws `NotVerified` at the first failure. */
export async function checkBundle(bundle: Bundle, trust: Trust): Promise<Verified> {
  const registry = new Registry(trust);
  const record = new Chains(registry);
  let where = "its form";
  try {
    // 1. Each command is signed by a key that leads back to the trust file, and by the right party.
    for (const [index, { command: envelope, events }] of bundle.entries.entries()) {
      where = `entry ${index + 1}`;
      const command = envelope && (await registry.admit(envelope, Date.parse(events[0]?.at ?? "")));
      ensure(
        (events[0]?.command ?? null) === (command ? digest(command) : null),
        "its event names another command",
      );
      if (command) record.apply(command, events[0]?.fact);
    }

    // 2. Nothing was dropped, added or moved since the service sealed it.
    where = "the seal";
    const { seal, entries, ...rest } = bundle;
    const sealed = (await openEnvelope(
      seal,
      "seal",
      registry.serviceKeys.slice(-1),
    )) as Schemas["Seal"];
    const contents = digest({ ...rest, entries: entries.flatMap((it) => it.events.map(digest)) });
    ensure(
      sealed.tenant === trust.tenant && sealed.contents === contents,
      "this is not what was sealed",
    );

    // 3. The receipt says what the parties signed.
    where = "the receipt";
    const found = record.handoffs.get(bundle.subjects[0] ?? "");
    ensure(found, "the bundle is not a handoff's");
    const receipt = bundle.receipts?.[found.id];
    ensure(!receipt === !found.verifier, receipt ? "nobody verified the result" : "it is missing");
    if (receipt) {
      found.receipt = (await openEnvelope(receipt, "receipt", registry.serviceKeys)) as Receipt;
      ensure(
        matchesReceipt(found, found.receipt, trust.tenant, record.above(found)),
        "it does not match what the parties signed",
      );
    }
    return found;
  } catch (error) {
    const cause = error instanceof NotVerified ? error.message : "it cannot be read";
    throw new NotVerified(`the check fails at ${where}: ${cause}`);
  }
}

/** Grants and handoffs, rebuilt from their signed commands. */
class Chains {
  readonly handoffs = new Map<string, Verified>();
  readonly #links = new Map<string, Link>();
  /** The members that each group handoff's approval named. */
  readonly #members = new Map<string, string[]>();
  readonly #parents = new Map<string, Schemas["Link"]>();
  readonly #registry: Registry;

  constructor(registry: Registry) {
    this.#registry = registry;
  }

  apply(command: Command, fact?: object): void {
    const { signer } = command;
    switch (command.verb) {
      case "grant":
        this.#grant(command);
        break;
      case "create":
      case "revise":
      case "resolve":
        this.#propose(command);
        break;
      case "approve": {
        const handoff = this.#handoffOf(command);
        ensure(this.#registry.member(signer).person, "only a person approves");
        this.#members.set(handoff.id, command.members ?? []);
        // The service says which earlier votes no longer count, which can only remove names.
        const voided = Object.keys((fact as { void?: object } | undefined)?.void ?? {});
        const counting = handoff.approvers.filter((each) => !voided.includes(each));
        handoff.approvers = [...new Set([...counting, signer])];
        break;
      }
      case "claim": {
        const handoff = this.#handoffOf(command);
        const { id, packet, digest, principal } = handoff;
        const member =
          signer !== packet.sender && (this.#members.get(id)?.includes(signer) ?? true);
        const entitled = packet.receiver.startsWith("group:") ? member : signer === packet.receiver;
        ensure(entitled, `it is not ${signer}'s to claim`);
        handoff.returned = undefined;
        this.#links.set(id, { digest, principal, holder: signer });
        handoff.receiver = signer;
        break;
      }
      case "complete": {
        const { output, evidence, notes } = command;
        const handoff = this.#handoffOf(command);
        ensure(signer === handoff.receiver, `${signer} had not claimed it`);
        handoff.returned = { output, evidence, notes };
        break;
      }
      case "verify": {
        const handoff = this.#handoffOf(command);
        ensure(
          [handoff.packet.sender, handoff.packet.verifier].includes(signer),
          `it is not ${signer}'s to verify`,
        );
        ensure(command.output === handoff.returned?.output, "it verifies another output");
        handoff.verifier = signer;
        break;
      }
    }
  }

  /** Returns the links from the root grant down to the handoff's parent. */
  above({ packet }: Verified): Schemas["Link"][] {
    const chain = [packet.parent];
    for (let link = packet.parent, up; (up = this.#parents.get(link.id)); link = up)
      chain.unshift(up);
    return chain;
  }

  #grant({ tenant, signer, key, terms }: Schemas["IssueGrant"]): void {
    let principal = this.#registry.member(terms.holder).person ? terms.holder : signer;
    if (terms.parent) principal = this.#heldLink(terms.parent, signer).principal;
    else ensure(this.#registry.member(signer).admin, "only an admin signs a root grant");
    const link = { digest: digest(terms), holder: terms.holder, principal };
    const id = idOf("grant", tenant, signer, key);
    ensure(!this.#links.has(id), "that grant was given before");
    this.#links.set(id, link);
    if (terms.parent) this.#parents.set(id, terms.parent);
  }

  #propose(command: Schemas["Create"] | Schemas["Revise"]): void {
    const { handoff: id, packet, signer } = command;
    const { principal } = this.#heldLink(packet.parent, packet.sender);
    let authors = [packet.sender, principal];
    if (command.verb === "create") {
      const named = idOf("handoff", command.tenant, signer, command.key);
      ensure(id === named && !this.handoffs.has(id), "it does not create that id");
    } else {
      const before = this.#handoffOf(command).packet;
      const same = before.sender === packet.sender && before.parent.id === packet.parent.id;
      ensure(same, "it changes the sender or the parent");
      if (command.verb === "resolve") authors = [before.arbiter ?? principal, principal];
    }
    ensure(authors.includes(signer), `${signer} may not sign a packet for ${packet.sender}`);
    this.handoffs.set(id, { id, packet, digest: digest(packet), principal, approvers: [] });
    this.#parents.set(id, packet.parent);
    this.#links.delete(id);
    this.#members.delete(id);
  }

  #heldLink(named: Schemas["Link"], holder: string): Link {
    const link = this.#links.get(named.id);
    ensure(
      link?.digest === named.digest && link.holder === holder,
      `${holder} holds no such ${named.id}`,
    );
    return link;
  }

  #handoffOf(step: { handoff: string; digest: string }): Verified {
    const handoff = this.handoffs.get(step.handoff);
    ensure(handoff?.digest === step.digest, "it does not name the packet that was current");
    ensure(!handoff.verifier, "the handoff had been verified");
    return handoff;
  }
}

function matchesReceipt(
  signed: Verified,
  receipt: Receipt,
  tenant: string,
  chain: object[],
): boolean {
  const { id: handoff, packet, principal, receiver, verifier, returned } = signed;
  const parties = { sender: packet.sender, principal, receiver, verifier };
  const group = /^group:(.*)/.exec(packet.receiver)?.[1];
  const terms = { tenant, handoff, digest: signed.digest, work: packet.work, group, chain };
  const expected = { ...receipt, ...terms, ...parties, ...returned };
  const approved = (receipt.approvals ?? []).every((it) => signed.approvers.includes(it.approver));
  return approved && digest(expected) === digest(receipt);
}
