import type { Schemas, Status } from "./types.ts";

export class HandoffError extends Error {
  constructor(message: string) {
    super(visible(message));
    this.name = new.target.name;
  }
}

/** An argument or a file cannot be read. */
export class InvalidInput extends HandoffError {}

/** A signature, digest or record is not what it claims to be. */
export class NotVerified extends HandoffError {}

/** The service did not answer in time. A command that was sent may still apply, at most once. */
export class Unreachable extends HandoffError {
  /** The idempotency key of a command that may have applied. Retry with it to apply only once. */
  key?: string;
}

/** The result failed the service's inspection. Fix it and complete the handoff again. */
export class NeedsRework extends HandoffError {}

/** A command was refused, and nothing changed. */
export class Refused extends HandoffError {
  readonly code: string;
  readonly refusal: Schemas["Refusal"];

  constructor(refusal: Schemas["Refusal"]) {
    const { detail, expected, got, next, violations = [] } = refusal;
    const rows = violations.map((each) => `  ${each.facet}  ${each.message}`);
    if (expected && got) rows.push(`  expected  ${expected}`, `  got  ${got}`);
    super("");
    this.message = [`Refused: ${detail}.`, ...rows, `Nothing changed. ${next}`]
      .map(visible)
      .join("\n");
    this.code = refusal.code;
    this.refusal = refusal;
  }
}

/** The handoff ended or was sent back before it reached the awaited state. */
export class Unfinished extends HandoffError {
  readonly status: Status;

  constructor(status: Status) {
    const why = status.last.reason ? `: ${status.last.reason}` : ".";
    super(`Handoff ${status.id} did not finish. It is ${status.state}${why}`);
    this.status = status;
  }
}

export function isRefusal(error: unknown, code?: string): error is Refused {
  return error instanceof Refused && (code === undefined || error.code === code);
}

/** Escapes control characters, since messages quote other parties and reach terminals. */
function visible(text: string): string {
  return text.replace(
    /[\p{C}\p{Zl}\p{Zp}]/gu,
    (it) => `\\u{${it.codePointAt(0)?.toString(16) ?? ""}}`,
  );
}
