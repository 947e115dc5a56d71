// The colours of frames. Text on each has a contrast of at least 4.5 to 1.

import { hashOf } from "./address.js";

/** @import { Func } from "./data.js" */

export const darkScheme = matchMedia("(prefers-color-scheme: dark)");

/** @type {Map<string, number>} */
const hues = new Map([
  ["native", 28],
  ["kernel", 192],
  ["python", 120],
  ["java", 262],
  ["javascript", 54],
  ["ruby", 354],
  ["php", 226],
]);

/** @returns {{ink: string, quiet: string, match: string, onMatch: string, mark: string, bar: string}} */
export function palette() {
  const common = { match: "#f57cf5", onMatch: "#14161a", bar: "#d96c1e" };
  if (darkScheme.matches) return { ...common, ink: "#f4f5f7", quiet: "#33373f", mark: "#f57cf5" };
  return { ...common, ink: "#14161a", quiet: "#e4e6ea", mark: "#b800b8" };
}

/** @param {string} kind @param {number} shade From 0 to 1, so that neighbours differ. @returns {string} */
export function kindColor(kind, shade = 0.5) {
  const hue = hues.get(kind);
  // Red, blue and violet look darker than the rest.
  const darkest = hue !== undefined && hue > 200 ? 36 : 23;
  const light = darkScheme.matches ? darkest + 6 * shade : 72 + 8 * shade;
  if (hue === undefined) return `hsl(220 8% ${light + 3}%)`;
  const saturation = darkScheme.matches || kind === "python" ? 52 : 82;
  return `hsl(${hue + 12 * (shade - 0.5)} ${saturation}% ${light}%)`;
}

/** @param {Func} func @returns {string} */
export const functionColor = (func) => kindColor(func.kind, (hashOf(func.name) % 101) / 100);

/** @param {number} points @param {number} largest The change that gets the strongest colour. @returns {string} */
export function changeColor(points, largest) {
  const strength = Math.min(Math.abs(points) / (largest || 1), 1);
  const light = darkScheme.matches ? 24 + 16 * strength : 90 - 24 * strength;
  return `hsl(${points > 0 ? 4 : 217} ${90 * Math.sqrt(strength)}% ${light}%)`;
}
