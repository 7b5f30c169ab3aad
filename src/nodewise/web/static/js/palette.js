// The command palette: pages from the navigation, and the rest from the server's search.
import { request } from "./key.js";
import { base, element, on } from "./page.js";

const palette = document.getElementById("palette");
const input = palette.querySelector("input");
const list = palette.querySelector("ul");
const status = palette.querySelector("[role=status]");
const PATHS = { node: "nodes", user: "users", account: "accounts", job: "jobs" };
const TYPING_MS = 120;
let matches = [];
let chosen = 0;
let searching;

function pages(text) {
  const listed = [...document.querySelectorAll("[data-page]")].map((link) => ({
    name: link.dataset.page,
    detail: "Page",
    href: link.href,
    words: link.dataset.words,
  }));
  const has = (words) => words.toLowerCase().includes(text.toLowerCase());
  const named = listed.filter(({ name }) => has(name));
  return [...named, ...listed.filter(({ name, words }) => !has(name) && has(words))];
}

function asMatch({ kind, name, cluster, detail }) {
  const { clusters, nodePages } = palette.dataset;
  const query = new URLSearchParams(cluster && clusters > 1 ? { cluster } : {});
  let path = `${PATHS[kind]}/${encodeURIComponent(name)}`;
  if (kind === "node" && nodePages === undefined) {
    path = "fleet";
    query.set("node", name);
  }
  const href = `${base}/${path}${query.size ? "?" : ""}${query}`;
  return { name, href, detail: [kind, query.get("cluster"), detail].filter(Boolean).join(" · ") };
}

function choose(index) {
  chosen = (index + matches.length) % matches.length || 0;
  [...list.children].forEach((item, place) => (item.ariaSelected = String(place === chosen)));
  if (matches.length) input.setAttribute("aria-activedescendant", `match-${chosen}`);
  else input.removeAttribute("aria-activedescendant");
  list.children[chosen]?.scrollIntoView({ block: "nearest" });
}

function offer(found, message = "") {
  matches = found;
  const items = found.map(({ name, detail }, place) => {
    const item = Object.assign(element("li", name), { id: `match-${place}`, role: "option" });
    item.append(element("span", detail));
    return item;
  });
  list.replaceChildren(...items);
  status.textContent = message;
  choose(0);
}

async function search() {
  const text = input.value.trim();
  searching?.abort();
  const { signal } = (searching = new AbortController());
  offer(pages(text), text && "Searching…");
  await new Promise((resolve) => setTimeout(resolve, TYPING_MS));
  if (!text || signal.aborted) return;
  try {
    const query = new URLSearchParams({ q: text, top: 4 });
    const { tables } = await (await request(`${base}/api/search?${query}`, { signal })).json();
    const found = [...pages(text), ...tables.matches.map(asMatch)];
    offer(found, found.length ? "" : "Nothing goes by that name.");
  } catch {
    if (!signal.aborted) status.textContent = "The search failed. Is nodewise running?";
  }
}

function open() {
  input.value = "";
  search();
  palette.showModal();
}

document.addEventListener("keydown", (event) => {
  if (event.key?.toLowerCase() !== "k" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  if (palette.open) palette.close();
  else open();
});
on("click", "[data-open-palette]", open);
on("click", "#palette li", (item) => location.assign(matches[[...list.children].indexOf(item)].href));
palette.addEventListener("click", (event) => event.target === palette && palette.close());
input.addEventListener("input", search);
input.addEventListener("keydown", (event) => {
  if (event.key === "ArrowDown") choose(chosen + 1);
  else if (event.key === "ArrowUp") choose(chosen - 1);
  else if (event.key === "Enter" && matches[chosen]) location.assign(matches[chosen].href);
  else return;
  event.preventDefault();
});
