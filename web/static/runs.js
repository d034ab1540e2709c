// Buttons whose answer is a part of the page: Verify, and the lab's.

import { attempt, element, onSubmit } from "./forms.js";
import { askForHtml } from "./service.js";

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
