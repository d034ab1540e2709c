// The builder: the service judges the form while it is typed, and a reload keeps it.

import { clearMistakes, markMistake } from "./forms.js";
import { swap } from "./live.js";
import { askForHtml } from "./service.js";

const form = document.getElementById("builder");
const url = `${document.body.dataset.base}/build`;
const memory = `builder ${location.href} ${form.elements.shown.value}`;
let timer, judging;

function isChanged(field) {
  return field.type !== "checkbox" && field.value !== field.defaultValue;
}

function typed() {
  sessionStorage.setItem(memory, new URLSearchParams(new FormData(form)));
  clearTimeout(timer);
  timer = setTimeout(judge, 200);
}

async function judge() {
  judging?.abort();
  judging = new AbortController();
  const answer = await askForHtml(`${url}/preview`, new FormData(form), judging.signal).catch(
    () => null, // the next key tries again, and signing says what is wrong
  );
  if (!answer) return;
  const { field, detail } = answer.querySelector("[data-field]")?.dataset ?? {};
  document.getElementById("preview").replaceChildren(...answer.body.childNodes);
  if (form.elements.namedItem(field)?.value !== "" || form.querySelector("[aria-invalid]")?.value) {
    clearMistakes(form);
    markMistake(form, field, detail);
  }
}

async function redraw(fields, change = "") {
  fields.set("change", change);
  const answer = await askForHtml(`${url}/form`, fields);
  const old = document.getElementById("fields");
  const part = old.cloneNode();
  part.append(...answer.body.childNodes);
  swap(old, part);
  typed();
}

form.addEventListener("input", ({ target }) => {
  if ("redraws" in target.dataset) redraw(new FormData(form));
  else typed();
});

form.addEventListener("click", async ({ target }) => {
  const { change } = target.dataset;
  if (change === undefined) return;
  await redraw(new FormData(form), change);
  const next = change === "add" ? ".rule:last-of-type input" : "#add-rule";
  form.querySelector(next).focus();
});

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
} else if ([...form.querySelectorAll("input, textarea")].some(isChanged)) {
  typed(); // before this script had loaded
}
