// Confirm a login with the provider in a pop-up, so that the page keeps what was typed.

const channel = new BroadcastChannel("confirmed");
const dialog = document.getElementById("confirming");
let answer;

if (document.getElementById("confirmed")) {
  channel.postMessage("");
  close();
}

/** Resolves to whether the provider confirmed the user. Always false for a user without a login. */
export async function confirmed() {
  if (!dialog) return false;
  answer ??= new Promise((resolve) => {
    dialog.returnValue = "";
    dialog.onclose = () => resolve(dialog.returnValue === "confirmed");
    channel.onmessage = () => dialog.close("confirmed");
    dialog.showModal();
    // Only after a click: a window that opens by itself would capture what is being typed.
    if (document.querySelector("form[aria-busy]")) {
      open(dialog.querySelector("a").href, "_blank", "popup,width=520,height=680");
    }
  });
  const isConfirmed = await answer;
  answer = null;
  // A browser asks for a passkey only in the window that has the focus.
  if (!document.hasFocus()) await new Promise((go) => addEventListener("focus", go, { once: true }));
  return isConfirmed;
}
