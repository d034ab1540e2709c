/** Creating a handoff, which a client does under a grant and a task under its own handoff. */

import type { Connection } from "./connection.ts";
import { draft, type Parent, type Terms } from "./draft.ts";
import { freshKey, idOf } from "./encoding.ts";
import { InvalidInput, Refused } from "./errors.ts";
import { Handoff } from "./handoff.ts";
import { Remote } from "./remote.ts";
import type { Schemas } from "./types.ts";

export async function delegate(
  connection: Connection,
  terms: Terms,
  under?: Parent,
): Promise<Handoff> {
  const key = terms.key ?? freshKey();
  const id = idOf("handoff", connection.trust.tenant, connection.name, key);
  if (under && terms.parent)
    throw new InvalidInput("parent: a task delegates under its own handoff");
  const earlier = terms.key === undefined ? undefined : await Remote.lookUp(connection, id);
  // A rerun is worked out as the first run was, though grants have moved on.
  const parent =
    under ?? (await grantOf(connection, terms.parent ?? earlier?.status.packet.parent.id));
  const now = earlier ? Date.parse(earlier.status.created_at) : Date.now();
  const { attachments, ...signed } = draft(terms, connection.name, id, parent, now);
  const fields = { key, handoff: id, claim: parent.claim, ...signed };
  await connection.send(await connection.command("create", fields, attachments));
  return new Handoff(await Remote.find(connection, id));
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
