// Draws each chart at its container's width, in the page's theme.
import { element, theme } from "./page.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

const configs = JSON.parse(document.getElementById("chart-themes").textContent);
const drawn = new Map();
const NARROW = 480;
let runtime;

function loadRuntime() {
  runtime ??= new Promise((resolve, reject) => {
    const script = Object.assign(element("script"), { onload: resolve, onerror: reject });
    script.src = document.body.dataset.chartRuntime;
    document.head.append(script);
  });
  return runtime;
}

function tooltip(_handler, event, _item, value) {
  if (value) showTooltip(Object.entries(value), event.clientX, event.clientY);
  else hideTooltip();
}

function fitted(spec, width) {
  for (const { encoding } of spec.layer) {
    if (encoding.y?.axis?.labelLimit) encoding.y.axis.labelLimit = width * 0.45;
    if (encoding.x?.axis?.tickCount && width < NARROW) encoding.x.axis.tickCount = 4;
    if (encoding.color?.legend?.columns && width < NARROW) encoding.color.legend.columns = 2;
  }
  return { ...spec, width, config: configs[theme()] };
}

async function draw(box) {
  const state = drawn.get(box);
  const look = `${box.clientWidth} ${theme()}`;
  // A chart inside a closed fold has no width yet.
  if (!state || !box.clientWidth || state.look === look) return;
  state.look = look;
  try {
    await loadRuntime();
    if (state.look !== look) return;
    state.view?.finalize();
    const spec = fitted(JSON.parse(box.dataset.chart), box.clientWidth);
    // `ast` interprets expressions, as the content security policy forbids eval.
    const options = { ast: true, actions: false, defaultStyle: false, renderer: "svg", tooltip };
    state.view = await window.vegaEmbed(box.firstElementChild, spec, options);
    box.dataset.drawn = theme();
  } catch (error) {
    box.firstElementChild.textContent = "This chart could not be drawn. Reload the page.";
    console.error(error);
  }
}

const sizes = new ResizeObserver((entries) => entries.forEach(({ target }) => draw(target)));

function watchCharts() {
  for (const [box, state] of drawn) {
    if (box.isConnected) continue;
    state.view?.finalize();
    sizes.unobserve(box);
    drawn.delete(box);
  }
  for (const box of document.querySelectorAll("[data-chart]")) {
    if (drawn.has(box)) continue;
    drawn.set(box, {});
    sizes.observe(box);
  }
}

document.addEventListener("nodewise:updated", watchCharts);
document.addEventListener("nodewise:theme", () => [...drawn.keys()].forEach(draw));
watchCharts();
