// The entry point of every page.

import "./commands.js";
import { toast } from "./forms.js";
import "./inviting.js";
import { refilter, keepUpdated } from "./live.js";
import "./runs.js";
import "./sandbox.js";

if (sessionStorage.getItem("toast")) toast(sessionStorage.getItem("toast"));
sessionStorage.removeItem("toast");

if (document.body.dataset.cursor) keepUpdated(document.body);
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

// The builder saves what was typed, including the context. The next user must not find it.
document.querySelector("form.me")?.addEventListener("submit", () => sessionStorage.clear());
