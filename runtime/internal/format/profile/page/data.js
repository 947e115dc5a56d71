// The profile, as flame.go writes it.

import { byId } from "./dom.js";

/**
 * @typedef {object} Data
 * @property {string} title
 * @property {string} run
 * @property {string} base Empty unless this is a comparison.
 * @property {string[]} notes
 * @property {WrittenFunction[]} functions
 * @property {string[]} files
 * @property {number[]} locations A function, a source file and a line for each.
 * @property {Thread[]} threads
 * @property {Measure[]} graphs
 *
 * @typedef {{name: string, origin: number, place?: string, language?: string, nearness: number}} WrittenFunction
 * @typedef {{node: string, pid: number, tid: number, name: string}} Thread
 * @typedef {{name: string, unit: string, waits: boolean, stacks: number[], cells: number[], slots: number[]}} Measure
 *
 * @typedef {object} Func
 * @property {number} index Its place in functions, or -1 if it is not in any stack.
 * @property {string} name
 * @property {string} kind A language, or "native", "kernel" or "label".
 * @property {string} place The file of its code or, for an interpreter's function, of its source.
 * @property {number} nearness
 *
 * @typedef {[number, number]} Weights Those of this run and of the base.
 * @typedef {0 | 1} Side An index into Weights.
 */

/** @type {Data} */
export const data = JSON.parse(byId("data").textContent);
export const isComparison = data.base !== "";

/** @type {Func[]} */
export const functions = data.functions.map(({ name, origin, place = "", language, nearness }, index) => {
  return { index, name, kind: language || ["label", "native", "kernel"][origin], place, nearness };
});

/** @param {string} name @returns {Func} */
export function labelNamed(name) {
  return { index: -1, name, kind: "label", place: "", nearness: 0 };
}

/** The location of a stack that has only hidden frames, so that its weight stays on show. */
export const hiddenLocation = data.locations.length / 3;
data.locations.push(functions.length, 0, 0);
functions.push({ ...labelNamed("[hidden frames]"), index: functions.length });

export const functionAt = Int32Array.from({ length: hiddenLocation + 1 }, (_, i) => data.locations[3 * i]);

/** @param {number} location @returns {{file: string, line: number}} */
export function sourceAt(location) {
  return { file: data.files[data.locations[3 * location + 1]], line: data.locations[3 * location + 2] };
}
