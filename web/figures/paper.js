// What every figure shares: the light theme's colours, lettering that fits, legends and colour scales.
/** @import { Attributes, Mark, Marks } from "./svg.js" */

import { textWidth } from "../views/canvas.js";
import { scaleTicks } from "../views/format.js";
import { circle, line, moved, rect, svg, text } from "./svg.js";

/** A part of a figure, drawn from its own top left corner. @typedef {{height: number, marks: Marks}} Block */

export const WIDTH = 720;
/** These have the same widths on every system, so a figure's text fits wherever it is opened. */
export const SANS = "Helvetica, Arial, 'Liberation Sans', sans-serif";
export const SIZE = 12;
const LEADING = 16;
const GAP = 14;
export const ABSENT = "#e6e6e6";

/** @type {CSSStyleRule | undefined} */
let lightTheme;

/**
 * A colour of the light theme, whichever theme is on.
 * @param {string} name
 */
export function colour(name) {
  lightTheme ??= /** @type {CSSStyleRule[]} */ (
    [...document.styleSheets].flatMap((sheet) => (sheet.href ? [] : [...sheet.cssRules]))
  ).find((rule) => rule.selectorText === ':root[data-theme="light"]');
  return `${lightTheme?.style.getPropertyValue(`--${name}`)}`.trim();
}

/** @type {(from: string, to: string, share: number) => string} */
export function blend(from, to, share) {
  const channels = [1, 3, 5].map((at) => {
    const [low, high] = [from, to].map((hex) => Number.parseInt(hex.slice(at, at + 2), 16));
    return Math.round(low + (high - low) * Math.min(1, share));
  });
  return `#${channels.map((channel) => channel.toString(16).padStart(2, "0")).join("")}`;
}

export const widthOf = (/** @type {string} */ content, size = SIZE) => textWidth(content, `${size}px ${SANS}`);

/** @type {(content: string, granularity: "word" | "grapheme") => string[]} */
const piecesOf = (content, granularity) =>
  Array.from(new Intl.Segmenter("en", { granularity }).segment(content), ({ segment }) => segment);

/** Shortens text with an ellipsis until it fits. @type {(content: string, room: number, size?: number) => string} */
export function clip(content, room, size = SIZE) {
  if (widthOf(content, size) <= room) return content;
  const pieces = piecesOf(content.slice(0, room), "grapheme");
  while (pieces.length && widthOf(`${pieces.join("")}…`, size) > room) pieces.pop();
  return `${pieces.join("")}…`;
}

/**
 * Runs of text, each in its own style, wrapped into lines.
 * @type {(runs: (string | [string, Attributes])[], width: number) => Block}
 */
export function paragraph(runs, width) {
  /** @type {[string, Attributes][][]} */
  const lines = [[]];
  let used = 0;
  for (const [content, style] of runs.map((run) =>
    typeof run === "string" ? /** @type {[string, Attributes]} */ ([run, {}]) : run,
  )) {
    const font = `${style["font-weight"] ?? ""} ${SIZE}px ${SANS}`;
    const words = content
      .split(/(?<= )/)
      .flatMap((word) => (widthOf(word) > width / 2 ? piecesOf(word, "grapheme") : word));
    for (const word of words) {
      if (used + textWidth(word.trimEnd(), font) > width) {
        lines.push([]);
        used = 0;
      }
      used += textWidth(word, font);
      const row = lines[lines.length - 1];
      if (row.at(-1)?.[1] === style) row[row.length - 1][0] += word;
      else row.push([word, style]);
    }
  }
  const marks = lines.map((row, i) =>
    text(
      0,
      SIZE + i * LEADING,
      row.map(([content, style]) => svg("tspan", style, content)),
    ),
  );
  return { height: lines.length * LEADING, marks };
}

/** @type {(title: string, width: number) => Block} */
export const heading = (title, width) => paragraph([[title, { "font-weight": "bold" }]], width);

/** @type {(...blocks: (Block | false | undefined)[]) => Block} */
export function stack(...blocks) {
  let height = -GAP;
  const marks = blocks.map((block) => {
    if (!block) return false;
    const top = height + GAP;
    height = top + block.height;
    return moved(0, top, block.marks);
  });
  return { height: Math.max(0, height), marks };
}

/** The width of several columns together. @type {(count: number, column: number) => number} */
export const rowWidth = (count, column) => count * column + 2 * GAP * (count - 1);

/** The width of each of several columns. @type {(count: number, width: number) => number} */
export const columnWidth = (count, width) => (width - 2 * GAP * (count - 1)) / count;

/** @type {(blocks: Block[], width: number) => Block} */
export function sideBySide(blocks, width) {
  const step = columnWidth(blocks.length, width) + 2 * GAP;
  return {
    height: Math.max(...blocks.map(({ height }) => height)),
    marks: blocks.map(({ marks }, i) => moved(i * step, 0, marks)),
  };
}

/** An entry of a legend, drawn along y = 0 from x = 0. @typedef {{width: number, marks: Mark}} Key */

/** @type {(label: string, width: number, sample: Mark) => Key} */
export const keyWith = (label, width, sample) => ({
  width: width + 5 + widthOf(label),
  marks: [sample, text(width + 5, 4, label)],
});

/** @type {(label: string, style: Attributes) => Key} */
export const boxKey = (label, style) => keyWith(label, 14, rect(0, -6, 14, 12, style));

/** @type {(label: string, style: Attributes, radius?: number) => Key} */
export const dotKey = (label, style, radius = 4) => keyWith(label, 2 * radius, circle(radius, 0, radius, style));

/** @type {(label: string, style: Attributes) => Key} */
export const lineKey = (label, style) => keyWith(label, 22, line(0, 0, 22, 0, { "stroke-width": 2, ...style }));

/**
 * A bar of colours from 0 to 1, with labels under it.
 * @type {(label: string, fillAt: (share: number) => Attributes, ticks: [share: number, label: string][]) => Key}
 */
export function scaleKey(label, fillAt, ticks) {
  const [steps, step] = [50, 4];
  const left = widthOf(label) + 12;
  const bar = Array.from({ length: steps }, (_, i) =>
    rect(i * step, -6, step, 10, { "shape-rendering": "crispEdges", ...fillAt((i + 0.5) / steps) }),
  );
  const labels = ticks.map(([share, name]) =>
    text(share * steps * step, 15, name, { "font-size": 10, "text-anchor": "middle" }),
  );
  return { width: left + steps * step + 10, marks: [text(0, 4, label), moved(left, 0, bar, labels)] };
}

export const PROBABILITY_TICKS = scaleTicks(false);

/** @type {(keys: (Key | false | undefined)[], width: number) => Block} */
export function legend(keys, width) {
  const [spacing, rowHeight] = [20, 26];
  let [x, y] = [0, 8];
  const marks = keys.map((key) => {
    if (!key) return false;
    if (x && x + key.width > width) [x, y] = [0, y + rowHeight];
    x += key.width + spacing;
    return moved(x - key.width - spacing, y, key.marks);
  });
  return { height: y + 14, marks };
}

/** The title of a vertical axis. @type {(middle: number, title: string) => Mark} */
export const sideTitle = (middle, title) =>
  text(0, 0, title, { transform: `translate(10 ${middle}) rotate(-90)`, "text-anchor": "middle" });
