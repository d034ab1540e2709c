// Byte encodings that the signed formats use.

export const utf8 = (text) => new TextEncoder().encode(text);

export const sha256 = (bytes) => crypto.subtle.digest("SHA-256", bytes);

export const toBase64 = (bytes) =>
  btoa(Array.from(new Uint8Array(bytes), (byte) => String.fromCharCode(byte)).join(""));

export const toBase64url = (bytes) =>
  toBase64(bytes).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

/** Decodes standard or URL-safe base64. */
export const fromBase64 = (text) =>
  Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (it) => it.charCodeAt(0));

export const concat = async (...parts) => new Uint8Array(await new Blob(parts).arrayBuffer());
