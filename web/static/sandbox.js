// Going into a sandbox.

import { leaveFor, onSubmit } from "./forms.js";
import { keep, newKey } from "./keys.js";
import { askForJson } from "./service.js";

onSubmit("form.enter", async (form, { value: wish }) => {
  const key = "bringsAKey" in form.dataset ? await newKey() : null;
  const entry = { scenario: wish === "scenario", afresh: wish === "afresh" };
  const entered = await askForJson("/sandbox/start", { ...entry, key: key && { ed25519: key.x } });
  if (entered.key === key?.id) await keep(key);
  return leaveFor(entered.then + (["lab", "build"].includes(wish) ? wish : ""));
});
