"use strict";
// Names are traced text: they reach the page only through textContent.
// A pair of weights is this run's and the base's.

const byId = id => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const data = JSON.parse(byId("data").textContent);
const everything = { name: "all", origin: 0 };
const narrowest = 0.5; // pixels; narrower boxes appear on zooming
const mostRows = 500;

let graph, tree; // the measure on show, and its call tree
let view = "flame";
let root, zoomed; // boxes: the whole, and the one that fills the width
let drawn = [];
let matches = new Set(); // the functions that the search finds
let sorting = { column: data.base ? "Self change" : "Self", descending: true };

// unpack builds the call tree in preorder, with node 0 as its root. A node's subtree ends before its end.
function unpack(packed) {
  const size = packed.length + 1;
  const t = {
    parent: new Int32Array(size), func: new Int32Array(size), end: new Int32Array(size),
    totals: [new Float64Array(size), new Float64Array(size)], stacks: [], nodes: 1,
  };
  const path = [0];
  for (let i = 0; i < packed.length;) {
    path.length = packed[i++] + 1;
    for (let left = packed[i++]; left > 0; left--) {
      t.parent[t.nodes] = path.at(-1);
      t.func[t.nodes] = packed[i++];
      path.push(t.nodes++);
    }
    const stack = { node: path.at(-1), weights: [packed[i++], packed[i++]] };
    t.stacks.push(stack);
    for (const side of [0, 1]) t.totals[side][stack.node] += stack.weights[side];
  }
  for (let node = t.nodes - 1; node >= 0; node--) {
    t.end[node] ||= node + 1;
    if (node === 0) break;
    t.end[t.parent[node]] ||= t.end[node];
    for (const totals of t.totals) totals[t.parent[node]] += totals[node];
  }
  return t;
}

const weightsOf = node => tree.totals.map(totals => totals[node]);
const share = (weights, side) => 100 * weights[side] / (tree.totals[side][0] || 1);
const change = weights => share(weights, 0) - share(weights, 1);

// A box gets its children only when it is drawn, which keeps a large profile quick.
function callees(box) {
  const boxes = [];
  for (let node = box.node + 1; node < tree.end[box.node]; node = tree.end[node]) {
    boxes.push({ func: data.functions[tree.func[node]], weights: weightsOf(node), parent: box, node });
  }
  return boxes;
}

// An inverted box holds the stacks that end in its path, each at the node that comes next.
function callers(box) {
  const boxes = new Map();
  for (const { node, weights } of box.stacks) {
    if (node === 0) continue;
    const func = tree.func[node];
    if (!boxes.has(func)) boxes.set(func, { func: data.functions[func], weights: [0, 0], parent: box, stacks: [] });
    const caller = boxes.get(func);
    caller.stacks.push({ node: tree.parent[node], weights });
    for (const side of [0, 1]) caller.weights[side] += weights[side];
  }
  box.stacks = null;
  return [...boxes.values()].sort((a, b) => b.weights[0] - a.weights[0]);
}

