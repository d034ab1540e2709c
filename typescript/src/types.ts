/** The service's shapes by their own names. `make types` generates openapi.ts. */

import type { components } from "./openapi.ts";

export type Schemas = components["schemas"];
export type Attachment = Schemas["Attachment"];
export type Bundle = Schemas["Bundle"];
export type Command = Schemas["Command"];
export type Envelope = Schemas["Envelope"];
export type Packet = Schemas["Packet"];
export type PublicKey = Schemas["PublicKey"];
export type Receipt = Schemas["Receipt"];
export type State = Schemas["State"];
export type Status = Schemas["Status"];

/** The trust file, which `handoff trust export` writes. */
export interface Trust {
  tenant: string;
  service: Schemas["ServiceKeys"];
  founder_key: PublicKey;
  fingerprint: string;
}
