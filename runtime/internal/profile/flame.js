"use strict";
// Names are traced text: they reach the page only through textContent.

const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const origins = ["label", "user", "kernel"];
const narrowest = 0.5; // pixels; narrower boxes appear on zooming

let graph; // the one on show
let boxes; // its call tree in preorder, with a root added
let zoomed; // the box that fills the width
let matches = new Set(); // the functions that the search finds

function showGraph(index) {
  graph = data.graphs[index];
  boxes = [{ depth: 0, func: { name: "all", origin: 0 }, start: 0, width: graph.total }];
  for (const [depth, func, start, width] of graph.boxes) {
    boxes.push({ depth: depth + 1, func: data.functions[func], start, width });
  }
  zoomed = boxes[0];
  describe(zoomed);
  search();
}

function shade(name) {
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = (hash * 31 + name.charCodeAt(i)) % 1009;
  return hash / 1009;
}

// fitted drops a Go package's path from a name that has no room for it.
function fitted(name, pixels) {
  const characterWidth = 7.3;
  return name.length * characterWidth < pixels ? name : name.replace(/^(\w[\w.-]*\/)+(?=[\w%-]+\.)/, "");
}

function draw() {
  const pixels = byId("graph").clientWidth / zoomed.width;
  const rows = [];
  boxes.forEach((box, index) => {
    const left = Math.max(box.start, zoomed.start);
    const width = Math.min(box.start + box.width, zoomed.start + zoomed.width) - left;
    if (!(width * pixels >= narrowest)) return;
    const element = document.createElement("div");
    element.classList.add("box", origins[box.func.origin]);
    element.classList.toggle("caller", box.depth < zoomed.depth);
    element.classList.toggle("match", matches.has(box.func));
    element.style.left = 100 * (left - zoomed.start) / zoomed.width + "%";
    element.style.width = 100 * width / zoomed.width + "%";
    element.style.setProperty("--shade", shade(box.func.name));
    element.dataset.index = index;
    if (width * pixels > 20) element.textContent = fitted(box.func.name, width * pixels);
    rows[box.depth] ??= Object.assign(document.createElement("div"), { className: "row" });
    rows[box.depth].append(element);
  });
  byId("graph").replaceChildren(...rows);
  byId("reset").disabled = zoomed === boxes[0];
}

function amount(weight) {
  const unit = graph.unit === "count" ? "" : " " + graph.unit;
  return `${weight.toLocaleString("en")}${unit} (${(100 * weight / graph.total).toFixed(2)}%)`;
}

function describe({ func, width }) {
  const place = [func.origin ? origins[func.origin] : "", func.object].filter(Boolean).join(", ");
  byId("details").textContent = `${func.name}: ${amount(width)}${place && " · " + place}`;
}

function zoom(box) {
  zoomed = box;
  describe(box);
  draw();
}

// matcher takes a query as text and, if it is one, also as a regular expression.
function matcher(query) {
  const contains = name => name.toLowerCase().includes(query.toLowerCase());
  try {
    const pattern = new RegExp(query, "i");
    return name => contains(name) || pattern.test(name);
  } catch {
    return contains;
  }
}

function search() {
  const query = byId("search").value;
  const found = matcher(query);
  matches = new Set(query ? data.functions.filter(func => found(func.name)) : []);
  // A match that is called by another match must not count again.
  let weight = 0, covered = 0;
  for (const box of boxes) {
    if (box.start >= covered && matches.has(box.func)) {
      weight += box.width;
      covered = box.start + box.width;
    }
  }
  byId("matched").textContent = query && `Matched ${amount(weight)}`;
  draw();
}

function onBox(type, action) {
  byId("graph").addEventListener(type, event => {
    const box = boxes[event.target.dataset.index];
    if (box) action(box);
  });
}

onBox("click", zoom);
onBox("mouseover", describe);
byId("reset").addEventListener("click", () => zoom(boxes[0]));
byId("search").addEventListener("input", search);
byId("measure").addEventListener("change", event => showGraph(event.target.selectedIndex));
addEventListener("resize", draw);
addEventListener("keydown", event => {
  if (event.key === "Escape") {
    byId("search").value = "";
    zoom(boxes[0]);
    search();
  } else if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});

document.title = byId("title").textContent = data.title || document.title;
for (const note of data.notes ?? []) {
  byId("notes").append(Object.assign(document.createElement("li"), { textContent: note }));
}
for (const { name } of data.graphs) byId("measure").add(new Option(name));
byId("measure").disabled = data.graphs.length === 1;
showGraph(0);
