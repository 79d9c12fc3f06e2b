// Small helpers for the document. Text only ever goes in as text.

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [_type] Tells the type checker what kind of element it is.
 */
export function byId(id, _type) {
  return /** @type {T} */ (document.getElementById(id));
}

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Record<string, unknown>} [properties]
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function h(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, ...children);
  return element;
}

/** @type {(element: Element, ...children: Child[]) => void} */
export function fill(element, ...children) {
  element.replaceChildren(...children.filter((child) => child !== false && child != null));
}

/**
 * Leaves the element alone if it already has this text, so that screen readers do not repeat it.
 * @type {(element: Element, text: string) => void}
 */
export function setText(element, text) {
  const { firstChild, lastChild } = element;
  if (element.textContent === text) return;
  // Changing a text node in place spares the browser a style pass.
  if (firstChild instanceof Text && firstChild === lastChild) firstChild.data = text;
  else element.textContent = text;
}

/**
 * A class attribute: the base, and each name whose flag is set.
 * @type {(base: string, flags: Record<string, boolean>) => string}
 */
export const classes = (base, flags) => [base, ...Object.keys(flags).filter((name) => flags[name])].join(" ").trim();

/**
 * Makes these the element's children, moving as few as possible so that focus and clicks survive.
 * @type {(parent: Element, children: Element[]) => void}
 */
export function arrange(parent, children) {
  for (const old of [...parent.children]) if (!children.includes(old)) old.remove();
  children.forEach((child, i) => {
    if (parent.children[i] !== child) parent.insertBefore(child, parent.children[i] ?? null);
  });
}

/**
 * The terms and values of a description list. A row with no value is left out.
 * @param {[term: string, value: Child][]} rows
 */
export function facts(rows) {
  return rows.flatMap(([term, value]) => (value ? [h("dt", {}, term), h("dd", {}, value)] : []));
}

/** @type {(element: Element, pressed: boolean) => void} */
export function setPressed(element, pressed) {
  if (element.ariaPressed !== `${pressed}`) element.ariaPressed = `${pressed}`;
}

/**
 * The element's size, kept up to date without forcing a layout.
 * @type {(element: Element, onChange: () => void) => {width: number, height: number}}
 */
export function watchSize(element, onChange) {
  const size = { width: 0, height: 0 };
  new ResizeObserver(([{ contentRect }]) => {
    Object.assign(size, { width: contentRect.width, height: contentRect.height });
    onChange();
  }).observe(element);
  return size;
}

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: Child[]) => SVGElement} */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  fill(element, ...children);
  return element;
}

/**
 * Puts the content of the element's template on the page, the first time that it is needed.
 * @param {Element} element
 */
export function unpack(element) {
  const template = element.querySelector("template");
  template?.replaceWith(template.content);
}
