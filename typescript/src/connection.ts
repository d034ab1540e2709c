/** Talking to the service as one identity: signing, tokens, safe retries and the event stream. */

import { base64 } from "@scure/base";

import { fromJson, newIdempotencyKey } from "./encoding.ts";
import { sign } from "./envelope.ts";
import { InvalidInput, Refused, Unreachable } from "./errors.ts";
import { keyId, type SigningKey } from "./keys.ts";
import { compact, toIso } from "./spelling.ts";
import { SharedStreams, type Watched } from "./streams.ts";
import { Turns } from "./turns.ts";
import type { Attachment, Schemas, Trust } from "./types.ts";

export type SignedCommand = Schemas["SignedCommand"];
type Outcomes = Schemas["Outcomes"];
type Query = Record<string, string | number | boolean | string[] | null | undefined>;

interface Page<T> {
  items: T[];
  next: number | null;
  cursor: number;
}

interface Options {
  body?: string;
  signal?: AbortSignal;
  /** The queue in which this request has a turn. */
  turns?: Turns;
}

const MINUTE = 60_000;
/** The oldest version of the rules that may decide our commands. */
const RULES_VERSION = 2;
const RETRY_STATUSES = [429, 500, 502, 503, 504];
const REQUEST_TIMEOUT = 45_000;

export class Connection {
  readonly name: string;
  readonly trust: Trust;
  readonly waits = new SharedStreams((items, signal) => this.#watch(items, signal));
  readonly #url: string;
  readonly #key: SigningKey;
  readonly #timeout: number;
  readonly #turns = new Map<string, Turns>();
  #token?: Schemas["Token"];
  #renewal?: Promise<Schemas["Token"]>;

  constructor(url: string, key: SigningKey, trust: Trust, timeout: number) {
    if (!URL.canParse(url) || !/^https?:\/\//.test(url.trim())) {
      throw new InvalidInput("url: give an address such as http://localhost:8400");
    }
    this.name = key.name;
    this.trust = trust;
    this.#url = url.trim().replace(/\/+$/, "");
    this.#key = key;
    this.#timeout = timeout;
  }

  async command(
    verb: string,
    fields: object,
    attachments: Attachment[] = [],
  ): Promise<SignedCommand> {
    const named = { verb, key: newIdempotencyKey(), rules: RULES_VERSION };
    const command = { ...this.#header(60 * MINUTE), ...named, ...compact(fields) };
    return { envelope: await sign("command", command, this.#key), attachments };
  }

  /** Every retry sends the same signed bytes, so the commands apply at most once. */
  async send(...commands: SignedCommand[]): Promise<Outcomes> {
    const [first] = commands.map(({ envelope }) => fromJson(base64.decode(envelope.payload)));
    const { verb } = first as { verb: string };
    const turns = this.#turnsFor(verb);
    const submit = () => this.#submit(commands, turns);
    return verb === "create" ? submit() : turns.run(submit); // see `creating`
  }

  /** Runs a `create` in its turn, so that its reads wait too, and its times count from then. */
  creating<T>(work: () => Promise<T>): Promise<T> {
    return this.#turnsFor("create").run(work);
  }

  async #submit(commands: SignedCommand[], turns: Turns): Promise<Outcomes> {
    let deadline: number | undefined;
    let pending: Schemas["Outcome"] | undefined;
    let decided: Outcomes | undefined;
    // With a token, the reply also has the handoff, so no second request can fail after it applied.
    await this.#bearer().catch((error: unknown) => {
      if (!(error instanceof Refused)) throw error; // submit anyway, for the commands' own refusal
    });
    try {
      for (let longest = 15; ; longest = 40) {
        const response = await this.#post("/v1/commands", { commands }, turns);
        const reply = await this.#parse<Outcomes>(response);
        pending = reply.outcomes.find((each) => each.verdict === "pending");
        if (!pending) return reply;
        deadline ??= Date.now() + this.#timeout;
        // Temporal may lose it, so it is resent. Any sooner would only pile up signals.
        const wait = Math.max(Math.min((deadline - Date.now()) / 1000, longest), 0);
        const answer = await this.#read(`/v1/commands/${pending.command}`, { wait });
        if (answer.status === 200) decided = await this.#parse<Outcomes>(answer);
        else await answer.body?.cancel();
        if (answer.status === 202 && Date.now() >= deadline) break;
      }
    } catch (error) {
      if (!(error instanceof Unreachable && pending)) throw error;
      if (decided && commands.length === 1) return decided;
      throw this.#unreachable(
        "it received the command, but the request for its outcome failed",
        true,
      );
    }
    throw this.#unreachable("no worker has decided the command yet", true);
  }

  async get<T>(path: string, query: Query = {}): Promise<T> {
    const turns = this.#turnsFor("read");
    return turns.run(async () => this.#parse<T>(await this.#read(path, query, { turns })));
  }

  /** Returns every item of a list, and the event cursor from which to watch for later ones. */
  async all<T>(path: string, query: Query): Promise<Page<T>> {
    const first = await this.get<Page<T>>(path, { ...query, limit: 200 });
    for (let page = first.next; page !== null;) {
      const more = await this.get<Page<T>>(path, { ...query, limit: 200, page });
      first.items.push(...more.items);
      page = more.next;
    }
    return first;
  }

  async *#watch(items: Watched[], signal: AbortSignal): AsyncGenerator<number> {
    const response = await this.#read("/v1/watch", {}, { body: JSON.stringify({ items }), signal });
    if (!response.ok) await this.#parse(response);
    for await (const updates of events<Schemas["Updates"]>(response)) {
      yield* updates.items.filter(({ done }) => done).map(({ index }) => index);
    }
    await pause(200, signal); // before the rest are watched again
  }