function kindOf(func) {
  return ["python", "java", "javascript"].find(language => language === func.language) ?? ["key", "native", "kernel"][func.origin];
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

function boxElement(box, left, width, pixels) {
  const element = make("div", { className: "box" });
  if (data.base) {
    const points = change(box.weights);
    element.classList.add(points > 0 ? "more" : "less");
    element.style.setProperty("--shade", Math.abs(points) / Math.max(share(box.weights, 0), share(box.weights, 1)));
  } else {
    element.classList.add(kindOf(box.func));
    element.style.setProperty("--shade", shade(box.func.name));
  }
  element.classList.toggle("match", matches.has(box.func));
  Object.assign(element.style, { left: left + "%", width: width + "%" });
  element.dataset.index = drawn.push(box) - 1;
  if (pixels > 20) element.textContent = fitted(box.func.name, pixels);
  return element;
}

function drawBoxes() {
  const side = byId("side").selectedIndex, whole = zoomed.weights[side], pixels = byId("graph").clientWidth;
  const rows = [];
  drawn = [];
  for (let box = zoomed.parent; box; box = box.parent) {
    rows.unshift(make("div", { className: "row" }));
    rows[0].appendChild(boxElement(box, 0, 100, pixels)).classList.add("caller");
  }
  const place = (box, depth, start) => {
    const width = box.weights[side];
    if (!(pixels * width / whole >= narrowest)) return;
    rows[depth] ??= make("div", { className: "row" });
    rows[depth].append(boxElement(box, 100 * start / whole, 100 * width / whole, pixels * width / whole));
    for (const child of box.children ??= view === "inverted" ? callers(box) : callees(box)) {
      place(child, depth + 1, start);
      start += child.weights[side];
    }
  };
  place(zoomed, rows.length, 0);
  byId("graph").replaceChildren(...rows);
}

const number = weight => weight.toLocaleString("en");
const signed = points => (points > 0 ? "+" : "") + points.toFixed(2);

function tableColumns() {
  const columns = [];
  for (const [name, key] of [["Self", "self"], ["Total", "total"]]) {
    columns.push({ name, value: row => row[key][0], text: number });
    columns.push({ name: name + " share", value: row => share(row[key], 0), text: value => value.toFixed(2) + "%" });
    if (!data.base) continue;
    columns.push({ name: name + " in base", value: row => row[key][1], text: number });
    columns.push({ name: name + " change", value: row => change(row[key]), text: signed });
  }
  const func = row => data.functions[row.function];
  return [...columns, { name: "Function", value: row => func(row).name }, { name: "Place", value: row => func(row).place ?? kindOf(func(row)) }];
}

function drawTable() {
  const columns = tableColumns(), { value } = columns.find(column => column.name === sorting.column);
  const rows = graph.table.filter(row => !byId("search").value || matches.has(data.functions[row.function]));
  rows.sort((a, b) => (sorting.descending ? -1 : 1) * ((value(a) > value(b)) - (value(a) < value(b))));
  const table = make("table"), head = table.createTHead().insertRow(), body = table.createTBody();
  for (const { name, text } of columns) {
    const isSorted = name === sorting.column;
    head.append(make("th", {
      textContent: name, className: text ? "" : "text", ariaSort: isSorted ? (sorting.descending ? "descending" : "ascending") : null,
      onclick: () => { sorting = { column: name, descending: isSorted ? !sorting.descending : Boolean(text) }; draw(); },
    }));
  }
  for (const row of rows.slice(0, mostRows)) {
    const func = data.functions[row.function];
    const cells = columns.map(({ value, text }) => make("td", { textContent: (text ?? String)(value(row)), className: text ? "" : "text" }));
    cells.at(-2).prepend(make("span", { className: kindOf(func) }));
    body.appendChild(make("tr", { onclick: () => locate(func), onmouseover: () => describe({ func, weights: row.total }) })).append(...cells);
  }
  if (rows.length > mostRows) {
    Object.assign(table.createCaption(), { textContent: `and ${number(rows.length - mostRows)} more: sort or search to see them`, style: "caption-side: bottom" });
  }
  byId("graph").replaceChildren(table);
}

function draw() {
  if (view === "table") drawTable(); else drawBoxes();
  byId("reset").disabled = zoomed === root;
}

function amount(weights) {
  const own = `${number(weights[0])} ${graph.unit} (${share(weights, 0).toFixed(2)}%)`;
  return data.base ? `${own}, and ${number(weights[1])} (${share(weights, 1).toFixed(2)}%) in the base` : own;
}

function describe({ func, weights }) {
  const place = [func.origin ? kindOf(func) : "", func.place].filter(Boolean).join(", ");
  byId("details").textContent = `${func.name}: ${amount(weights)}${place && " · " + place}`;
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
  const weights = [0, 0];
  for (let node = 1; query && node < tree.nodes;) {
    const isMatch = matches.has(data.functions[tree.func[node]]);
    if (isMatch) for (const side of [0, 1]) weights[side] += tree.totals[side][node];
    node = isMatch ? tree.end[node] : node + 1;
  }
  byId("matched").textContent = query && `Matched ${amount(weights)}`;
  draw();
}

function showView(name) {
  byId("graph").dataset.view = view = name;
  for (const button of byId("views").children) button.ariaPressed = button.value === name;
  zoomed = root = { func: everything, weights: weightsOf(0), node: 0, stacks: tree.stacks };
  describe(root);
  search();
  byId("graph").scrollTop = 0;
}

// locate shows where in the flame graph a row of the table is.
function locate(func) {
  byId("search").value = `^${func.name.replace(/[^\w\s]/g, "\\$&")}$`;
  showView("flame");
}

function showGraph(index) {
  graph = data.graphs[index];
  tree = unpack(graph.stacks);
  showView(view);
}

function onBox(type, action) {
  byId("graph").addEventListener(type, event => {
    const box = drawn[event.target.dataset.index];
    if (box) action(box);
  });
}

onBox("click", zoom);
onBox("mouseover", describe);
for (const button of byId("views").children) button.addEventListener("click", () => showView(button.value));
byId("reset").addEventListener("click", () => zoom(root));
byId("side").addEventListener("change", () => zoom(root));
byId("search").addEventListener("input", search);
byId("measure").addEventListener("change", event => showGraph(event.target.selectedIndex));
addEventListener("resize", draw);
addEventListener("keydown", event => {
  if (event.key === "Escape") {
    byId("search").value = "";
    showView(view);
  } else if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});

document.title = byId("title").title = byId("title").textContent = data.title || document.title;
byId("run").textContent = data.run;
byId("base").textContent = byId("base").title = "compared with " + data.base;
byId("base").hidden = byId("side").hidden = !data.base;
const legend = data.base ? [["more", "a larger share"], ["less", "a smaller share"]] : [...new Set(data.functions.map(kindOf))].sort().map(kind => [kind, kind]);
byId("legend").append(...legend.map(([className, textContent]) => make("span", { className, textContent })));
byId("notes").append(...(data.notes ?? []).map(textContent => make("li", { textContent })));
for (const { name, unit } of data.graphs) byId("measure").add(new Option(`${name}, in ${unit}`));
byId("measure").disabled = data.graphs.length === 1;
showGraph(0);
