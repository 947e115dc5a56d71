// Where the boxes of a zoomed tree go. Those too narrow to see are joined in groups, which can be zoomed in turn.

import { lineage } from "./tree.js";

/** @import { Box, Tree } from "./tree.js" */
/** @typedef {{box: Box, x: number, width: number}} Placed */

const minWidth = 2;
/** Of the last group right above the zoomed box, which has no other way to be reached. */
const minReachableWidth = 6;
const groupsAcross = 12;

/** @param {Tree} tree @param {Box} zoomed @param {number} fullWidth @returns {Placed[][]} By depth, from the left. */
export function layOut(tree, zoomed, fullWidth) {
  const scale = fullWidth / zoomed.weights[tree.side];
  if (!Number.isFinite(scale)) return [];
  const widest = zoomed.span && zoomed.parent ? zoomed.parent : zoomed;
  const rows = lineage(widest).map((box) => [{ box, x: 0, width: fullWidth }]);

  /** @param {Box} box @returns {number} */
  const widthOf = (box) => box.weights[tree.side] * scale;

  /** @param {Box} box @param {number} x @param {number} width */
  const put = (box, x, width) => {
    rows[box.depth] ??= [];
    rows[box.depth].push({ box, x, width });
  };

  /** @param {Box} parent @param {number} left @param {[number, number] | null} span */
  const putChildren = (parent, left, span) => {
    const children = tree.childrenOf(parent);
    let [next, end] = span ?? [0, children.length];
    let x = left;
    for (; next < end && widthOf(children[next]) >= minWidth; x += widthOf(children[next++])) {
      put(children[next], x, widthOf(children[next]));
      putChildren(children[next], x, null);
    }
    while (next < end) {
      const first = next;
      let width = 0;
      while (next < end && width < fullWidth / groupsAcross) width += widthOf(children[next++]);
      const shown = parent === widest ? Math.max(width, minReachableWidth) : width;
      if (shown >= minWidth) put(tree.group(parent, first, next), Math.min(x, fullWidth - shown), shown);
      x += width;
    }
  };

  putChildren(widest, 0, zoomed.span);
  return rows;
}
