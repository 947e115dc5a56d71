// Where the functions that were found are, in stacks and in a tree.

import { functionAt } from "./data.js";
import { addStack } from "./stacks.js";

/** @import { Weights } from "./data.js" */
/** @import { Stacks } from "./stacks.js" */
/** @import { Box, Tree } from "./tree.js" */

/** Counts a stack once, however many matches it has. @param {Stacks} stacks @param {Uint8Array} found @returns {Weights} */
export function matchedWeights(stacks, found) {
  /** @type {Weights} */
  const sum = [0, 0];
  for (const stack of stacks.live) {
    let at = stacks.starts[stack];
    while (at < stacks.starts[stack + 1] && !found[functionAt[stacks.locations[at]]]) at++;
    if (at < stacks.starts[stack + 1]) addStack(sum, stacks, stack);
  }
  return sum;
}

export class Matches {
  /** @param {Tree} tree @param {Uint8Array} found */
  constructor(tree, found) {
    this.tree = tree;
    this.found = found;
    /** The depth of each stack's last match, or 0. */
    this.deepest = new Int32Array(tree.anchors.length);
    /** @type {WeakMap<Box, boolean>} */
    this.holders = new WeakMap();
    for (const stack of tree.order) {
      if (tree.stacks.weights[tree.side][stack] === 0) continue;
      for (
        let depth = 1, location = tree.locationOf(stack, 1);
        location >= 0;
        location = tree.locationOf(stack, ++depth)
      ) {
        if (found[functionAt[location]]) this.deepest[stack] = depth;
      }
    }
  }

  /** @param {Box} box @returns {boolean} */
  is(box) {
    return this.found[box.func.index] === 1;
  }

  /** Says whether a match lies beyond a box, or in a group. @param {Box} box @returns {boolean} */
  leadsToOne(box) {
    const depth = box.span ? box.depth - 1 : box.depth;
    const leads =
      this.holders.get(box) ?? this.tree.order.subarray(box.from, box.to).some((stack) => this.deepest[stack] > depth);
    this.holders.set(box, leads);
    return leads;
  }

  /**
   * Returns the next match from left to right, and the first after the last.
   * @param {Box} box @param {boolean} backwards @returns {Box | null}
   */
  after(box, backwards) {
    for (let at = box; at.parent && this.is(box); at = at.parent) {
      const siblings = this.inOrder(at.parent, backwards);
      const match = this.firstIn(siblings.slice(siblings.indexOf(at) + 1), backwards);
      if (match) return match;
    }
    return this.firstIn(this.inOrder(this.tree.root, backwards), backwards);
  }

  /** @param {Box} parent @param {boolean} backwards @returns {Box[]} */
  inOrder(parent, backwards) {
    const children = this.tree.childrenOf(parent);
    return backwards ? [...children].reverse() : children;
  }

  /** @param {Box[]} boxes @param {boolean} backwards @returns {Box | null} */
  firstIn(boxes, backwards) {
    const box = boxes.find((box) => this.is(box) || this.leadsToOne(box));
    if (!box || this.is(box)) return box ?? null;
    return this.firstIn(this.inOrder(box, backwards), backwards);
  }
}
