/** One handoff on the service, as last seen. `Handoff` and `Task` both act through it. */

import type { Connection, SignedCommand } from "./connection.ts";
import { InvalidInput, isRefusal, NotVerified } from "./errors.ts";
import { checkBundle, type Verified } from "./record.ts";
import type { Attachment, Bundle, Schemas, Status } from "./types.ts";

export class Remote {
  readonly connection: Connection;
  status: Status;

  constructor(connection: Connection, status: Status) {
    this.connection = connection;
    this.status = status;
  }

  static async find(connection: Connection, id: string): Promise<Remote> {
    if (!/^h_[a-z2-7]{20}$/.test(id))
      throw new InvalidInput("a handoff's id is h_ and 20 characters");
    return new Remote(connection, await connection.get(`/v1/handoffs/${id}`));
  }

  static async lookUp(connection: Connection, id: string): Promise<Remote | undefined> {
    try {
      return await Remote.find(connection, id);
    } catch (error) {
      if (!isRefusal(error, "not_found")) throw error;
      return undefined;
    }
  }

  get<T>(part: string): Promise<T> {
    return this.connection.get(`/v1/handoffs/${this.status.id}${part}`);
  }

  async refresh(): Promise<void> {
    this.#update(await this.get<Status>(""));
  }

  #update(read: Status): void {
    if (read.events >= this.status.events) this.status = read; // two reads may cross
  }

  async until(reached: (status: Status) => boolean, signal?: AbortSignal): Promise<void> {
    await this.refresh();
    while (!reached(this.status)) {
      const { id: handoff, cursor: after } = this.status;
      await this.connection.waits.wait({ handoff, after }, signal);
      await this.refresh();
    }
  }

  /** Signs a step for the packet and version last seen, unless `fields` name others. */
  sign(verb: string, fields: object = {}, attachments?: Attachment[]): Promise<SignedCommand> {
    const { id: handoff, digest, version } = this.status;
    return this.connection.command(verb, { handoff, digest, version, ...fields }, attachments);
  }

  async step(
    verb: string,
    fields?: object,
    attachments?: Attachment[],
  ): Promise<Schemas["Outcome"][]> {
    return this.send(await this.sign(verb, fields, attachments));
  }

  async send(...commands: SignedCommand[]): Promise<Schemas["Outcome"][]> {
    const { outcomes, handoff } = await this.connection.send(...commands);
    if (handoff) this.#update(handoff);
    else await this.refresh().catch(() => undefined); // must not hide that they applied
    return outcomes;
  }

  /** Verifies the signatures, and checks that they cover the packet that the service showed. */
  async check(): Promise<Verified> {
    const { id, digest } = this.status;
    const bundle = await this.connection.get<Bundle>(`/v1/links/${id}/bundle`);
    const verified = await checkBundle(bundle, this.connection.trust);
    if (verified.id !== id || verified.digest !== digest) {
      throw new NotVerified("the signed record holds a different packet from the one last read");
    }
    return verified;
  }
}
