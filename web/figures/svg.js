// Builds SVG. Text only ever goes in as text.

/** @typedef {Element | string | false | null | undefined | Marks} Mark */
/** @typedef {Mark[]} Marks */
/** @typedef {Record<string, string | number | false | undefined>} Attributes */

/**
 * XML cannot hold most control characters, even escaped, so they are shown by their symbols.
 * @param {string} text
 */
export function printable(text) {
  return text.replace(/[\p{Cc}\p{Cs}\ufffe\uffff]/gu, (character) => {
    const code = character.charCodeAt(0);
    return code < 0x20 ? String.fromCharCode(0x2400 + code) : "\ufffd";
  });
}

/** @type {(marks: Marks) => (Element | string)[]} */
export function nodesOf(marks) {
  return marks.flatMap((mark) => {
    if (Array.isArray(mark)) return nodesOf(mark);
    return typeof mark === "string" ? printable(mark) : mark || [];
  });
}

/** @type {(tag: string, attributes: Attributes, ...children: Marks) => SVGElement} */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === false) continue;
    element.setAttribute(name, typeof value === "number" ? `${Math.round(value * 100) / 100}` : value);
  }
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

/** @type {(x: number, y: number, content: Mark, attributes?: Attributes) => SVGElement} */
export const text = (x, y, content, attributes) => svg("text", { x, y, ...attributes }, content);

/** @type {(x1: number, y1: number, x2: number, y2: number, attributes: Attributes) => SVGElement} */
export const line = (x1, y1, x2, y2, attributes) => svg("line", { x1, y1, x2, y2, ...attributes });

/** @type {(x: number, y: number, width: number, height: number, attributes: Attributes) => SVGElement} */
export const rect = (x, y, width, height, attributes) => svg("rect", { x, y, width, height, ...attributes });

/** @type {(cx: number, cy: number, r: number, attributes: Attributes) => SVGElement} */
export const circle = (cx, cy, r, attributes) => svg("circle", { cx, cy, r, ...attributes });

/** @type {(x: number, y: number, ...children: Marks) => SVGElement} */
export const moved = (x, y, ...children) => svg("g", { transform: `translate(${x} ${y})` }, children);
