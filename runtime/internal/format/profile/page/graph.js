// A flame graph that one can point at, scroll and steer by keys. Its canvas holds only the rows in sight.

import { changeColor, functionColor } from "./colors.js";
import { isComparison } from "./data.js";
import { showBox } from "./details.js";
import { blankCanvas, byId, make } from "./dom.js";
import { changeOf } from "./format.js";
import { layOut } from "./layout.js";
import { Matches } from "./matches.js";
import { Painter, rowHeight } from "./paint.js";
import { remembered } from "./scene.js";
import { isSameBox, lineage, Tree } from "./tree.js";
import { followZoom, zoomPath } from "./zoom.js";

/** @import { Navigate } from "./address.js" */
/** @import { Placed } from "./layout.js" */
/** @import { Scene } from "./scene.js" */
/** @import { Box, Shape } from "./tree.js" */

/** @typedef {{scene: Scene, tree: Tree, zoomed: Box, matches: Matches | null, rows: Placed[][], cursor: Box}} Shown */

/** How many rows before the zoomed or chosen one stay in sight. */
const contextRows = 3;
/** The width below which a match is zoomed in on. */
const readableWidth = 40;

export class Graph {
  /** @param {Shape} shape @param {Navigate} navigate */
  constructor(shape, navigate) {
    this.shape = shape;
    this.navigate = navigate;
    this.growsUp = shape === "flame" || shape === "callers";
    this.canvas = make("canvas", {});
    this.content = make("div", {}, this.canvas);
    this.pane = byId(shape);
    this.pane.append(this.content);
    /** @type {Shown | null} */
    this.shown = null;
    /** @type {Placed | null} */
    this.hovered = null;
    this.largestChange = 0;
    /** How far the root's edge is scrolled out of sight. */
    this.scrolled = 0;
    this.treeOf = remembered((/** @type {ConstructorParameters<typeof Tree>} */ ...args) => new Tree(...args));
    this.matchesOf = remembered(
      (/** @type {Tree} */ tree, /** @type {Uint8Array} */ found) => new Matches(tree, found),
    );

    this.canvas.addEventListener("mousemove", (event) => this.hover(this.placedAt(event)));
    this.canvas.addEventListener("mouseleave", () => this.hover(null));
    this.canvas.addEventListener("click", (event) => this.zoom(this.placedAt(event)?.box));
    this.pane.addEventListener("keydown", (event) => this.onKey(event));
    this.pane.addEventListener("focus", () => this.hover(this.hovered, true));
    this.pane.addEventListener("blur", () => this.paint());
    this.pane.addEventListener("scroll", () => {
      if (this.pane.clientHeight > 0) this.scrolled = this.fromRootsEdge(this.pane.scrollTop);
      this.paint();
    });
  }

  /** Takes the zoom from the address. @param {Scene} scene @returns {boolean} Whether the tree has it. */
  choose(scene) {
    const hasRoot = this.shape === "callers" || this.shape === "callees";
    const tree = this.treeOf(scene.stacks, this.shape, scene.side, hasRoot ? scene.func : null);
    const { box: zoomed, isFound } = followZoom(tree, scene.state[this.shape], scene.hidden);
    // Every box of a function's own view leads to it.
    const found = hasRoot && !scene.state.search ? null : scene.found;
    const stays = this.shown && isSameBox(this.shown.zoomed, zoomed) ? this.shown : null;
    // Other threads or times leave the rows where they are.
    const keys = /** @type {const} */ ([this.shape, "measure", "hide", "function"]);
    const keepsRows = keys.every((key) => scene.state[key] === this.shown?.scene.state[key]);
    if (!stays && !(keepsRows && zoomed.depth === this.shown?.zoomed.depth)) {
      this.scrolled = Math.max(zoomed.depth - contextRows, 0) * rowHeight;
    }
    this.shown = {
      scene,
      tree,
      zoomed,
      matches: found && this.matchesOf(tree, found),
      rows: [],
      cursor: stays?.cursor ?? zoomed,
    };
    this.hovered = null;
    return isFound;
  }

  /** Lays the graph out for the pane's size. @returns {number} The largest change of a share in it. */
  arrange() {
    if (!this.shown) return 0;
    const { tree, zoomed } = this.shown;
    const rows = layOut(tree, zoomed, this.pane.clientWidth);
    this.shown.rows = rows;
    this.content.style.height = `${Math.max(rows.length * rowHeight, this.pane.clientHeight)}px`;
    this.canvas.style.height = `${this.pane.clientHeight}px`;
    this.scrollTo(this.scrolled);
    const frames = rows.slice(zoomed.depth).flatMap((row) => row.filter(({ box }) => !box.span));
    return frames.reduce((most, { box }) => Math.max(most, Math.abs(changeOf(box.weights, tree.stacks.whole))), 0);
  }

  /** Turns a distance from the top into one from the root's edge, and back. @param {number} distance @returns {number} */
  fromRootsEdge(distance) {
    return this.growsUp ? this.content.offsetHeight - this.pane.clientHeight - distance : distance;
  }

  /** @param {number} distance From the root's edge. */
  scrollTo(distance) {
    this.pane.scrollTop = this.fromRootsEdge(distance);
    this.scrolled = this.fromRootsEdge(this.pane.scrollTop);
  }

