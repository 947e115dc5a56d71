// A call tree, from the roots, from the leaves, or outwards from one function.
//
// A tree keeps its stacks in one array, of which each box has a range. The range is sorted among
// the box's children only when they are first asked for, so a large profile costs what is seen of it.

import { functionAt, functions, labelNamed } from "./data.js";
import { grouped } from "./format.js";
import { addStack } from "./stacks.js";

/** @import { Func, Side, Weights } from "./data.js" */
/** @import { Stacks } from "./stacks.js" */

/**
 * @typedef {"flame" | "inverted" | "callers" | "callees"} Shape
 *
 * @typedef {object} Box
 * @property {Func} func
 * @property {Box | null} parent
 * @property {number} depth
 * @property {number} from
 * @property {number} to
 * @property {Weights} weights
 * @property {Box[] | null} children The heaviest first, or null until they are asked for.
 * @property {[number, number] | null} span Set on a group, which stands for this range of its parent's children.
 */

/** For the box that is being sorted: each function's child, plus 1. It is all 0 otherwise. */
const childNumbers = new Int32Array(functions.length);

export class Tree {
  /** @param {Stacks} stacks @param {Shape} shape @param {Side} side @param {Func | null} func The root, if any. */
  constructor(stacks, shape, side, func) {
    this.stacks = stacks;
    this.side = side;
    this.step = shape === "flame" || shape === "callees" ? 1 : -1;
    /** Where the root is in each stack. The root of all lies just outside it. */
    this.anchors = new Int32Array(stacks.starts.length - 1);
    /** @type {Weights} */
    const weights = [0, 0];
    this.order = stacks.live.filter((stack) => {
      const [start, end] = [stacks.starts[stack], stacks.starts[stack + 1]];
      let at = this.step > 0 ? start - 1 : end;
      if (func) {
        // A recursive function counts once, at the call that has the others beyond it.
        do at += this.step;
        while (at >= start && at < end && functionAt[stacks.locations[at]] !== func.index);
        if (at < start || at >= end) return false;
      }
      this.anchors[stack] = at;
      addStack(weights, stacks, stack);
      return true;
    });
    this.scratch = new Int32Array(2 * this.order.length);
    const to = this.order.length;
    /** @type {Box} */
    this.root = {
      func: func ?? labelNamed("all"),
      parent: null,
      depth: 0,
      from: 0,
      to,
      weights,
      children: null,
      span: null,
    };
  }

  /** Returns -1 if the stack has no frame there. @param {number} stack @param {number} depth @returns {number} */
  locationOf(stack, depth) {
    const { starts, locations } = this.stacks;
    const at = this.anchors[stack] + this.step * depth;
    return at >= starts[stack] && at < starts[stack + 1] ? locations[at] : -1;
  }

  /** @param {Box} box @returns {Box[]} */
  childrenOf(box) {
    box.children ??= this.sortAmongChildren(box);
    return box.children;
  }

  /** @param {Box} parent @returns {Box[]} */
  sortAmongChildren(parent) {
    const { order, scratch, side } = this;
    const depth = parent.depth + 1;
    /** @type {Box[]} */
    const found = [];
    for (let i = parent.from; i < parent.to; i++) {
      const location = this.locationOf(order[i], depth);
      scratch[2 * i] = order[i];
      scratch[2 * i + 1] = -1;
      if (location < 0) continue;
      const func = functionAt[location];
      childNumbers[func] ||= found.push({
        func: functions[func],
        parent,
        depth,
        from: 0,
        to: 0,
        weights: [0, 0],
        children: null,
        span: null,
      });
      scratch[2 * i + 1] = childNumbers[func] - 1;
      const child = found[childNumbers[func] - 1];
      child.to++;
      addStack(child.weights, this.stacks, order[i]);
    }
    const children = [...found].sort((a, b) => b.weights[side] - a.weights[side] || a.func.index - b.func.index);
    let next = parent.from;
    for (const child of children) {
      childNumbers[child.func.index] = 0;
      child.from = next;
      next += child.to;
      child.to = child.from;
    }
    // The stacks that end in the parent come last.
    for (let i = parent.from; i < parent.to; i++) {
      order[scratch[2 * i + 1] < 0 ? next++ : found[scratch[2 * i + 1]].to++] = scratch[2 * i];
    }
    return children.filter((child) => child.weights[side] > 0);
  }

  /** Returns one box for a range of children. @param {Box} parent @param {number} first @param {number} end @returns {Box} */
  group(parent, first, end) {
    const members = this.childrenOf(parent).slice(first, end);
    if (members.length === 1) return members[0];
    /** @type {Weights} */
    const weights = [0, 0];
    for (const member of members) {
      weights[0] += member.weights[0];
      weights[1] += member.weights[1];
    }
    const func = labelNamed(`${grouped(members.length)} more`);
    const [from, to] = [members[0].from, members[members.length - 1].to];
    return { func, parent, depth: parent.depth + 1, from, to, weights, children: null, span: [first, end] };
  }
}

/** Groups are made anew for each layout. @param {Box} a @param {Box} b @returns {boolean} */
export const isSameBox = (a, b) => a === b || (a.parent === b.parent && !!a.span && String(a.span) === String(b.span));

/** Returns the boxes from the root to this one. @param {Box} box @returns {Box[]} */
export function lineage(box) {
  const boxes = [box];
  for (let parent = box.parent; parent; parent = parent.parent) boxes.push(parent);
  return boxes.reverse();
}
