// Elements. Names are traced text, so they reach the page only as text nodes and plain attributes.

/** @param {string} id @returns {HTMLElement} */
export function byId(id) {
  return typedById(id, HTMLElement);
}

/** @template {HTMLElement} T @param {string} id @param {new () => T} type @returns {T} */
export function typedById(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new TypeError(`the page has no ${type.name} #${id}`);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<Omit<HTMLElementTagNameMap[K], "innerHTML" | "outerHTML">>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** @param {string} color @returns {HTMLElement} */
export function swatch(color) {
  const element = make("i", { className: "swatch" });
  element.style.background = color;
  return element;
}

/**
 * Clears a canvas, and gives it a size in CSS pixels.
 * @param {HTMLCanvasElement} canvas @param {number} width @param {number} height
 * @returns {CanvasRenderingContext2D}
 */
export function blankCanvas(canvas, width, height) {
  const context = canvas.getContext("2d");
  if (!context) throw new Error("this browser cannot draw on a canvas");
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}
