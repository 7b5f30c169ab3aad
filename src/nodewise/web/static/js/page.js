// Small things that the other modules share.

export const base = document.body.dataset.base;

/** Listens on the document, so that content that is swapped in needs no wiring. */
export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handle(target, event);
  });
}

/** Makes an element. Its content is always text, never markup. */
export function element(tag, text = "") {
  return Object.assign(document.createElement(tag), { textContent: text });
}

let toastTimer;
export function toast(message, control = "", lastsMs = 5000) {
  const box = document.getElementById("toast");
  box.replaceChildren(message, control);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.textContent = ""), lastsMs);
}

export function recall(key) {
  try {
    return localStorage.getItem(`nodewise-${key}`);
  } catch {
    return null;
  }
}

export function remember(key, value) {
  try {
    localStorage.setItem(`nodewise-${key}`, value);
  } catch {
    // With storage blocked, the choice lasts for this page.
  }
}

const systemDark = matchMedia("(prefers-color-scheme: dark)");
export const theme = () =>
  document.documentElement.dataset.theme ?? (systemDark.matches ? "dark" : "light");

export function announce(what) {
  document.dispatchEvent(new Event(`nodewise:${what}`));
}
systemDark.addEventListener("change", () => announce("theme"));
