// Every page starts here.

import "./commands.js";
import { toast } from "./forms.js";
import "./inviting.js";
import { refilter, stayCurrent } from "./live.js";
import "./runs.js";
import "./sandbox.js";

if (sessionStorage.getItem("toast")) toast(sessionStorage.getItem("toast"));
sessionStorage.removeItem("toast");

if (document.body.dataset.cursor) stayCurrent(document.body);
if (document.getElementById("sign-in")) import("./sign-in.js");
if (document.getElementById("builder")) import("./builder.js");

document.addEventListener("click", async ({ target }) => {
  const source = document.getElementById(target.closest("[data-copy]")?.dataset.copy);
  if (!source) return;
  await navigator.clipboard.writeText(`${source.textContent}\n`);
  toast("Copied.");
});

document.querySelector(".filters")?.addEventListener("change", ({ target }) => {
  if (target.matches("select")) refilter(target.form);
});

// The builder keeps what was typed, context included, which the next person must not find.
document.querySelector("form.me")?.addEventListener("submit", () => sessionStorage.clear());
