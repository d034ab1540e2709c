// Entering a sandbox.

import { navigateTo, onSubmit } from "./forms.js";
import { saveKey, newKey } from "./keys.js";
import { fetchJson } from "./service.js";

onSubmit("form.enter", async (form, { value: wish }) => {
  const key = "bringsAKey" in form.dataset ? await newKey() : null;
  const entry = { scenario: wish === "scenario", afresh: wish === "afresh" };
  const entered = await fetchJson("/sandbox/start", { ...entry, key: key && { ed25519: key.x } });
  if (entered.key === key?.id) await saveKey(key);
  return navigateTo(entered.then + (["lab", "build"].includes(wish) ? wish : ""));
});
