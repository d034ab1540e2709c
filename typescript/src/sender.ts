/** Creating a handoff, which a client does under a grant and a task under its own handoff. */

import type { Connection } from "./connection.ts";
import { draft, type Parent, type Terms } from "./draft.ts";
import { digest, newIdempotencyKey, idOf } from "./encoding.ts";
import { InvalidInput, Refused, Unreachable } from "./errors.ts";
import { Handoff } from "./handoff.ts";
import { Remote } from "./remote.ts";
import type { Schemas } from "./types.ts";

const HOUR = 3_600_000;
const NO_GRANT_ID = `g_${"a".repeat(20)}`;
const NO_PARENT: string[] = ["no_grant", "not_found", "revoked"];
const NO_DIGEST = `sha256:${"0".repeat(64)}`;
/** Calls with no key whose outcome is unknown, so that a plain retry finds the same handoff. */
const unconfirmed = new WeakMap<Connection, { call: string; key: string; until: number }[]>();

export async function delegate(
  connection: Connection,
  terms: Terms,
  under?: Parent,
): Promise<Handoff> {
  const call = describe(terms, under);
  const calls = (unconfirmed.get(connection) ?? []).filter((each) => each.until > Date.now());
  const known = terms.key ?? calls.find((each) => each.call === call)?.key;
  const key = known ?? newIdempotencyKey();
  const others = calls.filter((each) => each.key !== key);
  unconfirmed.set(connection, others);
  try {
    return await connection.creating(() =>
      create(connection, terms, key, known !== undefined, under),
    );
  } catch (error) {
    if (error instanceof Unreachable) {
      error.key = key;
      error.message += ` So that it cannot apply twice, try again with the key ${JSON.stringify(key)}.`;
      const until = Date.now() + HOUR;
      if (call && terms.key === undefined) unconfirmed.get(connection)?.push({ call, key, until });
    }
    throw error;
  }
}

function describe(terms: Terms, under?: Parent): string | undefined {
  try {
    return JSON.stringify([terms, under?.link.id]);
  } catch {
    return undefined; // `draft` says what is wrong with it
  }
}

async function create(
  connection: Connection,
  terms: Terms,
  key: string,
  mayExist: boolean,
  under?: Parent,
): Promise<Handoff> {
  const id = idOf("handoff", connection.trust.tenant, connection.name, key);
  if (under && terms.parent)
    throw new InvalidInput("parent: a task delegates under its own handoff");
  const earlier = mayExist ? await Remote.lookUp(connection, id) : undefined;
  // A rerun uses the first run's parent and time, even if the grants have changed since.
  const named = terms.parent ?? earlier?.status.packet.parent.id;
  const parent =
    under ??
    (await (
      named?.startsWith("h_") ? handoffOf(connection, named) : grantOf(connection, named)
    ).catch(async (error: unknown) => {
      if (error instanceof Refused && NO_PARENT.includes(error.code))
        await recordRefusal(connection, terms);
      throw error;
    }));
  const now = earlier ? Date.parse(earlier.status.created_at) : Date.now();
  const { attachments, ...signed } = draft(terms, connection.name, id, parent, now);
  const fields = { key, handoff: id, claim: parent.claim, ...signed };
  const { handoff } = await connection.send(
    await connection.command("create", fields, attachments),
  );
  return new Handoff(handoff ? new Remote(connection, handoff) : await Remote.find(connection, id));
}

/** Sends a create that can never apply, since no parent has its digest, so that reports count it. */
async function recordRefusal(connection: Connection, { to, authority, parent }: Terms) {
  const send = async () => {
    const key = newIdempotencyKey();
    const id = idOf("handoff", connection.trust.tenant, connection.name, key);
    const link = { id: parent ?? NO_GRANT_ID, digest: NO_DIGEST };
    const none = { link, expires: new Date(Date.now() + HOUR).toISOString() };
    const terms = { to, authority, goal: "Refused by the client of its sender" };
    const { packet } = draft(terms, connection.name, id, none, Date.now());
    await connection.send(await connection.command("create", { key, handoff: id, packet }));
  };
  const late = new Promise((resolve) => (AbortSignal.timeout(2_000).onabort = resolve));
  await Promise.race([send().catch(() => undefined), late]); // the caller gets its own refusal
}

async function handoffOf(connection: Connection, id: string): Promise<Parent> {
  const { packet, claim } = (await Remote.find(connection, id)).status;
  const link = { id, digest: digest(packet) };
  return { link, expires: packet.authority.expires, packet, claim: claim ?? undefined };
}

async function grantOf(connection: Connection, id: string | undefined): Promise<Parent> {
  const { name } = connection;
  const query = id === undefined ? { holder: name } : { id, ended: true };
  const { items } = await connection.all<Schemas["GrantStatus"]>("/v1/grants", query);
  const [grant, another] = items;
  if (!grant) {
    const detail =
      id === undefined ? `${name} holds no live grant` : `${name} holds no grant ${id}`;
    throw new Refused({
      code: "no_grant",
      detail,
      next: `It needs \`handoff grant ${name} FILE\`.`,
    });
  }
  if (another) {
    const ids = items.map((each) => each.id).join(", ");
    throw new InvalidInput(`parent: ${name} holds several grants; name one of ${ids}`);
  }
  return { link: { id: grant.id, digest: grant.digest }, expires: grant.terms.authority.expires };
}
