// Signed forms: the service drafts the command, and this browser signs it and sends it to the API.

import { fromBase64 } from "./bytes.js";
import { navigateTo, onSubmit, watchForEdits } from "./forms.js";
import { signed } from "./keys.js";
import { Problem, ask, fetchJson, pause } from "./service.js";

const TRIES = 30;

onSubmit("form.signed", async (form, button) => {
  const fields = new FormData(form, button);
  const requireUnchanged = watchForEdits(form);
  const { command, key, then } = await fetchJson(form.action, fields);
  requireAsShown(command, fields);
  const request = await signed(command, key);
  requireUnchanged();
  const [outcome] = await send(request);
  if (outcome.verb === "complete" && outcome.state === "started") {
    return navigateTo(then, "The result does not meet the packet yet.");
  }
  form.dispatchEvent(new Event("applied"));
  return navigateTo(then, button.dataset.done);
});

function requireAsShown(command, fields) {
  const payload = JSON.parse(new TextDecoder().decode(fromBase64(command.envelope.payload)));
  const named = [payload.digest, payload.version].filter(Boolean);
  const shown = fields.get("shown").split(" ");
  if (payload.verb !== fields.get("verb") || named.some((each, n) => String(each) !== shown[n])) {
    throw new Problem({ detail: "the command is not the one shown", next: "Nothing was signed." });
  }
}

/** Sends the same signed bytes on each try, so the command applies at most once, even across a restart. */
async function send(request) {
  for (let tried = 0; tried < TRIES; tried++) {
    try {
      const response = await ask("/v1/commands", request);
      if (response.status !== 202) return (await response.json()).outcomes;
    } catch (error) {
      // An earlier try may have applied, so a rate limit on a retry is not a refusal.
      const { code } = error.details ?? {};
      if (code !== "unavailable" && !(tried && code === "rate_limited")) throw error;
    }
    await pause(1);
  }
  throw new Problem({
    detail: "the service has not reported the outcome",
    next: "It may still apply, once, within the hour. Check before you sign again.",
  });
}
