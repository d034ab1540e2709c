// An invitation. Its secret is made here, and reaches nobody but whom the admin passes it to.

import { fromBase64, joined, sha256, toBase64url } from "./bytes.js";
import { element, onSubmit, watchForEdits } from "./forms.js";
import { keyFromSeed, signed } from "./keys.js";
import { Problem, askForHtml, askForJson } from "./service.js";

const WITH_A_PLAIN_KEY = Uint8Array.of(1);
let shown = 0;

onSubmit("form.inviting", async (form, button) => {
  const place = form.querySelector(".invitation");
  place.replaceChildren();
  const requireUnchanged = watchForEdits(form);
  const secret = crypto.getRandomValues(new Uint8Array(20));
  const seed = (await crypto.subtle.digest("SHA-512", secret)).slice(0, 32);
  const fields = new FormData(form, button);
  fields.set("ed25519", (await keyFromSeed(seed)).x);

  const { command, key } = await askForJson("/admin/invite", fields);
  const said = JSON.parse(new TextDecoder().decode(fromBase64(command.envelope.payload)));
  if (said.verb !== "invite" || said.public_key.x !== fields.get("ed25519")) {
    throw new Problem({ detail: "the command is not the one shown", next: "Nothing was signed." });
  }
  const request = await signed(command, key);
  requireUnchanged();
  const { page, valid_until } = await askForJson("/v1/invitations", request);

  const join = `handoff join ${location.origin} ${await codeOf(form.dataset.pin, secret)}`;
  const until = `${valid_until.slice(0, 16).replace("T", " ")} UTC`;
  place.append(
    ...(fields.get("kind") === "person" ? toCopy("link", `${page}#${toBase64url(seed)}`) : []),
    ...toCopy("command", join),
    element("p", { className: "hint" }, `For ${said.identity}. It works once, until ${until}, and is shown only now.`),
  );
  if (said.replacing) {
    const stopped = "Their keys and sessions are revoked. They can do nothing until they use this.";
    place.append(element("p", { className: "note wait" }, stopped));
    form.parentElement.querySelector(".entries").replaceChildren();
  }
  place.scrollIntoView({ block: "nearest" });
});

// An invitation that was used cannot be withdrawn, so its place offers to revoke who used it.
async function offerToRevoke({ target: form }) {
  if (!form.matches(".withdrawing")) return;
  const query = new URLSearchParams({ used: form.elements.name.value, drawn: form.elements.drawn.value });
  const used = (await askForHtml(`/admin?${query}`).catch(() => null))?.getElementById("used");
  if (used) form.replaceWith(used);
}
document.addEventListener("failed", offerToRevoke, { capture: true });

function toCopy(what, text) {
  const source = element("pre", { id: `invitation-${shown++}`, className: what, tabIndex: 0 }, text);
  const button = element("button", { type: "button" }, `Copy the ${what}`);
  button.dataset.copy = source.id;
  return [source, button];
}

/** As docs/reference/formats.md has it. */
async function codeOf(pin, secret) {
  const pinned = Uint8Array.from(pin.match(/../g), (digits) => parseInt(digits, 16));
  const body = await joined(WITH_A_PLAIN_KEY, pinned, secret);
  const bytes = await joined(body, (await sha256(body)).slice(0, 4));
  const bits = Array.from(bytes, (byte) => byte.toString(2).padStart(8, "0")).join("");
  return bits.replace(/.{5}/g, (five) => "abcdefghijklmnopqrstuvwxyz234567"[parseInt(five, 2)]);
}
