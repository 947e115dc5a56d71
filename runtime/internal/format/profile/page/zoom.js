// A zoom in the address: the functions that lead to a box and, for a group, its range, as in "a.b_20-90".

import { idOf } from "./address.js";
import { functions } from "./data.js";
import { lineage } from "./tree.js";

/** @import { Box, Tree } from "./tree.js" */

/** @param {Box} box @returns {string} */
export function zoomPath(box) {
  const ids = lineage(box)
    .filter((step) => step.parent && !step.span)
    .map((step) => idOf(step.func));
  return ids.join(".") + (box.span ? `_${box.span.join("-")}` : "");
}

/**
 * Follows a path as far as the tree has it.
 * @param {Tree} tree @param {string} path @param {Uint8Array} hidden
 * @returns {{box: Box, isFound: boolean}}
 */
export function followZoom(tree, path, hidden) {
  const [ids, span] = path.split("_");
  let box = tree.root;
  for (const id of ids ? ids.split(".") : []) {
    const child = tree.childrenOf(box).find(({ func }) => idOf(func) === id);
    if (child) box = child;
    else if (!functions.some((func) => hidden[func.index] && idOf(func) === id)) return { box, isFound: false };
  }
  if (span === undefined) return { box, isFound: true };
  const [first, end] = (/^(\d+)-(\d+)$/.exec(span) ?? []).slice(1).map(Number);
  const last = Math.min(end, tree.childrenOf(box).length);
  return first < last ? { box: tree.group(box, first, last), isFound: true } : { box, isFound: false };
}
