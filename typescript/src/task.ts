/** The receiver's side of a handoff, from the claim to the result. */

import { pause } from "./connection.ts";
import { BOUNDS, type Terms } from "./draft.ts";
import { contentOf, digest, salted } from "./encoding.ts";
import { isRefusal, NeedsRework, NotVerified, Refused, Unfinished, Unreachable } from "./errors.ts";
import type { Handoff } from "./handoff.ts";
import type { Verified } from "./record.ts";
import { Remote } from "./remote.ts";
import { delegate } from "./sender.ts";
import { seconds, toIso } from "./spelling.ts";
import type { Packet, Schemas, State } from "./types.ts";

export type Work<T> = (task: Task) => T | Promise<T>;

/** A receiver's notes on its result. See docs/reference/packets.md. */
export interface Notes {
  evidence?: unknown[];
  outcome?: "done" | "partial";
  artifacts?: Schemas["Artifact"][];
  answers?: Record<string, string>;
  uncertainty?: string[];
  next_decision?: string;
  data?: string[];
}

const PROOF_LIFE = 5 * 60_000;
const STEPS_TO_START: Partial<Record<State, string[]>> = {
  claimed: ["accept", "start"],
  accepted: ["start"],
  started: [],
  paused: ["resume"],
};

/** A started handoff, whose packet and context have been checked against their signatures. */
export class Task {
  readonly id: string;
  readonly packet: Packet;
  readonly approvers: string[];
  readonly context: unknown;
  /** Why an earlier result was sent back. */
  readonly feedback: string | null;
  readonly #remote: Remote;
  readonly #claim: string | undefined;
  readonly #stop = new AbortController();
  /** Whether this task has itself completed, failed or escalated the handoff. */
  #ended = false;

  constructor(remote: Remote, verified: Verified, context: unknown) {
    ({ id: this.id, packet: this.packet, approvers: this.approvers } = verified);
    this.context = context;
    this.feedback = remote.status.feedback;
    this.#remote = remote;
    this.#claim = remote.status.claim ?? undefined;
  }

  get sender(): string {
    return this.packet.sender;
  }

  get goal(): string {
    return this.packet.goal;
  }

  /** Aborts when this task loses the handoff, for any reason. Pass it to long-running work. */
  get signal(): AbortSignal {
    return this.#stop.signal;
  }

