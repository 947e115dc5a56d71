// The controls above the graph.

import { changeColor, kindColor } from "./colors.js";
import { data, functions, isComparison } from "./data.js";
import { byId, make, swatch, typedById } from "./dom.js";
import { amount, grouped, percent, signed } from "./format.js";
import { allHideables, measureId, remembered } from "./scene.js";

/** @import { Navigate } from "./address.js" */
/** @import { ThreadChoice } from "./choices.js" */
/** @import { Scene } from "./scene.js" */

export const searchBox = typedById("search", HTMLInputElement);
const measureMenu = typedById("measure", HTMLSelectElement);
const threadMenu = typedById("thread", HTMLSelectElement);
const sideMenu = typedById("side", HTMLSelectElement);
const hideMenu = typedById("hide", HTMLDetailsElement);
const viewButtons = [...byId("views").querySelectorAll("button")];
const hideBoxes = allHideables.map(({ id }) => make("input", { type: "checkbox", value: id }));

/** @param {Navigate} navigate */
export function wireToolbar(navigate) {
  for (const button of viewButtons) button.addEventListener("click", () => navigate({ view: button.value }));
  for (const measure of data.graphs)
    measureMenu.add(new Option(`${measure.name}, in ${measure.unit}`, measureId(measure)));
  measureMenu.hidden = data.graphs.length === 1;
  // Another measure has other stacks, and may have other threads and times.
  measureMenu.addEventListener("change", () => {
    navigate({ measure: measureMenu.value, thread: "", time: "", flame: "", inverted: "", callers: "", callees: "" });
  });
  threadMenu.addEventListener("change", () => navigate({ thread: threadMenu.value }));
  sideMenu.hidden = !isComparison;
  sideMenu.addEventListener("change", () => navigate({ side: sideMenu.value }));

  allHideables.forEach(({ name, title }, i) => {
    byId("hideables").append(make("label", { title }, hideBoxes[i], name));
  });
  hideMenu.addEventListener("change", () => {
    navigate({ hide: hideBoxes.flatMap((box) => (box.checked ? [box.value] : [])).join(".") });
  });
  addEventListener("pointerdown", (event) => {
    for (const menu of document.querySelectorAll("details")) menu.open &&= event.composedPath().includes(menu);
  });

  // One search is one step for Back, however many letters it has.
  let isTyping = false;
  searchBox.addEventListener("input", () => {
    navigate({ search: searchBox.value }, isTyping);
    isTyping = true;
  });
  for (const type of ["blur", "change"]) {
    searchBox.addEventListener(type, () => {
      isTyping = false;
    });
  }
  byId("unchoose").addEventListener("click", () => navigate({ function: "", callers: "", callees: "" }));
}

/** A map's keys can be far more than a menu can hold. */
const maxThreads = 2000;

const listThreads = remembered((/** @type {ThreadChoice[]} */ threads) => {
  const whole = threads.reduce((sum, { weight, isMember }) => sum + (isMember ? 0 : weight), 0);
  threadMenu.replaceChildren(new Option("All threads", ""));
  for (const { id, name, weight, isMember } of threads.slice(0, maxThreads)) {
    threadMenu.append(new Option(`${isMember ? "\u2003" : ""}${name} (${percent((100 * weight) / (whole || 1))})`, id));
  }
  if (threads.length > maxThreads) {
    threadMenu.append(
      make("option", { disabled: true, value: "more" }, `and ${grouped(threads.length - maxThreads)} more`),
    );
  }
  threadMenu.hidden = threads.length < 2;
});

/** @param {Scene} scene */
export function showToolbar(scene) {
  const { state, hides, matched, func } = scene;
  for (const button of viewButtons) {
    button.ariaPressed = String(button.value === scene.view);
    button.hidden = button.value === "function" && !func;
  }
  measureMenu.value = measureId(scene.measure);
  listThreads(scene.threads);
  threadMenu.value = scene.thread?.id ?? "";
  sideMenu.value = scene.side ? "base" : "";
  allHideables.forEach((hideable, i) => {
    hideBoxes[i].checked = hides.includes(hideable);
    // One that the footer has hidden stays, so that it does not vanish under the pointer.
    hideable.isListed ||= hideBoxes[i].checked;
    hideBoxes[i].parentElement?.toggleAttribute("hidden", !hideable.isListed);
  });
  byId("hide-title").textContent =
    hides.length > 0 ? `Hidden: ${hides.map(({ name }) => name).join(", ")}` : "Hide frames";

  if (searchBox.value !== state.search) searchBox.value = state.search;
  searchBox.ariaInvalid = String(scene.searchError !== "");
  const isChosenLit = func && !state.search && scene.view !== "function";
  let status = scene.searchError;
  if (matched && (state.search || isChosenLit)) {
    const weights = amount(matched, scene.stacks.whole, scene.measure.unit);
    if (isChosenLit) status = `${weights} in ${func.name}`;
    else status = matched[0] + matched[1] > 0 ? `Matched ${weights}` : "No match";
  }
  byId("matched").textContent = byId("matched").title = status;
  byId("unchoose").hidden = !isChosenLit;
}

const kindsInUse = [...new Set(functions.map(({ kind }) => kind))].filter((kind) => kind !== "label").sort();

/** @param {number | null} largestChange Null if colours are not for the size of a change. */
export function showLegend(largestChange) {
  let entries = kindsInUse.map((kind) => [kindColor(kind), kind]);
  if (isComparison) {
    const size = (/** @type {number} */ sign) => (largestChange ? ` (${signed(sign * largestChange)})` : "");
    entries = [
      [changeColor(1, 1), `a larger share${size(1)}`],
      [changeColor(-1, 1), `a smaller one${size(-1)}`],
    ];
  }
  byId("legend").replaceChildren(...entries.map(([color, text]) => make("span", {}, swatch(color), text)));
}
