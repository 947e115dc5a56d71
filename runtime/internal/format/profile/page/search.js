// Which functions a query finds.

import { data, functionAt, functions } from "./data.js";
import { baseName } from "./format.js";

/** @typedef {{found: Uint8Array | null, error: string}} Search It has 1 for each function that is found. */

/**
 * A query is taken both as text and as a regular expression, since names such as operator() look like one.
 * It is an error only if it is no regular expression, and finds nothing as text.
 * @param {string} query @returns {Search}
 */
export function search(query) {
  const text = query.toLowerCase();
  const { pattern, error } = compile(query);

  // A bare word such as "lib" is in too many paths to be looked for there.
  /** @param {string} path @returns {boolean} */
  const isFile = (path) => (/[./]/.test(text) ? path.includes(text) : baseName(path) === text);

  const found = Uint8Array.from(functions, ({ name, place }) => {
    return Number(name.toLowerCase().includes(text) || isFile(place.toLowerCase()) || !!pattern?.test(name));
  });
  const foundFiles = data.files.map((file) => isFile(file.toLowerCase()));
  functionAt.forEach((func, location) => {
    if (foundFiles[data.locations[3 * location + 1]] && functions[func].kind !== "label") found[func] = 1;
  });
  return error && !found.includes(1) ? { found: null, error } : { found, error: "" };
}

/** @param {string} query @returns {{pattern: import("re2js").RE2JS | null, error: string}} */
function compile(query) {
  if (!/[\\^$.|?*+()[{]/.test(query)) return { pattern: null, error: "" };
  try {
    return { pattern: RE2JS.RE2JS.compile(query, RE2JS.RE2JS.CASE_INSENSITIVE), error: "" };
  } catch (error) {
    const reason = error instanceof RE2JS.RE2JSSyntaxException ? error.getDescription() : String(error);
    return { pattern: null, error: `Not a regular expression: ${reason}` };
  }
}