  /** Delegates part of the work, within this handoff's authority. */
  delegate(terms: Terms): Promise<Handoff> {
    const { id, packet } = this;
    const under = { link: { id, digest: digest(packet) }, expires: packet.authority.expires };
    return delegate(this.#remote.connection, terms, { ...under, packet, claim: this.#claim });
  }

  /** Returns a proof for the gateway or tool server `to`. See docs/how-to/mcp-gateway.md. */
  async prove(to: string): Promise<string> {
    const named = { link: this.id, digest: digest(this.packet), claim: this.#claim, guard: to };
    const valid_until = toIso(Date.now() + PROOF_LIFE);
    return JSON.stringify(
      (await this.#remote.connection.command("appoint", { ...named, valid_until })).envelope,
    );
  }

  /** Sends the result. Throws `NeedsRework` if it does not meet the packet; you may try again. */
  async complete(output: unknown, { evidence = [], ...notes }: Notes = {}): Promise<void> {
    const [returned, items] = [salted(output), evidence.map(salted)];
    const noted = Object.keys(notes).length ? [salted(notes)] : [];
    const digests = {
      output: digest(returned),
      evidence: items.map(digest),
      notes: noted.map(digest)[0],
    };
    const [outcome] = await this.#claimedRemote().step("complete", digests, [
      returned,
      ...items,
      ...noted,
    ]);
    const { status } = this.#remote;
    if (outcome?.state === "started") {
      throw new NeedsRework(`The result was not accepted: ${status.feedback ?? ""}.`);
    }
    this.#ended = true;
    if (outcome?.state === "escalated") throw new Unfinished(status);
  }

  async fail(reason: string): Promise<void> {
    await this.#claimedRemote().step("fail", { reason });
    this.#ended = true;
  }

  /** Passes the handoff to its arbiter. */
  async escalate(reason: string): Promise<void> {
    await this.#claimedRemote().step("escalate", { reason });
    this.#ended = true;
  }

  /** @internal Runs `work`, and fails the handoff if it ends without a result. */
  async run<T>(work: Work<T>): Promise<T> {
    const background = Promise.allSettled([this.#renewLease(), this.#watch()]);
    try {
      const value = await work(this);
      if (this.#ended) return value;
      this.signal.throwIfAborted();
      await this.#failIfRunning("the receiver stopped without a result");
      if (this.#remote.status.state === "failed") throw new Unfinished(this.#remote.status);
      return value;
    } catch (error) {
      // Only the type: a reason is stored permanently, and an error's text may hold a secret.
      const type = error instanceof Error ? error.name : "an error";
      if (!(error instanceof Unreachable))
        await this.#failIfRunning(`the receiver stopped with ${type}`);
      throw error;
    } finally {
      this.#stop.abort();
      await background;
    }
  }

  #isOurs({ state, claim } = this.#remote.status): boolean {
    return state === "started" && claim === this.#claim;
  }

  /** Checks our claim first. Steps name only a version, and a refresh may have advanced it. */
  #claimedRemote(): Remote {
    this.signal.throwIfAborted();
    if (!this.#isOurs()) throw new Unfinished(this.#remote.status);
    return this.#remote;
  }

  async #watch(): Promise<void> {
    const own = new Remote(this.#remote.connection, this.#remote.status);
    while (!this.signal.aborted) {
      try {
        await own.until((status) => !this.#isOurs(status), this.signal);
        this.#stop.abort(new Unfinished(own.status));
      } catch (error) {
        if (error instanceof Refused) this.#stop.abort(error);
        await pause(1000, this.signal);
      }
    }
  }

  async #renewLease(): Promise<void> {
    const { connection, status } = this.#remote;
    const every = 250 * seconds(this.packet.bounds?.lease ?? BOUNDS.lease, "lease");
    while (status.leased) {
      // Not awaited, so that no heartbeat delays the end of the work. `#watch` sees a lost lease.
      connection
        .command("heartbeat", { link: this.id, claim: this.#claim })
        .then((beat) => connection.send(beat))
        .catch(() => undefined);
      await pause(Math.min(every, 2 ** 31 - 1), this.signal);
    }
  }

  async #failIfRunning(reason: string): Promise<void> {
    if (this.signal.aborted || !this.#isOurs()) return;
    try {
      const { below } = await this.#remote.connection.get<Schemas["Tree"]>(
        `/v1/links/${this.id}/tree`,
      );
      // Failing would stop an open transfer below. When that ends, this is offered again.
      if (!below.some((it) => it.parent === this.id && it.mode === "transfer" && it.due)) {
        await this.fail(reason);
      }
    } catch {
      // It has ended anyway, or its lease will end it.
    }
  }
}

export async function runTask<T>(remote: Remote, work: Work<T>): Promise<T> {
  const { state, version, claimer, packet } = remote.status;
  const steps = STEPS_TO_START[state];
  if (!steps || (claimer ?? packet.receiver) !== remote.connection.name) {
    const detail = `${remote.connection.name} holds no claim on this handoff, which is ${state}`;
    throw new Refused({ code: "wrong_state", detail, next: "Take one that is offered." });
  }
  const { verified, context } = await checkHandoff(remote);
  const unsourced = verified.packet.facts?.find((it) => !it.source && it.status !== "missing");
  if (unsourced && steps.length)
    await reject(remote, "incomplete", `the fact "${unsourced.claim}" names no source`);
  try {
    const signed = steps.map((verb, ahead) => remote.sign(verb, { version: version + ahead }));
    if (steps.length) await remote.send(...(await Promise.all(signed)));
  } catch (error) {
    if (!isRefusal(error, "stale_fact")) throw error;
    await remote.refresh(); // the accept may have applied, with only the start refused
    await reject(remote, "stale", error.refusal.detail);
  }
  return new Task(remote, verified, context).run(work);
}

async function checkHandoff(remote: Remote): Promise<{ verified: Verified; context: unknown }> {
  try {
    const verified = await remote.check();
    const { context } = await remote.get<Schemas["Attachments"]>("/attachments");
    return { verified, context: contentOf(context, verified.packet.context, "context") };
  } catch (error) {
    if (error instanceof NotVerified) {
      await reject(remote, "incomplete", `its record does not verify: ${error.message}`).catch(
        () => undefined,
      );
    }
    throw error;
  }
}

async function reject(remote: Remote, cause: string, reason: string): Promise<never> {
  await remote.step("reject", { cause, reason: Array.from(reason).slice(0, 1000).join("") });
  throw new Unfinished(remote.status);
}
