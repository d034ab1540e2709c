/** The entry point: one identity's connection to a Workbench. */

import { Connection } from "./connection.ts";
import type { Terms } from "./draft.ts";
import { digest } from "./encoding.ts";
import { InvalidInput } from "./errors.ts";
import { Handoff, type Waiting } from "./handoff.ts";
import { keyId, readKey, type SigningKey } from "./keys.ts";
import { Remote } from "./remote.ts";
import { delegate } from "./sender.ts";
import type { State, Status, Trust } from "./types.ts";

export interface Options {
  url: string;
  /** The text of a key file, or an external signer. */
  key: string | SigningKey;
  /** The text of the trust file. */
  trust: string;
  /** For how many seconds one request is retried. */
  timeout?: number;
}

export interface Filter {
  state?: State | State[];
  owner?: string;
  sender?: string;
  receiver?: string;
  work?: string;
}

export class Client {
  readonly name: string;
  readonly #connection: Connection;

  constructor({ url, key, trust, timeout = 60 }: Options) {
    const signing = typeof key === "object" ? key : readKey(key);
    this.name = signing.name;
    this.#connection = new Connection(url, signing, readTrust(trust), 1000 * timeout);
  }

  delegate(terms: Terms): Promise<Handoff> {
    return delegate(this.#connection, terms);
  }

  async get(id: string): Promise<Handoff> {
    return new Handoff(await Remote.find(this.#connection, id));
  }

  /** Returns the handoffs that this identity may see, newest first. */
  async handoffs(filter: Filter = {}): Promise<Handoff[]> {
    const { items } = await this.#connection.all<Status>("/v1/handoffs", { ...filter });
    return items.map((status) => new Handoff(new Remote(this.#connection, status)));
  }

  /** Yields each handoff offered to this identity once: the waiting ones, then new ones. */
  async *offers({ signal }: Waiting = {}): AsyncGenerator<Handoff, never> {
    const mine = { state: "offered", receiver: this.name };
    for (let seen = new Map<string, number>(); ;) {
      const { items, cursor } = await this.#connection.all<Status>("/v1/handoffs", mine);
      for (const { id, version } of items.toReversed()) {
        if (seen.get(id) === version) continue;
        signal?.throwIfAborted();
        // Read it again: the caller may have spent a long time on the previous offer.
        const offer = await Remote.lookUp(this.#connection, id);
        if (offer?.status.version === version) yield new Handoff(offer);
      }
      seen = new Map(items.map(({ id, version }) => [id, version]));
      await this.#connection.waits.wait({ offers_after: cursor }, signal);
    }
  }
}

/** Parses the text of a trust file, and checks its fingerprint. */
export function readTrust(text: string): Trust {
  try {
    const trust = JSON.parse(text.trim()) as Trust;
    const keys = [trust.service.key, trust.service.log_key, trust.founder_key].map(keyId);
    if (trust.fingerprint === digest([trust.tenant, ...keys])) return trust;
  } catch {
    // The error below covers this case too.
  }
  throw new InvalidInput(
    "trust: give the whole text of the file that `handoff trust export` writes",
  );
}
