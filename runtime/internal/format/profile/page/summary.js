// The head of a function's own view: its whole name, its weights and its hottest lines.

import { sourceAt } from "./data.js";
import { byId, make } from "./dom.js";
import { amount, grouped, percent, shareOf } from "./format.js";
import { hottest, lineName } from "./tally.js";

/** @import { Func } from "./data.js" */
/** @import { Scene } from "./scene.js" */

/** @param {Scene} scene @param {Func} func */
export function showSummary({ rows, stacks, measure, side }, func) {
  const { self, total, lines } = rows().get(func) ?? { self: [0, 0], total: [0, 0], lines: [] };
  byId("function-name").textContent = func.name;
  byId("function-place").textContent = func.place || func.kind;
  byId("function-total").textContent = `Total: ${amount(total, stacks.whole, measure.unit)}`;
  byId("function-self").textContent = `Self: ${amount(self, stacks.whole, measure.unit)}`;
  const items = hottest(lines, side).map((line) => {
    const share = percent(shareOf(line.weights, total, side));
    const item = make(
      "li",
      { title: sourceAt(line.location).file },
      make("span", {}, lineName(line)),
      ` ${grouped(line.weights[side])} (${share})`,
    );
    item.style.setProperty("--share", share);
    return item;
  });
  byId("lines").replaceChildren(...items);
  byId("lines-title").hidden = items.length === 0;
}
