// The theme switch, the phone menu, drop-down forms and copy buttons.
import { announce, on, remember, theme, toast } from "./page.js";

on("click", "[data-switch-theme]", () => {
  const next = theme() === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = next;
  remember("theme", next);
  announce("theme");
});

on("click", ".menu-button", (button) => {
  button.ariaExpanded = String(button.ariaExpanded !== "true");
});

document.addEventListener("click", (event) => {
  for (const open of document.querySelectorAll(".dropdown[open]")) {
    if (!open.contains(event.target)) open.open = false;
  }
});

on("keydown", ".dropdown[open]", (open, event) => {
  if (event.key !== "Escape") return;
  open.open = false;
  open.querySelector("summary").focus();
});

on("click", "[data-copy]", async (button) => {
  const lines = button.closest(".command").querySelector("pre");
  try {
    await navigator.clipboard.writeText(lines.textContent);
    toast("Copied.");
  } catch {
    // Browsers keep the clipboard from pages that are served over plain HTTP.
    getSelection().selectAllChildren(lines);
    toast("Selected. Press Ctrl-C or Cmd-C to copy.");
  }
});
