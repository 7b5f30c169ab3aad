// Acknowledges and snoozes warnings, and takes that back.
import { request } from "./key.js";
import { base, element, on, toast } from "./page.js";
import { refresh } from "./updates.js";

const DOUBLE_CLICK_MS = 700;
const NEAR_PX = 12;
const UNDO_MS = 20_000;
const DECISIONS = {
  acknowledge: ["acknowledge", "Acknowledged. It returns if it gets worse. "],
  snooze: ["snooze", "Snoozed. "],
  undo: ["acknowledge", "It is open again."],
};
let lastClick;
let isDeciding = false;

// The next warning slides under the pointer, where the second half of a double click would land.
on("click", "[data-warning] button", (_, click) => {
  const isEcho =
    click.detail > 0 &&
    click.timeStamp - lastClick?.timeStamp < DOUBLE_CLICK_MS &&
    Math.hypot(click.screenX - lastClick.screenX, click.screenY - lastClick.screenY) < NEAR_PX;
  if (isEcho || click.detail > 1) click.preventDefault();
  else lastClick = click;
});

on("submit", "form[data-warning]", (form, event) => {
  event.preventDefault();
  const { note, duration } = Object.fromEntries(new FormData(form));
  const decision = event.submitter.value;
  decide(form.dataset.warning, decision, decision === "snooze" ? { note, duration } : { note });
});

async function decide(id, decision, options) {
  if (isDeciding) return;
  isDeciding = true;
  const [route, done] = DECISIONS[decision];
  const isUndo = decision === "undo";
  try {
    const response = await request(`${base}/api/warnings/${route}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ ids: [id], ...(isUndo ? { undo: true } : options) }),
    });
    if (!response.ok) return toast((await response.json()).detail);
    // The pressed button is gone, so the keyboard goes on from the top of the list.
    if (await refresh()) document.getElementById("main").focus({ preventScroll: true });
    if (isUndo) return toast(done);
    const undo = Object.assign(element("button", "Undo"), { className: "button" });
    undo.addEventListener("click", (click) => click.detail > 1 || decide(id, "undo"));
    toast(done, undo, UNDO_MS);
  } catch {
    toast("The server did not answer. Is nodewise running?");
  } finally {
    isDeciding = false;
  }
}
