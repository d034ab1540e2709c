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

/** The service gave no answer in time. A command that was sent may still apply, once. */
export class Unreachable extends HandoffError {
  /** If a command may have applied: its key. The same call with this `key` cannot apply twice. */
  key?: string;
}

/** The result failed the service's inspection. The handoff still runs: mend it, and complete. */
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

/** The handoff ended or was sent back short of what was awaited. */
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

/** Messages quote other parties, and end up in terminals. */
function visible(text: string): string {
  return text.replace(
    /[\p{C}\p{Zl}\p{Zp}]/gu,
    (it) => `\\u{${it.codePointAt(0)?.toString(16) ?? ""}}`,
  );
}
