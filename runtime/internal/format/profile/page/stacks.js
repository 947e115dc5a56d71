// A measure's stacks, and the part of them that is chosen by thread, time and hidden frames.

import { functionAt, hiddenLocation } from "./data.js";

/** @import { Measure, Weights } from "./data.js" */

/**
 * @typedef {object} Frames
 * @property {Int32Array} locations Those of all stacks, each outermost first.
 * @property {Int32Array} starts Where each stack starts in them, and where the last ends.
 *
 * @typedef {object} Weighing
 * @property {[Float64Array, Float64Array]} weights Of each stack, on each side.
 * @property {Weights} whole
 * @property {Int32Array} live The stacks that have any.
 *
 * @typedef {Frames & Weighing} Stacks
 * @typedef {{threads: Set<number> | null, slots: [number, number] | null}} Filter Null lets all pass.
 */

/** @param {Measure} measure @returns {Frames} */
export function unpack({ stacks: packed }) {
  const starts = [0];
  for (let i = 0; i < packed.length; i += 2 + packed[i + 1]) {
    starts.push(starts[starts.length - 1] + packed[i] + packed[i + 1]);
  }
  const locations = new Int32Array(starts[starts.length - 1]);
  for (let i = 0, stack = 0; i < packed.length; stack++) {
    const shared = packed[i++];
    let at = starts[stack];
    i++;
    for (let j = 0; j < shared; j++) locations[at++] = locations[starts[stack - 1] + j];
    while (at < starts[stack + 1]) locations[at++] = packed[i++];
  }
  return { locations, starts: Int32Array.from(starts) };
}

/** @param {Frames} frames @param {Uint8Array} hidden 1 for each function to leave out. @returns {Frames} */
export function without(frames, hidden) {
  const locations = new Int32Array(frames.locations.length);
  const starts = new Int32Array(frames.starts.length);
  let end = 0;
  for (let stack = 1; stack < starts.length; stack++) {
    for (let at = frames.starts[stack - 1]; at < frames.starts[stack]; at++) {
      if (!hidden[functionAt[frames.locations[at]]]) locations[end++] = frames.locations[at];
    }
    if (end === starts[stack - 1]) locations[end++] = hiddenLocation;
    starts[stack] = end;
  }
  return { locations, starts };
}

/**
 * @param {Measure} measure
 * @param {(stack: number, thread: number, slot: number, side: number, weight: number) => void} visit
 */
export function eachCell({ cells }, visit) {
  for (let i = 0; i < cells.length; i += 5) visit(cells[i], cells[i + 1], cells[i + 2], cells[i + 3], cells[i + 4]);
}

/** @param {Measure} measure @param {Frames} frames @param {Filter} filter @returns {Stacks} */
export function weigh(measure, frames, { threads, slots }) {
  const count = frames.starts.length - 1;
  /** @type {[Float64Array, Float64Array]} */
  const weights = [new Float64Array(count), new Float64Array(count)];
  /** @type {Weights} */
  const whole = [0, 0];
  eachCell(measure, (stack, thread, slot, side, weight) => {
    if (threads && !threads.has(thread)) return;
    // The base ran at another time, so all of it counts.
    if (slots && side === 0 && (slot < slots[0] || slot >= slots[1])) return;
    weights[side][stack] += weight;
    whole[side] += weight;
  });
  const all = Int32Array.from({ length: count }, (_, stack) => stack);
  return { ...frames, weights, whole, live: all.filter((stack) => weights[0][stack] + weights[1][stack] > 0) };
}

/** @param {Weights} sum @param {Stacks} stacks @param {number} stack */
export function addStack(sum, { weights }, stack) {
  sum[0] += weights[0][stack];
  sum[1] += weights[1][stack];
}
