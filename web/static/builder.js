// The builder: the service judges the form while it is typed, and a reload keeps it.

import { clearMistakes, element, markMistake } from "./forms.js";
import { swap } from "./live.js";
import { askForHtml } from "./service.js";

const form = document.getElementById("builder");
const preview = document.getElementById("preview");
const signing = form.querySelector(".sign button");
const { base, viewer } = document.body.dataset;
const url = `${base}/build`;
const memory = `builder ${viewer} ${location.href} ${form.elements.shown.value}`;
let timer, judging;

function isChanged(field) {
  if (field.matches("select")) return field.selectedIndex > 0 && !field.selectedOptions[0].defaultSelected;
  return field.value !== field.defaultValue;
}

function typed() {
  sessionStorage.setItem(memory, new URLSearchParams(new FormData(form)));
  judging?.abort();
  preview.ariaBusy = signing.ariaDisabled = "true";
  clearTimeout(timer);
  timer = setTimeout(judge, 200);
}

/** A preview holds the digest of what it shows, and the service drafts nothing else to sign. */
function show(...nodes) {
  preview.replaceChildren(...nodes);
  preview.ariaBusy = signing.ariaDisabled = null;
}

async function judge() {
  const { signal } = (judging = new AbortController());
  const answer = await askForHtml(`${url}/preview`, new FormData(form), signal).catch((it) => it);
  if (signal.aborted) return;
  if (answer instanceof Error) {
    const why = `There is no preview, so nothing can be signed: ${answer.message}.`;
    show(element("p", { className: "note bad" }, why));
    const status = answer.details?.status ?? 503;
    if (status === 429 || status >= 500) timer = setTimeout(judge, 3000);
    return;
  }
  const { field, detail } = answer.querySelector("[data-field]")?.dataset ?? {};
  show(...answer.body.childNodes);
  if (form.elements.namedItem(field)?.value !== "" || form.querySelector("[aria-invalid]")?.value) {
    clearMistakes(form);
    markMistake(form, field, detail);
  }
}

/** `change` names the rows to `add` to, or the row to `remove`. */
async function redraw(fields, change = {}) {
  for (const pair of Object.entries(change)) fields.set(...pair);
  const place = form.querySelector(".problem");
  try {
    const answer = await askForHtml(`${url}/form`, fields);
    const old = document.getElementById("fields");
    const part = old.cloneNode();
    part.append(...answer.body.childNodes);
    swap(old, part);
    place.replaceChildren();
    typed();
  } catch (error) {
    place.replaceChildren(element("p", { className: "note bad" }, `The form was not updated: ${error.message}.`));
  }
}

form.addEventListener("input", ({ target }) => {
  typed();
  if ("redraws" in target.dataset) redraw(new FormData(form));
});

form.addEventListener("click", async ({ target }) => {
  const { add, remove } = target.dataset;
  if (!add && !remove) return;
  await redraw(new FormData(form), add ? { add } : { remove });
  const next = add
    ? [...form.querySelectorAll(`[data-row="${add}"]`)].at(-1)?.querySelector("input")
    : form.querySelector(`[data-add="${remove.replace(/\.\d+$/, "")}"]`);
  next?.focus();
});

form.addEventListener("failed", typed);

// Enter in a field must not sign.
form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("input")) event.preventDefault();
});

form.addEventListener("applied", () => {
  sessionStorage.removeItem(memory);
  addEventListener("pageshow", () => location.reload()); // going back gives a clean form
});

if (sessionStorage.getItem(memory)) {
  const fields = new FormData();
  for (const pair of new URLSearchParams(sessionStorage.getItem(memory))) fields.set(...pair);
  await redraw(fields);
} else if ([...form.querySelectorAll("input, textarea, select")].some(isChanged)) {
  typed(); // before this script had loaded
}
