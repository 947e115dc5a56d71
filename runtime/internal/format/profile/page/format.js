// Numbers and names as text.

import { isComparison } from "./data.js";

/** @import { Side, Weights } from "./data.js" */

const grouping = new Intl.NumberFormat("en");

/** @param {number} weight @returns {string} */
export const grouped = (weight) => grouping.format(weight);

/** @param {number} share @returns {string} */
export const percent = (share) => `${share.toFixed(2)}%`;

/** @param {number} points @returns {string} */
export const signed = (points) => (points > 0 ? "+" : "") + points.toFixed(2);

/** @param {Weights} weights @param {Weights} whole @param {Side} side @returns {number} */
export const shareOf = (weights, whole, side) => (100 * weights[side]) / (whole[side] || 1);

/** Returns by how many points a share has grown. @param {Weights} weights @param {Weights} whole @returns {number} */
export const changeOf = (weights, whole) => shareOf(weights, whole, 0) - shareOf(weights, whole, 1);

/** @param {Weights} weights @param {Weights} whole @param {string} unit @returns {string} */
export function amount(weights, whole, unit) {
  const own = `${grouped(weights[0])} ${weights[0] === 1 ? unit.replace(/s$/, "") : unit} (${percent(shareOf(weights, whole, 0))})`;
  if (!isComparison) return own;
  const base = `${grouped(weights[1])} (${percent(shareOf(weights, whole, 1))})`;
  return `${own}, and ${base} in the base: ${signed(changeOf(weights, whole))} points`;
}

/** @param {string} path @returns {string} */
export const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** Drops what C++ has in brackets after a name. @param {string} name @returns {string} */
function withoutParameters(name) {
  if (name.includes("operator")) return name;
  let kept = "";
  let depth = 0;
  for (const character of name) {
    const opens = character === "<" || character === "(";
    if (opens && (depth > 0 || /\w/.test(kept.at(-1) ?? ""))) depth++;
    else if (depth === 0) kept += character;
    else if (character === ">" || character === ")") depth--;
  }
  return depth === 0 ? kept : name;
}

/**
 * Fits a name into so many characters. Packages and namespaces go first, since the end says most.
 * @param {string} name @param {number} room @returns {string}
 */
export function fitted(name, room) {
  if (name.length <= room) return name;
  let short = withoutParameters(name.replace(/^(\w[\w.-]*\/)+(?=[\w%-]+\.)/, ""));
  // An offset, as in libc.so.6+0x2724a, has no namespace.
  while (short.length > room && !short.includes("+0x")) {
    const rest = /^[\w$ ()<>*]+(?:::|[.\\#])(?!(?:cold|part|isra|constprop)\b)([A-Za-z_~(<].*)$/.exec(short);
    if (!rest) break;
    short = rest[1];
  }
  return short.length <= room ? short : `${short.slice(0, room - 1)}…`;
}
