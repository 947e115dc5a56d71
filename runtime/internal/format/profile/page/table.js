// The table of functions.

import { changeColor, kindColor } from "./colors.js";
import { isComparison, labelNamed } from "./data.js";
import { opening, showRow, sideWith } from "./details.js";
import { byId, make, swatch } from "./dom.js";
import { baseName, changeOf, grouped, percent, shareOf, signed } from "./format.js";
import { hottest, lineName } from "./tally.js";

/** @import { Navigate } from "./address.js" */
/** @import { Scene } from "./scene.js" */
/** @import { Row } from "./tally.js" */

/**
 * @typedef {object} Column
 * @property {string} id
 * @property {string} title
 * @property {string} className "text" is for words, and a narrow screen leaves out "extra".
 * @property {(row: Row) => string} text
 * @property {(row: Row) => number | string} key
 */

const rowsAtOnce = 200;

/** @param {Scene} scene @param {Row} row @returns {string} */
function placeText(scene, { func, total, lines }) {
  const [line] = hottest(lines, sideWith(scene, total));
  if (line) return lineName(line);
  return baseName(func.place) || (func.kind === "label" ? "" : func.kind);
}

/** @param {Scene} scene @returns {Column[]} */
function columnsOf(scene) {
  const { whole } = scene.stacks;
  /** @type {Column[]} */
  const columns = [];
  /** @param {string} title @param {string} className @param {(row: Row) => number} value @param {(value: number) => string} format */
  const add = (title, className, value, format) => {
    const id = title.toLowerCase().replaceAll(" ", "_");
    // A large loss matters as much as a large gain.
    columns.push({ id, title, className, text: (row) => format(value(row)), key: (row) => Math.abs(value(row)) });
  };
  for (const [title, part] of /** @type {const} */ ([
    ["Self", "self"],
    ["Total", "total"],
  ])) {
    add(title, "extra", (row) => row[part][0], grouped);
    add(`${title} share`, isComparison ? "extra" : "", (row) => shareOf(row[part], whole, 0), percent);
    if (!isComparison) continue;
    add(`${title} in base`, "extra", (row) => row[part][1], grouped);
    add(`${title} change`, "", (row) => changeOf(row[part], whole), signed);
  }
  /** @param {Row} row @returns {string} */
  const place = (row) => placeText(scene, row);
  return [
    ...columns,
    { id: "function", title: "Function", className: "text", text: (row) => row.func.name, key: (row) => row.func.name },
    { id: "place", title: "Place", className: "text place", text: place, key: place },
  ];
}

/** @param {Row[]} rows @param {Column} column @param {boolean} ascends @param {Column} tieBreaker @returns {Row[]} */
function sortedBy(rows, column, ascends, tieBreaker) {
  const keyed = rows.map((row) => ({ row, key: column.key(row), tie: Number(tieBreaker.key(row)) }));
  keyed.sort((a, b) => (ascends ? 1 : -1) * (Number(a.key > b.key) - Number(a.key < b.key)) || b.tie - a.tie);
  return keyed.map(({ row }) => row);
}

/** @param {Scene} scene @param {Navigate} navigate */
export function showTable(scene, navigate) {
  const columns = columnsOf(scene);
  /** @param {string} id @returns {Column | undefined} */
  const columnOf = (id) => columns.find((column) => column.id === id);
  const suffix = isComparison ? "_change" : "_share";
  const [id, direction] = scene.state.sort.split(".");
  const sorted = columnOf(id) ?? columnOf(`self${suffix}`) ?? columns[0];
  const ascends = direction === "up";

  const found = scene.state.search ? scene.found : null;
  const listed = [...scene.rows().values()].filter(({ func, self }) => {
    return found ? found[func.index] : func.kind !== "label" || self[0] + self[1] > 0;
  });
  const rows = sortedBy(listed, sorted, ascends, columnOf(`total${suffix}`) ?? sorted);

  const headers = columns.map((column) => {
    const willAscend = column === sorted ? !ascends : column.className.startsWith("text");
    const onclick = () => navigate({ sort: column.id + (willAscend ? ".up" : "") });
    const ariaSort = column === sorted ? `${ascends ? "a" : "de"}scending` : null;
    return make(
      "th",
      { className: column.className, ariaSort },
      make("button", { id: `sort-${column.id}`, onclick }, column.title),
    );
  });
  const focused = document.activeElement?.id ?? "";
  byId("headers").replaceChildren(...headers);
  if (focused.startsWith("sort-")) byId(focused).focus();

  const largest = rows.reduce((most, row) => Math.max(most, Math.abs(changeOf(row.self, scene.stacks.whole))), 0);
  const body = byId("rows");
  const addRows = () => {
    const some = rows.slice(body.childElementCount, body.childElementCount + rowsAtOnce);
    body.append(...some.map((row) => rowElement(scene, columns, row, largest, navigate)));
    byId("more").hidden = body.childElementCount === rows.length;
    byId("more").textContent = `Show more (${grouped(rows.length - body.childElementCount)} left)`;
  };
  body.replaceChildren();
  addRows();
  body.firstElementChild?.setAttribute("tabindex", "0");
  byId("more").onclick = addRows;
  byId("waits").hidden = !scene.measure.waits;
  showRow(scene, { func: labelNamed("all"), self: [0, 0], total: scene.stacks.whole, lines: [] });
}

/** @param {Scene} scene @param {Column[]} columns @param {Row} row @param {number} largest @param {Navigate} navigate @returns {HTMLElement} */
function rowElement(scene, columns, row, largest, navigate) {
  const cells = columns.map(({ className, text }) => make("td", { className }, text(row)));
  const [name, place] = cells.slice(-2);
  const color = isComparison ? changeColor(changeOf(row.self, scene.stacks.whole), largest) : kindColor(row.func.kind);
  name.replaceChildren(make("div", {}, swatch(color), row.func.name));
  name.title = row.func.name;
  name.dataset.place = place.textContent;
  place.title = row.func.place;
  const element = make("tr", { tabIndex: -1, className: row.func === scene.func ? "chosen" : "" }, ...cells);
  element.onmousemove = element.onfocus = () => showRow(scene, row);
  element.onclick = () => navigate(opening(scene, row.func));
  element.onkeydown = (event) => {
    const next = { ArrowDown: element.nextElementSibling, ArrowUp: element.previousElementSibling }[event.key];
    if (event.key === "Enter") element.click();
    if (!(next instanceof HTMLElement)) return;
    event.preventDefault();
    // Tab stops at one row only.
    [element.tabIndex, next.tabIndex] = [-1, 0];
    next.focus();
  };
  return element;
}
