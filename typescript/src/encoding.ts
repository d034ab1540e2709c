/** Bytes, digests and ids, as docs/reference/formats.md defines them. */

import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, randomBytes, utf8ToBytes } from "@noble/hashes/utils.js";
import { base32, base64urlnopad } from "@scure/base";
import canonicalize from "canonicalize";

import { InvalidInput, NotVerified } from "./errors.ts";
import type { Attachment } from "./types.ts";

export function canonicalText(value: unknown): string {
  try {
    const text = canonicalize(value);
    if (text !== undefined) return text;
  } catch (error) {
    throw new InvalidInput(`this is not a JSON value: ${String(error)}`);
  }
  throw new InvalidInput("undefined is not a JSON value; use null");
}

export function canonical(value: unknown): Uint8Array {
  return utf8ToBytes(canonicalText(value));
}

export function hex256(bytes: Uint8Array): string {
  return bytesToHex(sha256(bytes));
}

export function digest(value: unknown): string {
  return `sha256:${hex256(canonical(value))}`;
}

export function fromJson(bytes: Uint8Array): unknown {
  return JSON.parse(new TextDecoder().decode(bytes));
}

export function idOf(
  kind: "handoff" | "grant",
  tenant: string,
  signer: string,
  key: string,
): string {
  const derived = base32.encode(sha256(canonical([kind, tenant, signer, key])));
  return `${kind.charAt(0)}_${derived.slice(0, 20).toLowerCase()}`;
}

export function newIdempotencyKey(): string {
  return bytesToHex(randomBytes(12));
}

/** Returns an attachment with a copy of the content, so that what is sent is what was signed. */
export function salted(content: unknown): Attachment {
  const text = canonicalText(content);
  // JSON would silently drop or mangle these.
  JSON.stringify(content, (name, part: unknown) => {
    const exotic = part instanceof Map || part instanceof Set || part instanceof Promise;
    if (!exotic && !ArrayBuffer.isView(part) && typeof part !== "function") return part;
    const where = name ? `"${name}"` : "the content";
    throw new InvalidInput(`${where} is not a JSON value; use an object, an array or text`);
  });
  return { salt: base64urlnopad.encode(randomBytes(16)), content: JSON.parse(text) };
}

/** Returns an attachment's content, or throws `NotVerified` if its digest does not match. */
export function contentOf(
  attachment: Attachment | null | undefined,
  signed: string | null | undefined,
  what: string,
): unknown {
  if ((attachment ? digest(attachment) : null) !== (signed ?? null)) {
    throw new NotVerified(`the ${what} is missing, or does not match its signed digest`);
  }
  return attachment ? attachment.content : null;
}
