// What the browser tests ask of the page. A canvas has no elements, so its boxes come from the page's layout.

const $ = (selector) => document.querySelector(selector);
const $$ = (selector) => [...document.querySelectorAll(selector)];
const textOf = (selector) => $(selector).textContent;
const settled = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
const graphNamed = (shape) => Object.values(graphsOfView).flat().find((graph) => graph.shape === shape);

/** Each row's boxes, with their widths in percent. */
const drawn = (graph = activeGraph()) =>
  graph.shown.rows
    .map((row) => row.map(({ box, width }) => `${box.func.name.slice(0, 12)}=${Math.round((100 * width) / graph.pane.clientWidth)}`).join(" "))
    .join(" | ");

function placedNamed(name, graph = activeGraph()) {
  const placed = graph.shown.rows.flat().find(({ box }) => box.func.name === name);
  if (!placed) throw new Error(`${name} is not drawn: ${drawn(graph)}`);
  return placed;
}

/** The middle of a box, in the window. It must be in sight. */
function pointOn(name, graph = activeGraph()) {
  const { box, x, width } = placedNamed(name, graph);
  const canvas = graph.canvas.getBoundingClientRect();
  const point = [canvas.x + x + width / 2, canvas.y + graph.topOf(box.depth) + rowHeight / 2];
  if (document.elementFromPoint(...point) !== graph.canvas) throw new Error(`${name} is out of sight`);
  return point;
}

function pointAt(element, across = 0.5) {
  element.scrollIntoView({ block: "nearest" });
  const { x, y, width, height } = element.getBoundingClientRect();
  if (width === 0) throw new Error(`${element.outerHTML} is hidden`);
  return [x + width * across, y + height / 2];
}

const rowNamed = (name, place = "") =>
  $$("#rows tr").find((row) => row.querySelector(".text").textContent === name && row.lastChild.textContent.startsWith(place));
const cellsOf = (row) => [...row.cells].map((cell) => cell.textContent).join(" ");

function rgbOf(color) {
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  context.fillStyle = color;
  context.fillRect(0, 0, 1, 1);
  return [...context.getImageData(0, 0, 1, 1).data.slice(0, 3)];
}

/** What is painted in a box's column, so many pixels below its top. By default that is under its letters. */
function pixelOf({ box, x, width }, down = 16, graph = activeGraph()) {
  const context = graph.canvas.getContext("2d");
  return [...context.getImageData(Math.floor(x + Math.min(width / 2, 2)), graph.topOf(box.depth) + down, 1, 1).data.slice(0, 3)];
}

const namesPainted = (color, down) =>
  activeGraph().shown.rows.flat().filter((placed) => String(pixelOf(placed, down)) === String(rgbOf(color))).map(({ box }) => box.func.name).join();
const lit = () => namesPainted(palette().match, 13);
const markedAsHolders = () => namesPainted(palette().mark, activeGraph().growsUp ? 2 : 17);

/** By how much a colour is more red than blue. */
const redness = ([red, , blue]) => red - blue;

/** The ratio that WCAG defines. */
function contrast(...colors) {
  const linear = (part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4);
  const luminance = (color) => rgbOf(color).reduce((sum, part, i) => sum + linear(part / 255) * [0.2126, 0.7152, 0.0722][i], 0.05);
  const [a, b] = colors.map(luminance);
  return Math.max(a / b, b / a);
}

/** The lowest contrast of any text in sight, and of any colour that a frame can have. */
function lowestContrast() {
  const behind = (element) => {
    const color = getComputedStyle(element).backgroundColor;
    return color === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : color;
  };
  const texts = $$("body *").filter((element) => element.checkVisibility() && [...element.childNodes].some((node) => node.data?.trim()));
  const { ink, quiet, match, onMatch } = palette();
  const fills = [0, 0.25, 0.5, 0.75, 1].flatMap((part) => [
    ...[...hues.keys(), "label"].map((kind) => kindColor(kind, part)),
    changeColor(part, 1),
    changeColor(-part, 1),
  ]);
  return Math.min(
    contrast(match, onMatch),
    ...[quiet, ...fills].map((fill) => contrast(fill, ink)),
    ...texts.map((element) => contrast(getComputedStyle(element).color, behind(element))),
  );
}

/** The weight of every box of a tree, by the names that lead to it. */
function treeWeights(shape) {
  const { tree } = graphNamed(shape).shown;
  const weights = {};
  const visit = (box, path) => {
    weights[path] = box.weights[0];
    for (const child of tree.childrenOf(box)) visit(child, `${path};${child.func.name}`);
  };
  visit(tree.root, "");
  return weights;
}

/** The names in the first row that are drawn by themselves, after zooming into every group. */
function reachableLeaves() {
  const graph = activeGraph();
  return graph.shown.rows[1].flatMap(({ box }) => {
    if (!box.span) return [box.func.name];
    graph.zoom(box);
    return reachableLeaves();
  });
}
