// A decision: the service drafts its command, this browser signs it, and it goes to the API.

import { fromBase64 } from "./bytes.js";
import { leaveFor, onSubmit, watchForEdits } from "./forms.js";
import { signed } from "./keys.js";
import { Problem, ask, askForJson, pause } from "./service.js";

const TRIES = 30;

onSubmit("form.signed", async (form, button) => {
  const fields = new FormData(form, button);
  const requireUnchanged = watchForEdits(form);
  const { command, key, then } = await askForJson(form.action, fields);
  requireAsShown(command, fields);
  const request = await signed(command, key);
  requireUnchanged();
  const [outcome] = await send(request);
  if (outcome.verb === "complete" && outcome.state === "started") {
    return leaveFor(then, "The result does not meet the packet yet.");
  }
  form.dispatchEvent(new Event("applied"));
  return leaveFor(then, button.dataset.done);
});

function requireAsShown(command, fields) {
  const said = JSON.parse(new TextDecoder().decode(fromBase64(command.envelope.payload)));
  const named = [said.digest, said.version].filter(Boolean);
  const shown = fields.get("shown").split(" ");
  if (said.verb !== fields.get("verb") || named.some((each, n) => String(each) !== shown[n])) {
    throw new Problem({ detail: "the command is not the one shown", next: "Nothing was signed." });
  }
}

/** Each try sends the same signed bytes, so it applies at most once, also across a restart. */
async function send(request) {
  for (let tried = 0; tried < TRIES; tried++) {
    try {
      const response = await ask("/v1/commands", request);
      if (response.status !== 202) return (await response.json()).outcomes;
    } catch (error) {
      // After the first try it may have applied, so being told to slow down is no refusal.
      const { code } = error.details ?? {};
      if (code !== "unavailable" && !(tried && code === "rate_limited")) throw error;
    }
    await pause(1);
  }
  throw new Problem({
    detail: "the service has not said how it ended",
    next: "It may still apply, once, within the hour. Look again before you sign anew.",
  });
}
