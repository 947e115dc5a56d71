// What is on show is all in the address, so that it can be reloaded, sent, and gone back to.
// Traced names are there only as digests, which stay right when the page is made again from another run.

/** @import { Func } from "./data.js" */

const defaultState = {
  measure: "",
  view: "flame",
  side: "",
  thread: "",
  time: "",
  hide: "",
  search: "",
  function: "",
  sort: "",
  // The zoom of each graph.
  flame: "",
  inverted: "",
  callers: "",
  callees: "",
};

/**
 * @typedef {typeof defaultState} State
 * @typedef {(change: Partial<State>, replaces?: boolean) => void} Navigate
 */

const stateKeys = /** @type {(keyof State)[]} */ (Object.keys(defaultState));

/** @returns {State} */
export function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const state = { ...defaultState };
  for (const key of stateKeys) state[key] = fields.get(key) ?? state[key];
  return state;
}

/** @param {State} state @param {boolean} replaces Whether Back skips the address before. */
export function writeAddress(state, replaces) {
  const changed = stateKeys.filter((key) => state[key] !== defaultState[key]);
  const fragment = new URLSearchParams(changed.map((key) => [key, state[key]])).toString();
  if (fragment === location.hash.slice(1)) return;
  if (replaces) history.replaceState(null, "", `#${fragment}`);
  else history.pushState(null, "", `#${fragment}`);
}

/** Returns a hash of 32 bits, as FNV-1a does for an odd multiplier. @param {string} text @returns {number} */
export function hashOf(text, multiplier = 0x01000193) {
  let hash = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), multiplier);
  return hash >>> 0;
}

/** Has 52 bits, since 100,000 functions would share some of 32. @param {string[]} texts @returns {string} */
export function digest(...texts) {
  const text = texts.join("\0");
  return (hashOf(text) * 2 ** 20 + (hashOf(text, 0x9e3779b1) >>> 12)).toString(36);
}

/** @type {Map<Func, string>} */
const functionIds = new Map();

/** @param {Func} func @returns {string} */
export function idOf(func) {
  const id = functionIds.get(func) ?? digest(func.name, func.kind, func.place);
  functionIds.set(func, id);
  return id;
}
