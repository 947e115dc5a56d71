// The strip of activity over time, on which one chooses a range.

import { kindColor, palette } from "./colors.js";
import { blankCanvas, byId, typedById } from "./dom.js";
import { remembered } from "./scene.js";
import { eachCell } from "./stacks.js";

/** @import { Navigate } from "./address.js" */
/** @import { ThreadChoice } from "./choices.js" */
/** @import { Measure } from "./data.js" */
/** @import { Scene } from "./scene.js" */

/** Returns each slot's weight a nanosecond, since windows differ in length. @param {Measure} measure @param {ThreadChoice | null} thread @returns {Float64Array} */
function activity(measure, thread) {
  const { slots } = measure;
  const rates = new Float64Array(slots.length / 2);
  eachCell(measure, (_stack, owner, slot, _side, weight) => {
    if (slot >= 0 && (!thread || thread.threads.has(owner)))
      rates[slot] += weight / (slots[2 * slot + 1] - slots[2 * slot]);
  });
  return rates;
}

/** @param {number} nanoseconds @returns {string} */
const exactSeconds = (nanoseconds) => (nanoseconds / 1e9).toFixed(9).replace(/\.?0+$/, "");

export class Strip {
  /** @param {Navigate} navigate */
  constructor(navigate) {
    this.navigate = navigate;
    this.canvas = typedById("activity", HTMLCanvasElement);
    this.inputs = [typedById("since", HTMLInputElement), typedById("until", HTMLInputElement)];
    this.activityOf = remembered(activity);
    /** @type {Scene | null} */
    this.scene = null;
    /** The times of the whole strip, and of the chosen range. */
    this.whole = [0, 1];
    this.chosen = [0, 1];
    /** @type {number | null} */
    this.dragStart = null;

    this.canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      this.canvas.setPointerCapture(event.pointerId);
      this.dragStart = this.timeAt(event);
    });
    this.canvas.addEventListener("pointermove", (event) => this.dragStart !== null && this.paint(this.dragged(event)));
    this.canvas.addEventListener("pointerup", (event) => {
      if (this.dragStart === null) return;
      const [from, to] = this.dragged(event);
      this.dragStart = null;
      this.choose([from, Math.max(to, from + 1)]);
    });
    this.canvas.addEventListener("pointercancel", () => {
      this.dragStart = null;
      this.paint(this.chosen);
    });
    for (const [end, input] of this.inputs.entries()) input.addEventListener("change", () => this.onTyped(end));
    byId("all-time").addEventListener("click", () => navigate({ time: "" }));
  }

  /** @param {PointerEvent} event @returns {number} */
  timeAt({ offsetX }) {
    const [start, end] = this.whole;
    const grain = 10 ** Math.max(Math.floor(Math.log10((end - start) / 500)), 0);
    const time = start + ((end - start) * offsetX) / this.canvas.clientWidth;
    return Math.min(Math.max(Math.round(time / grain) * grain, start), end);
  }

  /** @param {PointerEvent} event @returns {number[]} */
  dragged(event) {
    return [this.dragStart ?? 0, this.timeAt(event)].sort((a, b) => a - b);
  }

  /** @param {number[]} range */
  choose(range) {
    this.navigate({ time: range.map(exactSeconds).join("_") });
  }

  /** @param {number} end 0 for the start. */
  onTyped(end) {
    const input = this.inputs[end];
    const range = this.chosen.with(end, input.value.trim() ? Math.round(1e9 * Number(input.value)) : this.whole[end]);
    const isRange = range[0] < range[1] && range.every((time) => Math.abs(time) < 1e18);
    input.setCustomValidity(isRange ? "" : "Give a number of seconds, with the start before the end.");
    if (input.reportValidity()) this.choose(range);
  }

  /** @param {Scene} scene */
  show(scene) {
    const { slots } = scene.measure;
    this.scene = scene;
    byId("strip").hidden = slots.length === 0;
    if (slots.length === 0) return;
    this.whole = [slots[0], slots[slots.length - 1]];
    this.chosen = scene.range ? [scene.range.from, scene.range.to] : this.whole;
    const digits = slots[1] - slots[0] < 1e6 ? 6 : 3;
    for (const [end, input] of this.inputs.entries()) {
      input.value = (this.chosen[end] / 1e9).toFixed(digits);
      input.setCustomValidity("");
    }
    typedById("all-time", HTMLButtonElement).disabled = !scene.range;
    this.paint(this.chosen);
  }

  /** @param {number[]} range */
  paint([from, to]) {
    if (!this.scene) return;
    const { measure, thread } = this.scene;
    const { clientWidth: width, clientHeight: height } = byId("bars");
    const context = blankCanvas(this.canvas, width, height);
    const [start, end] = this.whole;
    /** @param {number} time @returns {number} */
    const xOf = (time) => (width * (time - start)) / (end - start);
    const rates = this.activityOf(measure, thread);
    const highest = rates.reduce((most, rate) => Math.max(most, rate), 0);
    const colors = palette();
    rates.forEach((rate, slot) => {
      if (rate === 0) return;
      const [first, last] = [measure.slots[2 * slot], measure.slots[2 * slot + 1]];
      const [barWidth, barHeight] = [xOf(last) - xOf(first), Math.max((height * rate) / highest, 1)];
      context.fillStyle = last > from && first < to ? colors.bar : kindColor("label");
      context.fillRect(xOf(first), height - barHeight, barWidth > 5 ? barWidth - 1 : Math.max(barWidth, 1), barHeight);
    });
    if (from <= start && to >= end) return;
    context.strokeStyle = colors.ink;
    context.strokeRect(xOf(from), 0.5, xOf(to) - xOf(from), height - 1);
  }
}
