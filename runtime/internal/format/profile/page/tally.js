// The weight of each function and of each line, over all their places in the stacks.

import { functionAt, functions, sourceAt } from "./data.js";
import { baseName } from "./format.js";
import { addStack } from "./stacks.js";

/** @import { Func, Side, Weights } from "./data.js" */
/** @import { Stacks } from "./stacks.js" */
/** @import { Box, Tree } from "./tree.js" */

/**
 * @typedef {{location: number, weights: Weights}} Line
 * @typedef {{func: Func, self: Weights, total: Weights, lines: Line[]}} Row
 */

/**
 * Counts a recursive function or line once for each stack. It agrees with table in functions.go.
 * @param {Stacks} stacks @param {boolean} areWaits @returns {Map<Func, Row>}
 */
export function tally(stacks, areWaits) {
  const { locations, starts } = stacks;
  /** @type {Row[]} */
  const rows = functions.map((func) => ({ func, self: [0, 0], total: [0, 0], lines: [] }));
  /** @type {Line[]} */
  const lines = Array.from(functionAt, (_, location) => ({ location, weights: [0, 0] }));
  const lastOfFunction = new Int32Array(rows.length).fill(-1);
  const lastOfLine = new Int32Array(lines.length).fill(-1);
  for (const stack of stacks.live) {
    let own = functionAt[locations[starts[stack]]];
    for (let at = starts[stack]; at < starts[stack + 1]; at++) {
      const location = locations[at];
      const func = functionAt[location];
      if (!areWaits || functions[func].nearness >= functions[own].nearness) own = func;
      if (lastOfFunction[func] !== stack) addStack(rows[func].total, stacks, stack);
      if (lastOfLine[location] !== stack) addStack(lines[location].weights, stacks, stack);
      lastOfFunction[func] = lastOfLine[location] = stack;
    }
    addStack(rows[own].self, stacks, stack);
  }
  for (const line of lines) rows[functionAt[line.location]].lines.push(line);
  return new Map(rows.filter((row) => lastOfFunction[row.func.index] >= 0).map((row) => [row.func, row]));
}

/** @param {Tree} tree @param {Box} box @returns {Line[]} */
export function linesOfBox(tree, box) {
  if (box.func.kind === "label") return [];
  /** @type {Map<number, Line>} */
  const lines = new Map();
  for (const stack of tree.order.subarray(box.from, box.to)) {
    const location = tree.locationOf(stack, box.depth);
    const line = lines.get(location) ?? { location, weights: [0, 0] };
    addStack(line.weights, tree.stacks, stack);
    lines.set(location, line);
  }
  return [...lines.values()];
}

/** Returns the lines that are known, the heaviest first. @param {Line[]} lines @param {Side} side @returns {Line[]} */
export function hottest(lines, side) {
  const known = lines.filter(({ location, weights }) => sourceAt(location).line > 0 && weights[side] > 0);
  return known.sort(
    (a, b) => b.weights[side] - a.weights[side] || sourceAt(a.location).line - sourceAt(b.location).line,
  );
}

/** @param {Line} line @returns {string} */
export function lineName({ location }) {
  const { file, line } = sourceAt(location);
  return `${baseName(file)}:${line}`;
}
