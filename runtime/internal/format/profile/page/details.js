// The footer, which describes one frame or function. Its height is fixed, so that the graph never moves under the pointer.

import { idOf } from "./address.js";
import { hideableId } from "./choices.js";
import { byId } from "./dom.js";
import { amount, percent, shareOf } from "./format.js";
import { allHideables } from "./scene.js";
import { hottest, lineName, linesOfBox } from "./tally.js";

/** @import { Navigate, State } from "./address.js" */
/** @import { Func, Side, Weights } from "./data.js" */
/** @import { Scene } from "./scene.js" */
/** @import { Line, Row } from "./tally.js" */
/** @import { Box, Tree } from "./tree.js" */

const maxFooterLines = 5;

/** @type {{scene: Scene, func: Func} | null} */
let described = null;

/** @param {Navigate} navigate */
export function wireDetails(navigate) {
  byId("open").addEventListener("click", () => described && navigate(opening(described.scene, described.func)));
  byId("hide-one").addEventListener("click", () => {
    if (described)
      navigate({ hide: [...described.scene.hides.map(({ id }) => id), hideableId(described.func)].join(".") });
  });
}

/** Returns the side on which a function can be seen. @param {Scene} scene @param {Weights} weights @returns {Side} */
export function sideWith({ side }, weights) {
  if (weights[side] > 0 || weights[1 - side] === 0) return side;
  return side === 0 ? 1 : 0;
}

/** Returns the way to a function's callers and callees. @param {Scene} scene @param {Func} func @returns {Partial<State>} */
export function opening(scene, func) {
  const side = sideWith(scene, scene.rows().get(func)?.total ?? [0, 0]);
  return { view: "function", function: idOf(func), search: "", callers: "", callees: "", side: side ? "base" : "" };
}

/** @param {Scene} scene @param {Tree} tree @param {Box} box @param {Box} zoomed */
export function showBox(scene, tree, box, zoomed) {
  let numbers = amount(box.weights, scene.stacks.whole, scene.measure.unit);
  const isPart = box.depth > zoomed.depth || (zoomed.span && !box.span && box.depth === zoomed.depth);
  if (isPart && (zoomed.parent || zoomed.func.index >= 0)) {
    numbers += ` · ${percent(shareOf(box.weights, zoomed.weights, scene.side))} of ${zoomed.func.name}`;
  }
  // The root of a function's own view stands for all its calls, also the recursive ones.
  const lines = box.parent || box.func.index < 0 ? linesOfBox(tree, box) : (scene.rows().get(box.func)?.lines ?? []);
  describe(scene, box.func, numbers, box.weights, lines);
  if (box.span) byId("where").textContent = "These are too narrow to draw. Zoom in to see them.";
}

/** @param {Scene} scene @param {Row} row */
export function showRow(scene, { func, total, lines }) {
  describe(scene, func, amount(total, scene.stacks.whole, scene.measure.unit), total, lines);
}

/** @param {Scene} scene @param {Func} func @param {string} numbers @param {Weights} weights @param {Line[]} lines */
function describe(scene, func, numbers, weights, lines) {
  described = { scene, func };
  const side = sideWith(scene, weights);
  const hot = hottest(lines, side);
  const shares = hot
    .slice(0, maxFooterLines)
    .map((line) => `${lineName(line)} (${percent(shareOf(line.weights, weights, side))})`);
  if (hot.length > maxFooterLines) shares.push("…");
  const where = [shares.join(", "), func.kind === "label" ? "" : func.kind, func.place];
  for (const [id, text] of Object.entries({ name: func.name, numbers, where: where.filter(Boolean).join(" · ") })) {
    byId(id).textContent = byId(id).title = text;
  }
  const id = hideableId(func);
  const hideable = allHideables.find((hideable) => hideable.id === id);
  byId("open").hidden = func.index < 0 || (scene.view === "function" && func === scene.func);
  byId("hide-one").hidden = !hideable || scene.hides.includes(hideable);
  byId("hide-one").textContent = `Hide ${hideable?.name}`;
}
