// The map's arrow keys, and the control that replays the fleet's past.
import { on } from "./page.js";
import { show } from "./updates.js";

const PAUSE_MS = 900;
// Counts starts and stops, so that a replay can tell that it is no longer the wanted one.
let run = 0;
let playing = false;

/** Returns the nearest tile above (-1) or below (1), favouring the same column. */
function nearest(tile, tiles, direction) {
  const from = tile.getBoundingClientRect();
  let best;
  let least = Infinity;
  for (const other of tiles) {
    const to = other.getBoundingClientRect();
    const rise = (to.top - from.top) * direction;
    const distance = rise + 3 * Math.abs(to.left - from.left);
    if (rise > 1 && distance < least) [best, least] = [other, distance];
  }
  return best;
}

// The map is one stop for the Tab key, however many nodes it has.
on("keydown", "a.tile", (tile, event) => {
  const tiles = [...tile.closest(".map").querySelectorAll("a.tile")];
  const next = {
    ArrowLeft: () => tiles[tiles.indexOf(tile) - 1],
    ArrowRight: () => tiles[tiles.indexOf(tile) + 1],
    ArrowUp: () => nearest(tile, tiles, -1),
    ArrowDown: () => nearest(tile, tiles, 1),
    Home: () => tiles[0],
    End: () => tiles.at(-1),
  }[event.key]?.();
  if (!next) return;
  event.preventDefault();
  tile.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
});

const slider = () => document.getElementById("replay-time");
const stops = () => JSON.parse(slider().dataset.stops);

function showStop(index, options) {
  const url = new URL(location.href);
  const { until } = stops()[index];
  // A window that counts back from the end of the data may start after this moment.
  url.searchParams.delete("since");
  if (until) url.searchParams.set("until", until);
  else url.searchParams.delete("until");
  return show(url, options);
}

function markButton() {
  const button = document.getElementById("replay-play");
  if (!button) return;
  button.querySelector("span").textContent = playing ? "Pause" : "Replay";
  button.querySelector("use").setAttribute("href", playing ? "#i-pause" : "#i-play");
}

function stop() {
  run += 1;
  playing = false;
  markButton();
}

async function play() {
  const mine = (run += 1);
  const count = stops().length;
  playing = true;
  markButton();
  for (let index = (slider().valueAsNumber + 1) % count; index < count; index += 1) {
    if (!(await showStop(index, { record: "replaceState", dim: false }))) break;
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (run !== mine) return;
  }
  if (run === mine) stop();
}

on("input", "#replay-time", (range) => {
  stop();
  range.ariaValueText = stops()[range.value].label;
  document.getElementById("replay-label").textContent = range.ariaValueText;
});
on("change", "#replay-time", (range) => showStop(range.value));
on("click", "#replay-play", () => (playing ? stop() : play()));
document.addEventListener("nodewise:updated", markButton);
