/** The TypeScript client. See docs/how-to/typescript-client.md. */

export { Client, type Filter, type Options, readTrust } from "./client.ts";
export type { Terms } from "./draft.ts";
export {
  HandoffError,
  InvalidInput,
  NeedsRework,
  NotVerified,
  Refused,
  Unfinished,
  Unreachable,
} from "./errors.ts";
export type { Handoff, Result, Waiting } from "./handoff.ts";
export { readKey, type SigningKey } from "./keys.ts";
export { checkBundle, type Verified } from "./record.ts";
export type { Authority } from "./spelling.ts";
export type { Notes, Task } from "./task.ts";
export type { Bundle, Packet, PublicKey, Receipt, Schemas, State, Status, Trust } from "./types.ts";
