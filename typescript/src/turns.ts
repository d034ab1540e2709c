/** Limiting the requests in progress, so that a large batch waits here, unsent. */

import { Unreachable } from "./errors.ts";

/** How many requests of one kind are sent at once. */
const IN_FLIGHT = 16;

/** A queue for one kind of request, so that a `revoke` never waits behind a `create`. */
export class Turns {
  /** When the service last answered a request from this queue. */
  progressed = 0;
  readonly #waiting: (() => void)[] = [];
  readonly #url: string;
  readonly #timeout: number;
  #running = 0;
  #isStalled = false;

  constructor(url: string, timeout: number) {
    this.#url = url;
    this.#timeout = timeout;
  }

  /** Runs `work` in its turn. It waits for as long as the queue moves. */
  async run<T>(work: () => Promise<T>): Promise<T> {
    const began = Date.now();
    if (this.#running < IN_FLIGHT) this.#running++;
    else await new Promise<void>((start) => this.#waiting.push(start));
    try {
      // Otherwise each waiter in turn would spend a whole timeout on a service that is down.
      if (this.#isStalled && Date.now() - Math.max(began, this.progressed) > this.#timeout / 2) {
        throw new Unreachable(
          `This request was not sent: those before it got no outcome from ${this.#url}.` +
            " Try again later.",
        );
      }
      const result = await work();
      this.#ended(false);
      return result;
    } catch (error) {
      this.#ended(error instanceof Unreachable);
      throw error;
    } finally {
      const next = this.#waiting.shift();
      if (next) next();
      else this.#running--;
    }
  }

  #ended(isStalled: boolean): void {
    this.#isStalled = isStalled;
    if (!isStalled) this.progressed = Date.now();
  }
}
