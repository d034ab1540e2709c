// Requests to the service, and their errors.

import { confirmed } from "./confirm.js";

export class Problem extends Error {
  /** `details` are the service's problem details. Their `field` names the invalid input. */
  constructor(details) {
    super(details.detail);
    this.details = details;
  }
}

export const pause = (seconds) => new Promise((resume) => setTimeout(resume, seconds * 1000));

/** Posts FormData as a form, and any other body as JSON. Without a body, sends a GET. */
export async function ask(url, body, signal) {
  const encoded = body instanceof FormData ? new URLSearchParams(body) : JSON.stringify(body);
  const sending = body ? { method: "POST", body: encoded } : {};
  const { viewer } = document.body.dataset; // the service checks that this user is still signed in
  const headers = viewer ? { "Handoff-Viewer": viewer } : {};
  const send = () => fetch(url, { ...sending, headers, signal }).catch(() => null);
  let response = await send();
  // Never for a signed command, whose refusal is final, or for polling, when nobody may be there.
  const mayConfirm = response?.status === 401 && body && !url.startsWith("/v1/");
  if (mayConfirm && (await confirmed())) response = await send();
  const ended = document.getElementById("sandbox-ended");
  if (ended && response && !url.startsWith("/v1/")) ended.hidden = response.status !== 401;
  if (response?.ok) return response;
  const details = await response?.json().catch(() => null);
  const problem = new Problem(details?.detail ? details : unexplained(response?.status));
  problem.wasTurnedAway = response?.status === 429 || response?.headers.get("Handoff-Applied") === "no";
  throw problem;
}

/** Describes a failure with no problem details. It is not a refusal: a command may have applied. */
function unexplained(status) {
  const isUnreachable = !status || [502, 503, 504].includes(status); // as a proxy reports it
  const [detail, next] = isUnreachable
    ? ["the service does not answer", "Try again in a moment."]
    : [`the request failed with HTTP ${status}`, "If it fails again, ask whoever runs the service to check its log."];
  return { code: "unavailable", detail, next };
}

export const fetchJson = async (...request) => (await ask(...request)).json();

/** Fetches a page or a part of one. No script in it runs. */
export async function fetchHtml(...request) {
  return new DOMParser().parseFromString(await (await ask(...request)).text(), "text/html");
}
