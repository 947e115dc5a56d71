// What one can choose by: threads and processes, frames to hide, and times.

import { digest } from "./address.js";
import { data, functions } from "./data.js";
import { baseName } from "./format.js";
import { eachCell } from "./stacks.js";

/** @import { Func, Measure, Thread } from "./data.js" */

/**
 * @typedef {{id: string, name: string, threads: Set<number>, weight: number, isMember: boolean}} ThreadChoice
 * @typedef {{id: string, name: string, title: string, isListed: boolean, functions: Func[]}} Hideable
 * @typedef {{from: number, to: number, slots: [number, number]}} TimeRange In nanoseconds.
 */

/** Returns each process and then its threads, the heaviest first. @param {Measure} measure @returns {ThreadChoice[]} */
export function threadChoices(measure) {
  /** @type {Map<number, number>} */
  const weights = new Map();
  eachCell(measure, (_stack, thread, _slot, side, weight) => {
    weights.set(thread, (weights.get(thread) ?? 0) + (side === 0 ? weight : 0));
  });
  /** The name of each process's main thread, if that was seen. */
  const names = new Map(
    data.threads.filter(({ pid, tid }) => pid === tid).map(({ node, pid, name }) => [`${pid} ${node}`, name]),
  );
  /** @type {Map<string, {process: ThreadChoice, members: ThreadChoice[]}>} */
  const processes = new Map();
  for (const [index, weight] of [...weights].sort((a, b) => b[1] - a[1])) {
    const thread = data.threads[index];
    const id = digest(thread.node, String(thread.pid), String(thread.tid), thread.name);
    // Without a process or a machine, a thread stands alone.
    const key = thread.pid || thread.node ? digest(thread.node, String(thread.pid)) : id;
    const { process, members } = processes.get(key) ?? {
      process: {
        id: key,
        name: processName(thread, names.get(`${thread.pid} ${thread.node}`)),
        threads: new Set(),
        weight: 0,
        isMember: false,
      },
      members: [],
    };
    processes.set(key, { process, members });
    process.threads.add(index);
    process.weight += weight;
    members.push({ id, name: threadName(thread), threads: new Set([index]), weight, isMember: true });
  }
  return [...processes.values()]
    .sort((a, b) => b.process.weight - a.process.weight)
    .flatMap(({ process, members }) =>
      members.length > 1 ? [process, ...members] : [{ ...members[0], isMember: false }],
    );
}

/** @param {Thread} thread @returns {string} */
function threadName({ node, tid, name }) {
  return (node && `${node}: `) + (name || "[no name]") + (tid ? `, thread ${tid}` : "");
}

/** @param {Thread} thread Its heaviest. @param {string | undefined} mainName @returns {string} */
function processName({ node, pid, name }, mainName) {
  return pid ? `${node && `${node}: `}${mainName ?? name}, process ${pid}` : node;
}

/** @param {Func} func @returns {string} The id of its file, or else of its kind. */
export function hideableId({ kind, place }) {
  return place && kind !== "kernel" ? digest(place) : digest("", kind);
}

/** Returns the kinds of frames, and then their files. Source files are too many to list. @returns {Hideable[]} */
export function hideables() {
  /** @type {Map<string, Hideable>} */
  const kinds = new Map();
  /** @type {Map<string, Hideable>} */
  const files = new Map();
  for (const func of functions) {
    const { kind, place } = func;
    if (kind === "label") continue;
    if (!kinds.has(kind))
      kinds.set(kind, { id: digest("", kind), name: `${kind} frames`, title: "", isListed: true, functions: [] });
    kinds.get(kind)?.functions.push(func);
    if (!place || kind === "kernel") continue;
    if (!files.has(place)) {
      files.set(place, {
        id: digest(place),
        name: baseName(place),
        title: place,
        isListed: kind === "native",
        functions: [],
      });
    }
    files.get(place)?.functions.push(func);
  }
  return [kinds, files].flatMap((group) => [...group.values()].sort((a, b) => a.name.localeCompare(b.name, "en")));
}

/**
 * Reads seconds such as "1.5_2". A slot cannot be split, so the range grows to hold all that it touches.
 * @param {Measure} measure @param {string} text @returns {TimeRange | null}
 */
export function timeRange({ slots }, text) {
  const ends = /^(-?[\d.]+)_(-?[\d.]+)$/.exec(text) ?? [];
  const [from, to] = ends.slice(1).map((seconds) => Math.round(1e9 * Number(seconds)));
  if (!(from < to) || slots.length === 0) return null;
  let first = 0;
  while (2 * first < slots.length && slots[2 * first + 1] <= from) first++;
  let end = first;
  while (2 * end < slots.length && slots[2 * end] < to) end++;
  if (first === end) return { from, to, slots: [first, end] };
  return { from: Math.min(from, slots[2 * first]), to: Math.max(to, slots[2 * end - 1]), slots: [first, end] };
}
