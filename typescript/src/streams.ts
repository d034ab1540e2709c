/** Sharing a few streams among all the waits of one connection. */

import type { Schemas } from "./types.ts";

export type Watched = Schemas["WatchedHandoff"] | Schemas["WatchedOffers"];

/** Yields the indexes of the items that are done, until the stream ends or is dropped. */
type Open = (items: Watched[], signal: AbortSignal) => AsyncIterable<number>;

interface Waiter {
  item: Watched;
  resolve: () => void;
  reject: (error: unknown) => void;
  stream?: Stream;
}

interface Stream {
  waiters: Set<Waiter>;
  stop: AbortController;
}

const MOST_ITEMS = 1_000;
/** A new stream takes over any that is less than this many times its size. */
const GROWTH = 4;

/**
 * A stream's list of items is fixed, so new waits get a new stream, which also takes over the
 * small ones. With N waits there are about log N streams. An item has a cursor, so it misses
 * nothing while it moves.
 */
export class SharedStreams {
  readonly #open: Open;
  readonly #streams = new Set<Stream>();
  readonly #new = new Set<Waiter>();

  constructor(open: Open) {
    this.#open = open;
  }

  /** Resolves once the item is done, or is refused. Read again then. */
  async wait(item: Watched, signal?: AbortSignal): Promise<void> {
    signal?.throwIfAborted();
    let waiter!: Waiter;
    const done = new Promise<void>((resolve, reject) => (waiter = { item, resolve, reject }));
    const abort = () => {
      waiter.reject(signal?.reason);
    };
    signal?.addEventListener("abort", abort);
    this.#enqueue(waiter);
    try {
      await done;
    } finally {
      signal?.removeEventListener("abort", abort);
      this.#leave(waiter);
    }
  }

  #enqueue(waiter: Waiter): void {
    if (!this.#new.size) {
      setTimeout(() => {
        while (this.#new.size) this.#start();
      });
    }
    this.#new.add(waiter);
  }

  #start(): void {
    const chosen = [...this.#new].slice(0, MOST_ITEMS);
    for (const { waiters } of [...this.#streams].sort((a, b) => a.waiters.size - b.waiters.size)) {
      if (waiters.size >= Math.min(GROWTH * chosen.length, MOST_ITEMS - chosen.length)) break;
      chosen.push(...waiters);
    }
    const stream = { waiters: new Set(chosen), stop: new AbortController() };
    for (const each of chosen) {
      this.#leave(each);
      each.stream = stream;
    }
    this.#streams.add(stream);
    void this.#run(stream, chosen);
  }

  async #run({ waiters, stop }: Stream, asked: Waiter[]): Promise<void> {
    const items = asked.map(({ item }) => item);
    try {
      for await (const index of this.#open(items, stop.signal)) {
        const waiter = asked[index];
        if (!waiter) continue;
        waiter.resolve();
        this.#leave(waiter);
      }
    } catch (error) {
      for (const each of waiters) each.reject(error);
      return;
    }
    for (const each of waiters) {
      this.#leave(each);
      this.#enqueue(each);
    }
  }

  #leave(waiter: Waiter): void {
    const { stream } = waiter;
    this.#new.delete(waiter);
    waiter.stream = undefined;
    if (stream?.waiters.delete(waiter) && !stream.waiters.size) {
      this.#streams.delete(stream);
      stream.stop.abort();
    }
  }
}
