// Going into a sandbox, and running the lab there.

import { attempt, element, leaveFor, onSubmit } from "./forms.js";
import { keep, newKey } from "./keys.js";
import { askForHtml, askForJson } from "./service.js";

onSubmit("form.enter", async (form, { value: wish }) => {
  const key = "bringsAKey" in form.dataset ? await newKey() : null;
  const entry = { scenario: wish === "scenario", afresh: wish === "afresh" };
  const entered = await askForJson("/sandbox/start", { ...entry, key: key && { ed25519: key.x } });
  if (entered.key === key?.id) await keep(key);
  return leaveFor(entered.then + (["lab", "build"].includes(wish) ? wish : ""));
});

/** A form whose answer is a part of the page. */
async function fill(form) {
  const place = document.getElementById(form.dataset.into);
  place.replaceChildren(element("p", { className: "hint" }, "Running…"));
  const answer = await askForHtml(form.action, form.method === "post" ? {} : null);
  place.replaceChildren(...answer.body.childNodes);
}

// A sandbox takes one run at a time.
let queue = Promise.resolve();
const inTurn = (form) => (queue = queue.catch(() => {}).then(() => fill(form)));

onSubmit("form[data-into]", inTurn);

document.addEventListener("click", ({ target }) => {
  const forms = target.closest("[data-runs-all]")?.closest("section").querySelectorAll("form");
  for (const form of forms ?? []) attempt(form, form.querySelector("button"), () => inTurn(form));
});
