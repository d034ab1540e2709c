// Asking the service, and what it means when it says no.

import { confirmed } from "./confirm.js";

export class Problem extends Error {
  /** As the service's problem details; `field` names the input that holds a mistake. */
  constructor(details) {
    super(details.detail);
    this.details = details;
  }
}

export const pause = (seconds) => new Promise((resume) => setTimeout(resume, seconds * 1000));

/** A form goes as a form, and anything else as JSON. With no body it is a GET. */
export async function ask(url, body, signal) {
  const encoded = body instanceof FormData ? new URLSearchParams(body) : JSON.stringify(body);
  const sending = body ? { method: "POST", body: encoded } : {};
  const { viewer } = document.body.dataset; // the service answers only if they are still signed in
  const headers = viewer ? { "Handoff-Viewer": viewer } : {};
  const send = () => fetch(url, { ...sending, headers, signal }).catch(() => null);
  let response = await send();
  // Not a signed command, whose refusal is final, nor the polling of a page that nobody may be at.
  const mayConfirm = response?.status === 401 && body && !url.startsWith("/v1/");
  if (mayConfirm && (await confirmed())) response = await send();
  if (response?.ok) return response;
  const unreachable = {
    code: "unavailable",
    detail: "the service does not answer",
    next: "Try again in a moment.",
  };
  throw new Problem((await response?.json().catch(() => null)) ?? unreachable);
}

export const askForJson = async (...request) => (await ask(...request)).json();

/** A page or a part of one. No script in it runs. */
export async function askForHtml(...request) {
  return new DOMParser().parseFromString(await (await ask(...request)).text(), "text/html");
}
