// From the address to what is on show. Each step is done again only when what it depends on has changed.

import { digest, idOf } from "./address.js";
import { hideables, threadChoices, timeRange } from "./choices.js";
import { data, functions, isComparison } from "./data.js";
import { matchedWeights } from "./matches.js";
import { search } from "./search.js";
import { unpack, weigh, without } from "./stacks.js";
import { tally } from "./tally.js";

/** @import { State } from "./address.js" */
/** @import { Hideable, ThreadChoice, TimeRange } from "./choices.js" */
/** @import { Func, Measure, Side, Weights } from "./data.js" */
/** @import { Frames, Stacks } from "./stacks.js" */
/** @import { Row } from "./tally.js" */

/**
 * @typedef {object} Scene
 * @property {State} state
 * @property {string} view
 * @property {Measure} measure
 * @property {Side} side Whose widths are drawn.
 * @property {ThreadChoice[]} threads
 * @property {ThreadChoice | null} thread
 * @property {TimeRange | null} range
 * @property {Hideable[]} hides
 * @property {Uint8Array} hidden 1 for each function that they have.
 * @property {Stacks} stacks
 * @property {() => Map<Func, Row>} rows
 * @property {Func | null} func The one that is chosen.
 * @property {Uint8Array | null} found 1 for each function to light up.
 * @property {Weights | null} matched
 * @property {string} searchError
 * @property {string[]} problems Where it is not what the address asks for.
 */

/**
 * Keeps the result for the latest arguments.
 * @template {unknown[]} A @template R @param {(...args: A) => R} compute @returns {(...args: A) => R}
 */
export function remembered(compute) {
  /** @type {{args: A, result: R} | null} */
  let last = null;
  return (...args) => {
    if (!last || last.args.some((arg, i) => arg !== args[i])) last = { args, result: compute(...args) };
    return last.result;
  };
}

/** @param {Measure} measure @returns {string} */
export const measureId = (measure) => digest(measure.name, measure.unit);

export const allHideables = hideables();

const steps = {
  unpack: remembered(unpack),
  threads: remembered(threadChoices),
  range: remembered(timeRange),
  search: remembered(search),
  matched: remembered(matchedWeights),
  tally: remembered(tally),
  func: remembered((/** @type {string} */ id) => (id && functions.find((func) => idOf(func) === id)) || null),
  only: remembered((/** @type {Func} */ func) => marked([func])),
  hide: remembered((/** @type {Frames} */ frames, /** @type {string} */ ids) => {
    const hides = allHideables.filter(({ id }) => ids.split(".").includes(id));
    const hidden = marked(hides.flatMap((hideable) => hideable.functions));
    return { hides, hidden, frames: hides.length > 0 ? without(frames, hidden) : frames };
  }),
  weigh: remembered(weighChosen),
};

/** @param {Func[]} some @returns {Uint8Array} */
function marked(some) {
  const marks = new Uint8Array(functions.length);
  for (const func of some) marks[func.index] = 1;
  return marks;
}

/** @param {Measure} measure @param {Frames} frames @param {ThreadChoice | null} thread @param {TimeRange | null} range @returns {Stacks} */
function weighChosen(measure, frames, thread, range) {
  return weigh(measure, frames, { threads: thread?.threads ?? null, slots: range?.slots ?? null });
}

/** @param {State} state @returns {Scene} */
export function sceneOf(state) {
  const named = data.graphs.find((measure) => measureId(measure) === state.measure);
  const measure = named ?? data.graphs[0];
  const threads = steps.threads(measure);
  const thread = threads.find(({ id }) => id === state.thread) ?? null;
  const range = steps.range(measure, state.time);
  const { hides, hidden, frames } = steps.hide(steps.unpack(measure), state.hide);
  const stacks = steps.weigh(measure, frames, thread, range);
  const func = steps.func(state.function);
  const isView = ["flame", "inverted", "table"].includes(state.view) || (state.view === "function" && func);
  const view = isView ? state.view : "flame";

  const { found, error } = state.search ? steps.search(state.search) : { found: func && steps.only(func), error: "" };
  const unknown = [
    state.measure && !named && "measure",
    state.thread && !thread && "thread",
    state.time && !range && "range of time",
    state.hide && hides.length < state.hide.split(".").length && "frames to hide",
    state.function && !func && "function",
    !isView && state.view !== "function" && "view",
  ];
  return {
    state,
    view,
    measure,
    side: isComparison && state.side === "base" ? 1 : 0,
    threads,
    thread,
    range,
    hides,
    hidden,
    stacks,
    rows: () => steps.tally(stacks, measure.waits),
    func,
    found,
    matched: found && steps.matched(stacks, found),
    searchError: error,
    problems: unknown
      .filter(Boolean)
      .map((what) => `This profile does not have the ${what} that the address asks for.`),
  };
}
