// Signed forms: the service drafts the command, and this browser signs it and sends it to the API.

import { fromBase64 } from "./bytes.js";
import { navigateTo, onSubmit, watchForEdits } from "./forms.js";
import { findKey, signed } from "./keys.js";
import { Problem, ask, fetchJson, pause } from "./service.js";

const TRIES = 30;

// review.js handles the form that signs several commands.
onSubmit("form.signed:not(#review)", async (form, button) => {
  const fields = new FormData(form, button);
  const requireUnchanged = watchForEdits(form);
  const { command, key, then } = await fetchJson(form.action, fields);
  requireAsShown(payloadOf(command), fields, form.action);
  const request = await signed(command, key);
  requireUnchanged();
  const [outcome] = await send(request);
  if (outcome.verb === "complete" && outcome.state !== "completed") {
    throw new Problem({ detail: "the result did not pass inspection", next: "The timeline says why." });
  }
  form.dispatchEvent(new Event("applied"));
  return navigateTo(then, button.dataset.done);
});

// A session can outlive its key, or begin by single sign-on in a browser that never had it.
const keyless = document.getElementById("keyless");
if (keyless) findKey(keyless.dataset.key).catch(() => null).then((key) => document.body.classList.toggle("keyless", !key));
const signIn = document.getElementById("keyless-sign-in");
if (signIn) signIn.search = new URLSearchParams({ next: location.pathname + location.search });

export const payloadOf = (command) => JSON.parse(new TextDecoder().decode(fromBase64(command.envelope.payload)));

export const subjectOf = (payload) => payload.handoff ?? payload.action;

/** The service trims a reason and changes its line ends, so white space is not compared. */
export function hasTypedReason(payload, fields) {
  const [drafted, typed] = [payload.reason, fields.get("reason")].map((it) => it?.replace(/[\s\p{Cc}]/gu, ""));
  return drafted === undefined || drafted === typed;
}

function requireAsShown(payload, fields, address) {
  const subject = /\/(?:handoffs|actions)\/(\w+)\/draft$/.exec(address)?.[1];
  const isOtherSubject = subject && (subject !== subjectOf(payload) || !hasTypedReason(payload, fields));
  const named = [payload.digest, payload.version].filter(Boolean);
  const shown = fields.get("shown").split(" ");
  const isOtherChoice = ["verb", "outcome"].some((name) => (payload[name] ?? null) !== fields.get(name));
  if (isOtherSubject || isOtherChoice || named.some((each, n) => String(each) !== shown[n])) {
    throw new Problem({ detail: "the command is not the one shown", next: "Nothing was signed." });
  }
}

/** Sends the same signed bytes on each try, so the command applies at most once, even across a restart. */
export async function send(request) {
  for (let tried = 0; tried < TRIES; tried++) {
    try {
      const response = await ask("/v1/commands", request);
      if (response.status !== 202) return (await response.json()).outcomes;
    } catch (error) {
      // An earlier try may have applied, so being turned away on a retry is not a refusal.
      if (error.wasTurnedAway ? !tried : error.details?.code !== "unavailable") throw error;
    }
    await pause(1);
  }
  throw new Problem({
    detail: "the service has not reported the outcome",
    next: "It may still apply, once, within the hour. Check before you sign again.",
  });
}
