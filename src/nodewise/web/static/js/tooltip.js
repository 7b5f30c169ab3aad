// One tooltip for charts, the map and timelines. Names are written as text.
import { element, on } from "./page.js";

const box = document.getElementById("tooltip");
const OFFSET = 14;

export function showTooltip(pairs, x, y) {
  const list = element("dl");
  for (const [name, value] of pairs) list.append(element("dt", name), element("dd", value));
  box.replaceChildren(list);
  box.hidden = false;
  const place = (at, size, room) =>
    `${Math.max(4, at + OFFSET + size > room ? at - OFFSET - size : at + OFFSET)}px`;
  box.style.left = "0";
  box.style.top = place(y, box.offsetHeight, innerHeight);
  box.style.left = place(x, box.offsetWidth, innerWidth);
}

export function hideTooltip() {
  box.hidden = true;
}

function describe(mark) {
  const names = JSON.parse(mark.closest("[data-tip-names]").dataset.tipNames);
  const values = JSON.parse(mark.dataset.tip);
  const { right, bottom } = mark.getBoundingClientRect();
  showTooltip(names.map((name, place) => [name, values[place]]), right - 10, bottom - 10);
}

for (const type of ["mouseover", "focusin"]) on(type, "[data-tip]", describe);
for (const type of ["mouseout", "focusout"]) on(type, "[data-tip]", hideTooltip);
document.addEventListener("keydown", (event) => event.key === "Escape" && hideTooltip());
document.addEventListener("nodewise:updated", hideTooltip);
