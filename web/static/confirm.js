// The provider confirms a person in a window of its own, so that the page and all that was typed stay.

const channel = new BroadcastChannel("confirmed");
const dialog = document.getElementById("confirming");
let answer;

if (document.getElementById("confirmed")) {
  channel.postMessage("");
  close();
}

/** Whether the provider has confirmed them. For one who came by no login, it cannot. */
export async function confirmed() {
  if (!dialog) return false;
  answer ??= new Promise((resolve) => {
    dialog.returnValue = "";
    dialog.onclose = () => resolve(dialog.returnValue === "confirmed");
    channel.onmessage = () => dialog.close("confirmed");
    dialog.showModal();
    // Only after a press: a window that opens by itself would swallow what is being typed.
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
