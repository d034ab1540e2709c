/**
 * Turning what a caller writes into the normal form that is signed.
 *
 * It accepts the common shorthands. The service refuses any other, and shows the right form.
 */

import { InvalidInput } from "./errors.ts";
import type { Schemas } from "./types.ts";

/** Such as `90m`, `1h 30m` or `7d`. */
export type Duration = string;
/** A duration from now, a `Date`, or a time with its zone. */
export type When = Duration | Date;
export type Authority = Omit<Schemas["Authority"], "expires" | "budget"> & {
  /** `money`, such as "50.00 USD", and counters under any other name. */
  budget?: Record<string, string | number>;
  expires: When;
};

const SECONDS = { w: 604_800, d: 86_400, h: 3600, m: 60, s: 1 };
const PART = /(\d+(?:\.\d+)?) *([wdhms]) */g;

export function seconds(text: Duration, what: string): number {
  const parts = typeof text === "string" && !text.replace(PART, "") ? [...text.matchAll(PART)] : [];
  const sum = parts.reduce(
    (total, [, count, unit]) => total + Number(count) * SECONDS[unit as keyof typeof SECONDS],
    0,
  );
  if (sum >= 1) return Math.floor(Math.round(sum * 1000) / 1000);
  throw new InvalidInput(`${what}: write a duration such as 90m or 7d`);
}

/** Formats a duration in the largest unit that loses nothing. */
export function formatDuration(text: Duration, what: string): string {
  const length = seconds(text, what);
  const unit = (["d", "h", "m"] as const).find((each) => length % SECONDS[each] === 0) ?? "s";
  return `${length / SECONDS[unit]}${unit}`;
}

/** Returns the time in milliseconds and, if it was given as a duration, that in seconds. */
export function moment(when: When, now: number, what: string): { at: number; after?: number } {
  if (when instanceof Date || /^\d{4}-/.test(when)) return { at: instant(when, what) };
  const after = seconds(when, what);
  return { at: now + 1000 * after, after };
}

export function instant(time: string | Date, what: string): number {
  const zoned = time instanceof Date || /T.*(Z|[+-]\d\d:\d\d)$/.test(time);
  const at = zoned ? new Date(time).getTime() : NaN;
  if (Number.isNaN(at)) throw new InvalidInput(`${what}: write a time such as 2027-03-04T17:00Z`);
  return at;
}

export function toIso(at: number): string {
  return new Date(at).toISOString();
}

/** Drops fields that are unset, empty or at their `defaults`. Returns undefined if none is left. */
export function compact<T extends object>(fields: T, defaults: Partial<T> = {}): T | undefined {
  const kept = Object.entries(fields).filter(([name, value]: [string, unknown]) => {
    const unset = value === undefined || value === null || value === false;
    const empty = Array.isArray(value) && value.length === 0;
    return !unset && !empty && value !== defaults[name as keyof T];
  });
  return kept.length ? (Object.fromEntries(kept) as T) : undefined;
}

export function scope({ allow, deny, budget, ...rest }: Omit<Authority, "expires">): object {
  if (!Array.isArray(allow)) throw new InvalidInput("authority.allow: give a list of rules");
  const totals = mapLimits(budget, "budget", (total, name) =>
    name === "money" ? money(total) : total,
  );
  return {
    ...compact({ ...rest, deny: asSet(deny), budget: totals }, { depth: 0 }),
    allow: allow.map(rule),
  };
}

function rule(given: Schemas["Rule"]): object {
  const rest = compact({
    ...given,
    resources: asSet(given.resources),
    data: asSet(given.data),
    recipients: asSet(
      given.recipients?.map((each) => each.replace(/[A-Z]/g, (it) => it.toLowerCase())),
    ),
    arguments: mapLimits(
      given.arguments,
      "arguments",
      (condition, name) =>
        mapLimits(condition, `arguments.${name}`, (it) => (Array.isArray(it) ? choices(it) : it)) ??
        {},
    ),
    max_amount: given.max_amount && money(given.max_amount),
  });
  return { ...rest, capabilities: asSet(given.capabilities) };
}

/** Maps each limit. An unset one is an error, so that it is not mistaken for no limit. */
function mapLimits<T>(
  limits: Record<string, T> | undefined,
  what: string,
  change: (value: T, name: string) => unknown,
): object | undefined {
  if (typeof (limits ?? {}) !== "object") throw new InvalidInput(`${what}: give an object`);
  const entries = Object.entries(limits ?? {}).map(([name, value]) => {
    if (value === undefined || value === null)
      throw new InvalidInput(`${what}.${name}: has no value`);
    return [name, change(value, name)] as const;
  });
  return entries.length ? Object.fromEntries(entries) : undefined;
}

function asSet(items: string[] | undefined): string[] | undefined {
  if (typeof items === "string") return [items];
  return items && [...new Set(items)].sort(byCodePoint);
}

/** Deduplicates and sorts: booleans, then numbers, then text. */
function choices(items: unknown[]): unknown[] {
  const order = (a: unknown, b: unknown) => {
    if (typeof a !== typeof b) return byCodePoint(typeof a, typeof b);
    return typeof a === "string" ? byCodePoint(a, b as string) : Number(a) - Number(b);
  };
  return [...new Set(items)].sort(order);
}

/** JavaScript's own order is by UTF-16 unit, which differs past U+FFFF. */
function byCodePoint(a: string, b: string): number {
  let at = 0;
  while (at < a.length && a[at] === b[at]) at++;
  return (a.codePointAt(at) ?? -1) - (b.codePointAt(at) ?? -1);
}

/** Pads an amount to two decimals, if its currency has two. Leaves any other as it is. */
function money(amount: string | number): string | number {
  const [, whole, fraction = "", currency = ""] =
    /^(\d+)(?:\.(\d))? ([A-Z]{3})$/.exec(String(amount)) ?? [];
  if (whole === undefined) return amount;
  const format = new Intl.NumberFormat("en", { style: "currency", currency });
  return format.resolvedOptions().maximumFractionDigits === 2
    ? `${whole}.${fraction.padEnd(2, "0")} ${currency}`
    : amount;
}
