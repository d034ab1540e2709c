/** An approver's passkey signs by a WebAuthn assertion whose challenge is the message's SHA-256. */

import { ed25519 } from "@noble/curves/ed25519.js";
import { p256 } from "@noble/curves/nist.js";
import { equalBytes } from "@noble/curves/utils.js";
import { sha256 } from "@noble/hashes/sha2.js";
import { concatBytes, utf8ToBytes } from "@noble/hashes/utils.js";
import { base64urlnopad } from "@scure/base";
import { decode } from "cborg";

import { fromJson } from "./encoding.ts";
import type { PublicKey } from "./types.ts";

const PRESENT_AND_VERIFIED = 0x05;
const [ES256, EDDSA, RS256] = [-7, -8, -257];

export async function isValidAssertion(
  key: PublicKey,
  signature: Uint8Array,
  message: Uint8Array,
): Promise<boolean> {
  const assertion = fromJson(signature) as Record<string, string>;
  const part = (name: string) => base64urlnopad.decode(assertion[name] ?? "");
  const [data, clientData] = [part("authenticatorData"), part("clientDataJSON")];
  const client = fromJson(clientData) as Record<string, unknown>;
  const site = utf8ToBytes(new URL(key.origin ?? "").hostname);
  return (
    client.type === "webauthn.get" &&
    client.challenge === base64urlnopad.encode(sha256(message)) &&
    client.origin === key.origin &&
    !client.crossOrigin &&
    equalBytes(data.slice(0, 32), sha256(site)) &&
    ((data[32] ?? 0) & PRESENT_AND_VERIFIED) === PRESENT_AND_VERIFIED &&
    verifyCose(key.cose ?? "", part("signature"), concatBytes(data, sha256(clientData)))
  );
}

async function verifyCose(
  cose: string,
  signature: Uint8Array,
  signed: Uint8Array,
): Promise<boolean> {
  const key = decode(base64urlnopad.decode(cose), { useMaps: true }) as Map<number, unknown>;
  const bytes = (label: number) => key.get(label) as Uint8Array;
  switch (key.get(3)) {
    case EDDSA:
      return ed25519.verify(signature, signed, bytes(-2), { zip215: false });
    case ES256: {
      const point = concatBytes(Uint8Array.of(4), bytes(-2), bytes(-3));
      return p256.verify(signature, signed, point, { format: "der", lowS: false });
    }
    case RS256: {
      const [n, e] = [base64urlnopad.encode(bytes(-1)), base64urlnopad.encode(bytes(-2))];
      const how = { name: "RSASSA-PKCS1-v1_5", hash: "SHA-256" };
      const rsa = await crypto.subtle.importKey("jwk", { kty: "RSA", n, e }, how, false, [
        "verify",
      ]);
      return crypto.subtle.verify(how, rsa, signature, signed);
    }
    default:
      return false;
  }
}
