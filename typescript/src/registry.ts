/** Identities and their keys, rebuilt from signed commands alone, starting at the trust file. */

import { openEnvelope, unverified } from "./envelope.ts";
import { NotVerified } from "./errors.ts";
import { keyId } from "./keys.ts";
import type { Command, Envelope, PublicKey, Schemas, Trust } from "./types.ts";

interface Key {
  key: PublicKey;
  /** When the key stops being valid, in milliseconds. */
  until: number;
  invitation?: boolean;
}

export interface Member {
  person: boolean;
  admin: boolean;
  revoked?: boolean;
  /** Enrolled by a login, so only the service vouches for the member. */
  byLogin?: boolean;
  keys: Map<string, Key>;
}

const LOGIN = "login";

export function ensure(condition: unknown, message: string): asserts condition {
  if (!condition) throw new NotVerified(message);
}

export class Registry {
  /** Every key that the service has had, with the current one last. */
  readonly serviceKeys: PublicKey[];
  readonly #trust: Trust;
  #allowsLogins = false;
  readonly #members = new Map<string, Member>();

  constructor(trust: Trust) {
    this.#trust = trust;
    this.serviceKeys = [trust.service.key];
  }

  member(name: string): Member {
    const member = this.#members.get(name);
    ensure(member, `no signed command enrols ${name}`);
    return member;
  }

  /** Returns the command if its signer could sign at that time, and applies any change of keys. */
  async admit(envelope: Envelope, at: number): Promise<Command> {
    const command = unverified(envelope) as Command;
    ensure(command.tenant === this.#trust.tenant, `it is for the tenant ${command.tenant}`);
    const isFirst = this.#members.size === 0;
    if (!isFirst && command.signer === LOGIN) return this.#admitByLogin(envelope, command);
    const signer = isFirst ? this.#firstAdmin(command) : this.member(command.signer);
    const key = signer.keys.get(command.signer_key);
    ensure(key && at < key.until && !signer.revoked, `its key is not one of ${command.signer}'s`);
    const replacesItself = command.verb === "rotate" && command.replaces === command.signer_key;
    ensure(
      replacesItself || !key.invitation,
      "the key of an invitation can only sign its replacement",
    );
    ensure(
      this.#allowsLogins || !signer.byLogin || !command.verb.startsWith("approve"),
      "the policy allows no login",
    );
    ensure(at <= Date.parse(command.valid_until), "its signature had expired");
    await openEnvelope(envelope, "command", [key.key]);
    this.#apply(command, signer, at);
    return command;
  }

  /** The service signs for people who join by a login, but cannot make them admins. */
  async #admitByLogin(envelope: Envelope, command: Command): Promise<Command> {
    await openEnvelope(envelope, "command", this.serviceKeys.slice(-1));
    ensure(this.#allowsLogins, "the policy allows no login");
    if (command.verb === "invite" && command.newcomer?.login) {
      this.#enrol(command.identity, { person: true, admin: false, byLogin: true, keys: new Map() });
      this.#add(command.identity, { key: command.public_key, until: Infinity, invitation: true });
    } else {
      const ours = command.verb === "amend" && this.member(command.identity).byLogin;
      ensure(ours, "a login vouches only for its own people");
    }
    return command;
  }

  #enrol(name: string, member: Member): void {
    ensure(
      name.endsWith(".sso") === !!member.byLogin,
      "only a login's names end in .sso, and all do",
    );
    ensure(name !== LOGIN && !this.#members.has(name), "that name is enrolled already");
    this.#members.set(name, member);
  }

  #firstAdmin(command: Command): Member {
    const key = this.#trust.founder_key;
    const isBootstrap =
      command.verb === "enrol" &&
      command.identity.name === command.signer &&
      command.identity.keys.every((each) => keyId(each) === keyId(key));
    ensure(
      isBootstrap,
      "it does not begin with the trust file's first admin; is that the right file?",
    );
    return memberOf({ ...command.identity, roles: ["admin"], keys: [key] });
  }

  #apply(command: Command, signer: Member, at: number): void {
    const requireAdmin = (unless = false) => {
      ensure(unless || signer.admin, `only an admin may ${command.verb} there`);
    };
    switch (command.verb) {
      case "enrol":
        requireAdmin();
        this.#enrol(command.identity.name, memberOf(command.identity));
        break;
      case "amend": {
        requireAdmin();
        const member = this.member(command.identity);
        const has = member.admin || !!command.add_roles?.includes("admin");
        member.admin = has && !command.drop_roles?.includes("admin");
        break;
      }
      case "invite":
        requireAdmin(command.identity === command.signer && !command.replacing);
        if (command.newcomer)
          this.#enrol(command.identity, memberOf({ ...command.newcomer, keys: [] }));
        for (const id of command.replacing ? this.member(command.identity).keys.keys() : []) {
          this.#end(command.identity, id, -Infinity);
        }
        this.#add(command.identity, {
          key: command.public_key,
          until: command.replacing ? Date.parse(command.valid_until) + 1 : Infinity,
          invitation: true,
        });
        break;
      case "rotate":
        requireAdmin(
          command.identity === command.signer && command.replaces === command.signer_key,
        );
        this.#end(command.identity, command.replaces, at + 1000 * (command.overlap ?? 0));
        this.#add(command.identity, { key: command.public_key, until: Infinity });
        break;
      case "revoke_key":
        requireAdmin(command.identity === command.signer);
        this.#end(command.identity, command.public_key, -Infinity);
        break;
      case "revoke_identity":
        requireAdmin();
        this.member(command.identity).revoked = true;
        break;
      case "set_policy":
        requireAdmin();
        this.#allowsLogins = !!command.policy.login;
        break;
      case "rotate_service":
        requireAdmin();
        this.serviceKeys.push(command.keys.key);
        break;
    }
  }

  #add(name: string, key: Key): void {
    const { keys } = this.member(name);
    ensure(!keys.has(keyId(key.key)), `${name} has had that key already`);
    keys.set(keyId(key.key), key);
  }

  #end(name: string, id: string, until: number): void {
    const key = this.member(name).keys.get(id);
    ensure(key, `${name} has no such key`);
    key.until = Math.min(key.until, until);
  }
}

function memberOf({ kind, roles = [], keys }: Omit<Schemas["Identity"], "name">): Member {
  return {
    person: kind === "person",
    admin: roles.includes("admin"),
    keys: new Map(keys.map((key) => [keyId(key), { key, until: Infinity }])),
  };
}