  #turnsFor(kind: string): Turns {
    const turns = this.#turns.get(kind) ?? new Turns(this.#url, this.#timeout);
    this.#turns.set(kind, turns);
    return turns;
  }

  async #read(path: string, query: Query, options: Options = {}): Promise<Response> {
    const pairs = Object.entries(query).flatMap(([name, value]) =>
      [value ?? []].flat().map((each): [string, string] => [name, String(each)]),
    );
    const ask = async () => {
      const type = options.body ? { "Content-Type": "application/json" } : undefined;
      const headers = { Authorization: `Bearer ${await this.#bearer()}`, ...type };
      return this.#request(`${path}?${new URLSearchParams(pairs).toString()}`, headers, options);
    };
    const response = await ask();
    if (response.status !== 401) return response;
    await response.body?.cancel();
    this.#token = undefined; // it may have expired by the service's clock
    return ask();
  }

  async #bearer(): Promise<string> {
    if (!this.#token || Date.parse(this.#token.valid_until) - Date.now() < MINUTE) {
      this.#renewal ??= this.#newToken().finally(() => (this.#renewal = undefined));
      this.#token = await this.#renewal;
    }
    return this.#token.token;
  }

  async #newToken(): Promise<Schemas["Token"]> {
    const request = await sign("token-request", this.#header(10 * MINUTE), this.#key);
    return this.#parse<Schemas["Token"]>(await this.#post("/v1/tokens", request));
  }

  #post(path: string, body: object, turns?: Turns): Promise<Response> {
    // The token tells the service whose share a signed request uses.
    const bearer = this.#token ? { Authorization: `Bearer ${this.#token.token}` } : undefined;
    const headers = { "Content-Type": "application/json", ...bearer };
    return this.#request(path, headers, { body: JSON.stringify(body), turns });
  }

  async #request(
    path: string,
    headers: Record<string, string>,
    { body, signal, turns }: Options,
  ): Promise<Response> {
    let began = Date.now();
    let mayHaveArrived = false;
    for (let wait = 50; ; wait = Math.min(2 * wait, 2000)) {
      let detail: string;
      try {
        // The timeout also ends a stream, so one that has silently died is reopened.
        const limits = [AbortSignal.timeout(REQUEST_TIMEOUT), ...(signal ? [signal] : [])];
        const response = await fetch(this.#url + path, {
          method: body ? "POST" : "GET",
          headers,
          body,
          redirect: "manual",
          signal: AbortSignal.any(limits),
        });
        if (!RETRY_STATUSES.includes(response.status)) return response;
        await response.body?.cancel();
        detail = `HTTP ${response.status}`;
        if (response.status === 429 || response.headers.get("Handoff-Applied") === "no") {
          began = Math.max(began, turns?.progressed ?? 0); // turned away, but its queue moves
        } else mayHaveArrived = true;
        wait = Math.max(wait, 1000 * (Number(response.headers.get("Retry-After")) || 0));
      } catch (error) {
        signal?.throwIfAborted();
        detail = String(error instanceof Error ? (error.cause ?? error.message) : error);
        mayHaveArrived ||= !detail.includes("ECONNREFUSED");
      }
      if (Date.now() + wait > began + this.#timeout) {
        throw this.#unreachable(detail, mayHaveArrived && path === "/v1/commands");
      }
      await pause(wait * (1 + Math.random() / 4), signal);
    }
  }

  async #parse<T>(response: Response): Promise<T> {
    const body = (await response.json().catch(() => null)) as Partial<Schemas["Problem"]> | null;
    if (body && response.ok) return body as T;
    if (body?.code && body.detail) throw new Refused(body as Schemas["Problem"]);
    throw this.#unreachable(
      `the reply (HTTP ${response.status}) is not from a Handoff Workbench`,
      false,
    );
  }

  #header(life: number): Schemas["Signed"] {
    const [tenant, signer_key] = [this.trust.tenant, keyId(this.#key.publicKey)];
    return { tenant, signer: this.name, signer_key, valid_until: toIso(Date.now() + life) };
  }

  #unreachable(detail: string, pending: boolean): Unreachable {
    const advice = pending
      ? "The command may still apply, once, until its signature expires within the hour."
      : "Is the service running and not overloaded, and is its url right?";
    return new Unreachable(`No answer from ${this.#url}: ${detail}. ${advice}`);
  }
}

export function pause(milliseconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const stop = () => {
      clearTimeout(timer);
      reject(signal?.reason as Error);
    };
    const timer = setTimeout(() => {
      signal?.removeEventListener("abort", stop);
      resolve();
    }, milliseconds);
    signal?.addEventListener("abort", stop, { once: true });
  });
}

/** Yields the data of a stream's server-sent events, until it ends or is dropped. */
async function* events<T>(response: Response): AsyncGenerator<T> {
  let unfinished = "";
  try {
    for await (const text of response.body?.pipeThrough(new TextDecoderStream()) ?? []) {
      const lines = (unfinished + text).split("\n");
      unfinished = lines.pop() ?? "";
      for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5)) as T;
    }
  } catch {
    // The stream was dropped.
  }
}
