// The profile page. Every control changes the address, and the page then shows what the address says.

import { readAddress, writeAddress } from "./address.js";
import { darkScheme } from "./colors.js";
import { data, isComparison } from "./data.js";
import { opening, wireDetails } from "./details.js";
import { byId, make, typedById } from "./dom.js";
import { Graph } from "./graph.js";
import { sceneOf } from "./scene.js";
import { Strip } from "./strip.js";
import { showSummary } from "./summary.js";
import { showTable } from "./table.js";
import { searchBox, showLegend, showToolbar, wireToolbar } from "./toolbar.js";

/** @import { Navigate } from "./address.js" */

let scene = sceneOf(readAddress());

/** @type {Navigate} */
const navigate = (change, replaces = false) => {
  const state = { ...scene.state, ...change };
  scene = sceneOf(state);
  render();
  writeAddress(state, replaces);
};

const strip = new Strip(navigate);
/** @type {Record<string, Graph[]>} */
const graphsOfView = {
  flame: [new Graph("flame", navigate)],
  inverted: [new Graph("inverted", navigate)],
  function: [new Graph("callers", navigate), new Graph("callees", navigate)],
  table: [],
};

/** Returns the graph that keys are for. @returns {Graph | undefined} */
function activeGraph() {
  const graphs = graphsOfView[scene.view];
  return graphs.find(({ pane }) => pane === document.activeElement) ?? graphs.at(-1);
}

const isZoomed = () => graphsOfView[scene.view].some(({ shape }) => scene.state[shape] !== "");
const resetZoom = () => navigate(Object.fromEntries(graphsOfView[scene.view].map(({ shape }) => [shape, ""])));

function render() {
  const graphs = graphsOfView[scene.view];
  const focused = document.activeElement;
  for (const view of Object.keys(graphsOfView)) byId(`${view}-view`).hidden = view !== scene.view;
  showToolbar(scene);
  typedById("reset", HTMLButtonElement).disabled = !isZoomed();

  const problems = [...scene.problems];
  const haveZoom = graphs.map((graph) => graph.choose(scene));
  if (graphs.some(({ shown }) => shown?.tree.root.weights[scene.side] === 0)) {
    problems.push("No stack is left to show. Choose more threads or time, or hide fewer frames.");
  } else if (haveZoom.includes(false)) {
    problems.push("The frame that was zoomed is not among these stacks, so the nearest one is shown.");
  }
  byId("problems").replaceChildren(...problems.map((text) => make("li", {}, text)));

  if (scene.view === "table") showTable(scene, navigate);
  if (scene.view === "function" && scene.func) showSummary(scene, scene.func);
  draw();
  // Keys go on working when the control that had them is gone.
  if (
    focused instanceof HTMLElement &&
    focused !== document.body &&
    document.activeElement?.getClientRects().length === 0
  ) {
    (activeGraph()?.pane ?? byId("rows").querySelector("tr"))?.focus();
  }
}

function draw() {
  const graphs = graphsOfView[scene.view];
  strip.show(scene);
  const largestChange = Math.max(0, ...graphs.map((graph) => graph.arrange()));
  showLegend(largestChange);
  const active = activeGraph();
  for (const graph of graphs) {
    graph.largestChange = largestChange;
    if (graph !== active) graph.paint();
  }
  active?.hover(null, true);
}

/** @param {boolean} backwards */
function goToNextMatch(backwards) {
  if (scene.view === "table") byId("rows").querySelector("tr")?.focus();
  else if (!activeGraph()?.nextMatch(backwards)) graphsOfView[scene.view].some((graph) => graph.nextMatch(backwards));
}

/** Undoes one thing, the most local first. */
function onEscape() {
  const menu = document.querySelector("details[open]");
  if (menu) {
    menu.removeAttribute("open");
  } else if (document.activeElement === searchBox) {
    navigate({ search: "" });
    (activeGraph()?.pane ?? byId("rows").querySelector("tr"))?.focus();
  } else if (isZoomed()) {
    resetZoom();
  } else if (scene.state.search) {
    navigate({ search: "" });
  } else {
    navigate({ function: "", view: scene.view === "function" ? "flame" : scene.view });
  }
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const { key, target } = event;
  const func = activeGraph()?.shown?.cursor.func;
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (key === "Escape") onEscape();
  else if (key === "Enter" && target === searchBox) goToNextMatch(event.shiftKey);
  else if (target instanceof HTMLSelectElement || (target instanceof HTMLInputElement && target.type !== "checkbox"))
    return;
  else if (key === "/") searchBox.select();
  else if (key === "n" || key === "N") goToNextMatch(key === "N");
  else if (key === "c" && func && func.index >= 0) navigate(opening(scene, func));
  else return;
  event.preventDefault();
}

document.title = data.title || document.title;
const heads = { title: document.title, run: data.run, base: isComparison ? `compared with ${data.base}` : "" };
for (const [id, text] of Object.entries(heads)) byId(id).textContent = byId(id).title = text;
byId("notes").append(...data.notes.map((text) => make("li", {}, text)));
wireToolbar(navigate);
wireDetails(navigate);
byId("reset").addEventListener("click", resetZoom);
addEventListener("keydown", onKey);
addEventListener("popstate", () => {
  scene = sceneOf(readAddress());
  render();
});
darkScheme.addEventListener("change", render);
render();
new ResizeObserver(draw).observe(byId("views-area"));