  /** Returns where a row's top is on the canvas. @param {number} depth @returns {number} */
  topOf(depth) {
    const distance = depth * rowHeight - this.scrolled;
    return this.growsUp ? this.canvas.clientHeight - distance - rowHeight : distance;
  }

  /** @param {MouseEvent} event @returns {Placed | null} */
  placedAt({ offsetX, offsetY }) {
    const distance = this.scrolled + (this.growsUp ? this.canvas.clientHeight - offsetY - 0.5 : offsetY);
    const row = this.shown?.rows[Math.floor(distance / rowHeight)];
    return row?.findLast(({ x, width }) => offsetX + 0.5 >= x && offsetX + 0.5 < x + width) ?? null;
  }

  /** @param {Box} box @returns {Placed | null} */
  placeOf(box) {
    return this.shown?.rows[box.depth]?.find((placed) => isSameBox(placed.box, box)) ?? null;
  }

  paint() {
    if (!this.shown) return;
    const { rows, matches, cursor } = this.shown;
    const height = this.pane.clientHeight;
    const painter = new Painter(blankCanvas(this.canvas, this.pane.clientWidth, height));
    const { ink, match, onMatch, quiet } = painter.colors;
    const first = Math.max(Math.floor(this.scrolled / rowHeight), 0);
    for (const row of rows.slice(first, Math.ceil((this.scrolled + height) / rowHeight))) {
      const y = this.topOf(row[0].box.depth);
      for (const placed of row) {
        if (matches?.is(placed.box)) {
          painter.box(placed, y, match, onMatch);
          continue;
        }
        painter.box(placed, y, this.colorOf(placed.box) ?? quiet, ink);
        if (matches?.leadsToOne(placed.box)) painter.mark(placed, y, this.growsUp);
      }
    }
    const chosen = this.placeOf(cursor);
    if (chosen && (cursor.parent || this.pane.matches(":focus-visible")))
      painter.outline(chosen, this.topOf(cursor.depth), 2);
    if (this.hovered) painter.outline(this.hovered, this.topOf(this.hovered.box.depth), 1);
  }

  /** A group and a box before the zoomed one have none, since their widths are no function's. @param {Box} box @returns {string | null} */
  colorOf(box) {
    if (!this.shown || box.span || box.depth < this.shown.zoomed.depth) return null;
    if (!isComparison) return functionColor(box.func);
    return changeColor(changeOf(box.weights, this.shown.tree.stacks.whole), this.largestChange);
  }

  /** Describes a box, or else the chosen one. @param {Placed | null} placed */
  hover(placed, evenIfSame = false) {
    if (!this.shown || (placed === this.hovered && !evenIfSame)) return;
    const { scene, tree, zoomed, cursor } = this.shown;
    this.hovered = placed;
    this.canvas.title = placed?.box.func.name ?? "";
    this.canvas.style.cursor = placed ? "pointer" : "";
    showBox(scene, tree, placed?.box ?? cursor, zoomed);
    this.paint();
  }

  /** @param {Box | undefined} box */
  zoom(box) {
    if (!box) return;
    this.navigate({ [this.shape]: zoomPath(box) });
    if (this.shown && this.shown.cursor !== this.shown.zoomed) this.moveCursor(this.shown.zoomed);
  }

  /** @param {Box} box */
  moveCursor(box) {
    if (!this.shown) return;
    this.shown.cursor = box;
    const nearest = (box.depth + 2) * rowHeight - this.pane.clientHeight;
    this.scrollTo(Math.min(Math.max(this.scrolled, nearest), (box.depth - 1) * rowHeight));
    this.hover(null, true);
  }

  /** Goes to the next match, and zooms just so far that it can be read. @param {boolean} backwards @returns {boolean} */
  nextMatch(backwards) {
    const match = this.shown?.matches?.after(this.shown.cursor, backwards);
    if (!this.shown || !match) return false;
    if ((this.placeOf(match)?.width ?? 0) < readableWidth || match.depth < this.shown.zoomed.depth) {
      const { side } = this.shown.tree;
      const most = (match.weights[side] * this.pane.clientWidth) / readableWidth;
      this.zoom(lineage(match).find((box) => box.weights[side] <= most));
    }
    this.moveCursor(match);
    return true;
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    if (!this.shown || event.altKey || event.ctrlKey || event.metaKey) return;
    const { rows, cursor, zoomed } = this.shown;
    const row = rows[cursor.depth] ?? [];
    const index = row.findIndex(({ box }) => isSameBox(box, cursor));
    const [inwards, outwards] = this.growsUp ? ["ArrowDown", "ArrowUp"] : ["ArrowUp", "ArrowDown"];
    /** @type {Record<string, () => Box | null | undefined>} */
    const moves = {
      ArrowLeft: () => row[index - 1]?.box,
      ArrowRight: () => row[index + 1]?.box,
      [inwards]: () => cursor.parent,
      // A zoomed group is not drawn, and its members are.
      [outwards]: () =>
        (cursor === zoomed && cursor.span ? row[0] : rows[cursor.depth + 1]?.find(({ box }) => box.parent === cursor))
          ?.box,
    };
    if (event.key === "Enter") this.zoom(cursor);
    else if (event.key in moves) this.moveCursor(moves[event.key]() ?? cursor);
    else return;
    event.preventDefault();
  }
}
