// Canvases that are sharp on any screen, in the colours of the current theme.
import { memo } from "../state/memo.js";

const readPalette = memo((/** @type {string | undefined} */ _theme) => {
  const style = getComputedStyle(document.documentElement);
  /** @param {string} name */
  const value = (name) => style.getPropertyValue(`--${name}`).trim();
  return {
    text: value("text"),
    panel: value("panel"),
    muted: value("muted"),
    line: value("line"),
    faint: value("faint"),
    reading: value("reading"),
    replying: value("replying"),
    unspoken: value("unspoken"),
    heatLow: value("heat-low"),
    heatHigh: value("heat-high"),
    serif: value("serif"),
    sans: value("sans"),
  };
});

export const palette = () => readPalette(document.documentElement.dataset.theme);

/** Everything besides its data that a drawing depends on. @param {{width: number, height: number}} size */
export const surfaceKey = (size) => `${size.width} ${size.height} ${devicePixelRatio} ${palette().text}`;

/**
 * Clears the canvas, and returns a context that draws in CSS pixels. The stylesheet alone sets its size on the page.
 * @type {(canvas: HTMLCanvasElement, size: {width: number, height: number}) => CanvasRenderingContext2D}
 */
export function beginDrawing(canvas, size) {
  const [width, height] = [size.width, size.height].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));

/** @type {(text: string, font: string) => number} */
export function textWidth(text, font) {
  ruler.font = font;
  return ruler.measureText(text).width;
}

/**
 * Splits an axis into columns at least `narrowest` pixels wide. Each covers the stops from `start` up to `end`.
 * @param {import("../state/timeline.js").Axis} axis
 * @param {number} width
 * @param {number} narrowest
 */
export function columnsOf({ first, count }, width, narrowest) {
  const columns = Math.min(count, Math.floor(width / narrowest));
  return Array.from({ length: columns }, (_, i) => ({
    x: (i * width) / columns,
    width: width / columns,
    start: first + Math.floor((i * count) / columns),
    end: first + Math.floor(((i + 1) * count) / columns),
  }));
}
