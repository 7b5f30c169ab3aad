// Changes a view without reloading: fetches the page that a URL names, and swaps in its content.
// The server renders everything, so the URL alone always gives the same view.
import { request } from "./key.js";
import { announce, element, on, toast } from "./page.js";

let underway;
let shownSearch = location.search;

async function fetchPage(url, part, signal) {
  const address = new URL(url, location.href);
  address.searchParams.set("part", part);
  const response = await request(address, { signal, headers: { Accept: "text/html" } });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return Object.assign(page, { movedTo: response.redirected && response.url });
}

/** Says in a form what is wrong with it, which keeps the page and what was typed. */
function object(form, problem) {
  form.querySelector(".problem")?.remove();
  form.append(Object.assign(problem, { className: "problem whole", role: "alert" }));
}

/** Replaces the page's content, and keeps the focus and the open folds. */
function swap(page) {
  const focused = document.activeElement?.id;
  const open = [...document.querySelectorAll("details[open][id]")].map((fold) => fold.id);
  for (const id of ["main", "navigation"]) {
    document.getElementById(id).replaceChildren(...page.getElementById(id).childNodes);
  }
  for (const id of open) document.getElementById(id)?.setAttribute("open", "");
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  document.title = page.title;
  shownSearch = location.search;
  announce("updated");
  loadDeferred();
}

/**
 * Shows the view at `url`, and says whether it did.
 * `record` is the method of `history` that notes it, or null. `form` is the one that asked.
 */
export async function show(url, { record = "pushState", dim = true, form } = {}) {
  underway?.abort();
  const mine = (underway = new AbortController());
  const content = document.getElementById("content");
  if (dim) content.ariaBusy = "true";
  try {
    const page = await fetchPage(url, "all", mine.signal);
    if (!page.getElementById("navigation")) {
      location.assign(url);
      return false;
    }
    const problem = form && page.querySelector("[data-error] p");
    if (problem) {
      object(form, problem);
      return false;
    }
    if (record) history[record](null, "", page.movedTo || url);
    swap(page);
    return true;
  } catch (error) {
    if (error.name !== "AbortError") toast("The server did not answer. Is nodewise running?");
    return false;
  } finally {
    if (underway === mine) content.ariaBusy = underway = null;
  }
}

export const isUpdating = () => Boolean(underway);
export const refresh = () => show(location.href, { record: null, dim: false });

/** Fills the panels that the server left out because they take long. */
export function loadDeferred() {
  document.querySelectorAll("[data-deferred]").forEach(async (panel) => {
    const page = await fetchPage(location.href, panel.id).catch(() => null);
    const loaded = page?.getElementById(panel.id);
    if (loaded) {
      panel.replaceWith(loaded);
    } else if (panel.matches(".waiting")) {
      const reason = page?.querySelector("[data-error] p")?.textContent;
      const failed = element("p", reason ?? "This panel could not be loaded. Reload the page.");
      panel.replaceWith(Object.assign(failed, { className: "problem" }));
    } else {
      delete panel.dataset.deferred;
    }
    announce("updated");
  });
}

on("click", "a[data-update]", (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  show(link.href);
});

on("submit", "form[data-update]", (form, event) => {
  event.preventDefault();
  const url = new URL(form.getAttribute("action"), location.href);
  url.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value !== ""));
  show(url, { form });
});

on("change", "[data-submits]", (field) => field.form.requestSubmit());

addEventListener("popstate", () => {
  if (location.search !== shownSearch) show(location.href, { record: null });
});
