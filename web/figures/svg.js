// SVG that can be saved as a file, from nested lists of marks. Text only ever goes in as text.
import { svg as svgElement } from "../views/dom.js";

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
function nodesOf(marks) {
  return marks.flatMap((mark) => {
    if (Array.isArray(mark)) return nodesOf(mark);
    return typeof mark === "string" ? printable(mark) : mark || [];
  });
}

/** @type {(tag: string, attributes: Attributes, ...children: Marks) => SVGElement} */
export function svg(tag, attributes, ...children) {
  const given = Object.entries(attributes).flatMap(([name, value]) =>
    value === undefined || value === false
      ? []
      : [[name, typeof value === "number" ? Math.round(value * 100) / 100 : value]],
  );
  return svgElement(tag, Object.fromEntries(given), ...nodesOf(children));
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
