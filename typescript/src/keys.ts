/** Ed25519 and composite keys, and verifying a signature by any kind of key. */

import { ed25519 } from "@noble/curves/ed25519.js";
import { sha256, sha512 } from "@noble/hashes/sha2.js";
import { concatBytes, utf8ToBytes } from "@noble/hashes/utils.js";
import { ml_dsa65 } from "@noble/post-quantum/ml-dsa.js";
import { base64urlnopad } from "@scure/base";

import { canonical } from "./encoding.ts";
import { InvalidInput } from "./errors.ts";
import { isValidAssertion } from "./passkeys.ts";
import type { PublicKey } from "./types.ts";

const SEED = 32;
const ED_KEY = 32;
const ED_SIGNATURE = 64;
const LABEL = utf8ToBytes("COMPSIG-MLDSA65-Ed25519-SHA512");
const PREFIX = concatBytes(
  utf8ToBytes("CompositeAlgorithmSignatures2025"),
  LABEL,
  Uint8Array.of(0),
);
const STRICT = { zip215: false };

/** Implement this to sign with an external key. */
export interface SigningKey {
  /** The identity whose key it is. */
  readonly name: string;
  readonly publicKey: PublicKey;
  sign(message: Uint8Array): Uint8Array | Promise<Uint8Array>;
}

/** Parses the text of a key file. */
export function readKey(text: string): SigningKey {
  const { name, seeds } = parseKeyFile(text);
  const edSeed = seeds.slice(-SEED);
  const x = ed25519.getPublicKey(edSeed);
  if (seeds.length === SEED) {
    const publicKey = { kty: "OKP", crv: "Ed25519", x: base64urlnopad.encode(x) } as const;
    return { name, publicKey, sign: (message) => ed25519.sign(message, edSeed) };
  }
  const pair = ml_dsa65.keygen(seeds.slice(0, SEED));
  const pub = base64urlnopad.encode(concatBytes(pair.publicKey, x));
  return {
    name,
    publicKey: { kty: "AKP", alg: "ML-DSA-65-Ed25519", pub },
    sign(message) {
      const bound = concatBytes(PREFIX, sha512(message));
      const first = ml_dsa65.sign(bound, pair.secretKey, { context: LABEL });
      return concatBytes(first, ed25519.sign(bound, edSeed));
    },
  };
}

export function keyId(key: PublicKey): string {
  return base64urlnopad.encode(sha256(canonical(key)));
}

/** Returns whether the signature is valid. Throws if it or the key cannot be read. */
export async function isValidSignature(
  key: PublicKey,
  signature: Uint8Array,
  message: Uint8Array,
): Promise<boolean> {
  if (key.kty === "WebAuthn") return isValidAssertion(key, signature, message);
  const raw = base64urlnopad.decode(key.x ?? key.pub ?? "");
  if (key.kty === "OKP") return ed25519.verify(signature, message, raw, STRICT);
  const bound = concatBytes(PREFIX, sha512(message));
  const [first, second] = [signature.slice(0, -ED_SIGNATURE), signature.slice(-ED_SIGNATURE)];
  return (
    ml_dsa65.verify(first, bound, raw.slice(0, -ED_KEY), { context: LABEL }) &&
    ed25519.verify(second, bound, raw.slice(-ED_KEY), STRICT)
  );
}

function parseKeyFile(text: string): { name: string; seeds: Uint8Array } {
  let file: Record<string, unknown> = {};
  try {
    file = { ...(JSON.parse(text.trim()) as object) };
    const seeds = base64urlnopad.decode(file.priv as string);
    if (typeof file.name === "string" && [SEED, 2 * SEED].includes(seeds.length)) {
      return { name: file.name, seeds };
    }
  } catch {
    // The parser's own message would quote the key.
  }
  throw new InvalidInput(
    (file.encrypted ?? file.signer)
      ? "key: this client reads no encrypted key file and none that names a signer; pass a SigningKey"
      : "key: give the text of a key file, such as keys/NAME.key in HANDOFF_HOME",
  );
}
