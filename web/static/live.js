// Keeping a page current: wait for a change, fetch the page again, and swap the parts that differ.

import { askForHtml, askForJson, pause } from "./service.js";

const drawn = new WeakMap(); // each part as the service sent it, before anyone touched it

export async function stayCurrent(body) {
  const offline = document.getElementById("offline");
  const switched = document.getElementById("switched");
  let cursor = body.dataset.cursor;
  remember(body);
  for (;;) {
    try {
      await visible();
      await askForJson(`${body.dataset.base}/changes?after=${cursor}`, null, untilHidden());
      const address = location.href;
      const fresh = await askForHtml(address);
      while (document.querySelector("form[aria-busy]")) await pause(0.2);
      cursor = fresh.body.dataset.cursor;
      if (address === location.href) update(fresh);
      offline.hidden = switched.hidden = true;
      await pause(0.25);
    } catch (error) {
      const isOutOfReach = [401, 404].includes(error.details?.status);
      const isInUse = hasTyped() || document.querySelector("form[aria-busy], dialog[open]");
      if (isOutOfReach && !isInUse) return location.reload();
      cursor = 0; // so that the next try answers at once
      // No reload for this: it would put another person's name behind the button under the pointer.
      const isSwitched = error.details?.code === "not_allowed";
      if (isSwitched) switched.hidden = false;
      await pause(isOutOfReach || isSwitched ? 10 : 1);
      offline.hidden = isSwitched || waiting.signal.aborted;
    }
  }
}

/** In place, so that the keyboard stays where it is. */
export async function refilter(form) {
  history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
  const address = location.href;
  const fresh = await askForHtml(address).catch(() => form.submit());
  if (fresh && address === location.href) update(fresh);
}

function update(fresh) {
  const stale = document.getElementById("stale");
  if (stale && stale.dataset.shown !== fresh.getElementById("stale")?.dataset.shown) {
    stale.hidden = false;
    return;
  }
  document.title = fresh.title;
  for (const old of document.querySelectorAll("[data-live]")) {
    const part = fresh.getElementById(old.id);
    if (old.isConnected && part && part.outerHTML !== drawn.get(old)) {
      remember(part);
      swap(old, part);
    }
  }
}

function remember(root) {
  for (const part of [root, ...root.querySelectorAll("[data-live]")]) drawn.set(part, part.outerHTML);
}

/** What was typed, opened or focused stays so. */
export function swap(old, part) {
  const focused = old.contains(document.activeElement) && document.activeElement.id;
  old.replaceWith(part);
  for (const was of old.querySelectorAll("[id]")) {
    const now = document.getElementById(was.id);
    if (now && was.open) now.open = true;
    if (now && isTypedIn(was)) now.value = was.value;
  }
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

const isTypedIn = (field) => field.matches("input, textarea") && field.value !== field.defaultValue;

const hasTyped = () => [...document.querySelectorAll("input, textarea")].some(isTypedIn);

// A browser has few connections to one host, so a tab in the background holds none.

const nextSwitch = () =>
  new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));

async function visible() {
  while (document.hidden) await nextSwitch();
}

let waiting;
document.addEventListener("visibilitychange", () => waiting?.abort());

function untilHidden() {
  waiting = new AbortController();
  return waiting.signal;
}
