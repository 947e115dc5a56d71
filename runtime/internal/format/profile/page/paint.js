// Draws one box of a graph.

import { palette } from "./colors.js";
import { fitted } from "./format.js";

/** @import { Placed } from "./layout.js" */

export const rowHeight = 20;
const padding = 3;
const minLetters = 3;

export class Painter {
  /** @param {CanvasRenderingContext2D} context */
  constructor(context) {
    this.context = context;
    this.colors = palette();
    context.font = "12px ui-monospace, Menlo, Consolas, monospace";
    context.textBaseline = "middle";
    this.letterWidth = context.measureText("m").width;
  }

  /** @param {Placed} placed @param {number} y @param {string} fill @param {string} ink */
  box({ box, x, width }, y, fill, ink) {
    const { context } = this;
    context.fillStyle = fill;
    context.fillRect(x, y, width - (width > 4 ? 1 : 0.4), rowHeight - 1);
    const room = Math.floor((width - 2 * padding) / this.letterWidth);
    if (room < minLetters) return;
    context.fillStyle = ink;
    // The last argument holds in letters that are wider than the font's own.
    context.fillText(fitted(box.func.name, room), x + padding, y + rowHeight / 2, width - 2 * padding);
  }

  /** Marks the edge of a box beyond which a match lies. @param {Placed} placed @param {number} y @param {boolean} atTop */
  mark({ x, width }, y, atTop) {
    this.context.fillStyle = this.colors.mark;
    this.context.fillRect(x, atTop ? y : y + rowHeight - 4, Math.max(width - 1, 2), 3);
  }

  /** @param {Placed} placed @param {number} y @param {number} thickness */
  outline({ x, width }, y, thickness) {
    this.context.strokeStyle = this.colors.ink;
    this.context.lineWidth = thickness;
    this.context.strokeRect(
      x + thickness / 2,
      y + thickness / 2,
      Math.max(width - 1 - thickness, 1),
      rowHeight - 1 - thickness,
    );
  }
}
