/** A handle on one handoff. Commands apply only to the packet and version last read. */

import { pause } from "./connection.ts";
import { contentOf, digest } from "./encoding.ts";
import { isRefusal, NotVerified, Unfinished, Unreachable } from "./errors.ts";
import type { Verified } from "./record.ts";
import type { Remote } from "./remote.ts";
import { type Work, runTask } from "./task.ts";
import type { Bundle, Packet, Receipt, Schemas, State, Status } from "./types.ts";

const FINAL: State[] = ["verified", "denied", "cancelled", "expired", "failed", "revoked"];
const SENT_BACK: State[] = ["changes_requested", "rejected"];
const VERIFY_RETRY_DELAYS = [250, 500, 1000, 2000, 4000, 8000, 16_000];

/** What the receiver returned, checked against its signature. */
export interface Result {
  output: unknown;
  evidence: unknown[];
  notes: unknown;
  /** Present once the result is verified. */
  receipt?: Receipt;
}

export interface Waiting {
  /** Ends the wait, and leaves the handoff as it is. */
  signal?: AbortSignal;
}

export class Handoff {
  readonly #remote: Remote;

  constructor(remote: Remote) {
    this.#remote = remote;
  }

  /** What the service reports, unverified. `check` returns what the signatures prove. */
  get status(): Status {
    return this.#remote.status;
  }

  get id(): string {
    return this.status.id;
  }

  get state(): State {
    return this.status.state;
  }

  get version(): number {
    return this.status.version;
  }

  get packet(): Packet {
    return this.status.packet;
  }

  refresh(): Promise<void> {
    return this.#remote.refresh();
  }

  check(): Promise<Verified> {
    return this.#remote.check();
  }

  /** Returns the handoff's bundle, for `checkBundle` or `handoff verify-bundle`. */
  async export(): Promise<Bundle> {
    try {
      return await this.#remote.connection.get("/v1/export", { link: this.id });
    } catch (error) {
      if (!(error instanceof Unreachable)) throw error;
      throw new Unreachable(
        `The bundle of ${this.id} did not arrive whole. This client holds it in memory, so use` +
          ` \`handoff export\` for one with thousands of actions. ${error.message}`,
      );
    }
  }

  /** Waits until it is in one of `states`. Throws `Unfinished` if it ends otherwise. */
  async wait(states: State[] = FINAL, { signal }: Waiting = {}): Promise<void> {
    await this.#remote.until(
      ({ state }) => states.includes(state) || FINAL.includes(state),
      signal,
    );
    if (!states.includes(this.state)) throw new Unfinished(this.status);
  }

  /** Waits for the result and returns it. If this identity is the verifier, also verifies it. */
  async result(waiting?: Waiting): Promise<Result> {
    await this.wait(["completed", "verified", ...SENT_BACK], waiting);
    if (SENT_BACK.includes(this.state)) throw new Unfinished(this.status);
    const result = await this.returned();
    const { verifier, sender } = this.status.packet;
    if (this.state === "verified" || (verifier ?? sender) !== this.#remote.connection.name)
      return result;
    await this.verify({ key: `verify:${this.id}` }); // so that two waiting callers do not collide
    try {
      return { ...result, receipt: (await this.check()).receipt };
    } catch (error) {
      if (error instanceof Unreachable) return result; // it is verified, though we lack the receipt
      throw error;
    }
  }

  /** Returns the current result, to review before `verify` or `rework`. */
  async returned(): Promise<Result> {
    if (!this.status.output) throw new Unfinished(this.status);
    const { returned, receipt } = await this.check();
    if (returned?.output !== this.status.output) {
      throw new NotVerified("the signed record holds a different result from the one last read");
    }
    const found = await this.#remote.get<Schemas["Attachments"]>("/attachments");
    const evidence = new Map(found.evidence.map((each) => [digest(each), each]));
    return {
      output: contentOf(found.output, returned.output, "output"),
      evidence: (returned.evidence ?? []).map((it) => contentOf(evidence.get(it), it, "evidence")),
      notes: contentOf(found.notes, returned.notes, "notes") ?? {},
      receipt,
    };
  }

  async verify({ key }: { key?: string } = {}): Promise<void> {
    if (!this.status.output) throw new Unfinished(this.status);
    const verify = () => this.#remote.step("verify", { key, output: this.status.output });
    for (const wait of VERIFY_RETRY_DELAYS) {
      try {
        await verify();
        return;
      } catch (error) {
        if (!isRefusal(error, "children_open")) throw error;
      }
      await pause(wait);
    }
    await verify();
  }

  /** Sends the result back. The handoff is offered again, with this as its feedback. */
  async rework(reason: string): Promise<void> {
    await this.#remote.step("rework", { reason });
  }

  async cancel(reason?: string): Promise<void> {
    await this.#remote.step("cancel", { reason, digest: null, version: null });
  }

  async reject(reason: string, cause?: Schemas["Reject"]["cause"]): Promise<void> {
    await this.#remote.step("reject", { reason, cause });
  }

  /**
   * Claims, checks the signatures, accepts, starts, and runs `work`. Returning without a result
   * fails the handoff. If several take one offer, one gets it and the others get `Refused`.
   */
  async take<T>(work: Work<T>): Promise<T> {
    await this.#remote.step("claim");
    return runTask(this.#remote, work);
  }

  /** Like `take`, for a handoff that this identity claimed before it was interrupted. */
  async resume<T>(work: Work<T>): Promise<T> {
    await this.refresh();
    return runTask(this.#remote, work);
  }
}
