// What lies behind the cloud's words: the rails, and each word's thread through the layers that hold it.
/** @import { Box } from "../state/layout.js" */
/** @import { Geometry, Placed } from "./cloud-layout.js" */
import { emphasis, prominence } from "../state/readout.js";
import { palette } from "./canvas.js";
import { classes, h } from "./dom.js";
import { percent, phaseOf } from "./format.js";

const RAIL_OVERHANG = 8;
const LABEL_HEIGHT = 13;
const MOST_PROFILE_LABELS = 14;

/** @param {Placed} placed */
const threadOf = ({ box }) => Math.round(box.x + box.width / 2);

/** The name of a word's colour in the theme. @param {Placed} placed */
export const inkName = ({ unspoken, quiet, position }) => (unspoken ? "unspoken" : quiet ? "muted" : phaseOf(position));

/** @param {Geometry} geometry */
export function railLabels({ heights, top, left }) {
  let labelled = Number.NEGATIVE_INFINITY;
  const labels = [...heights].map(([layer, y]) => {
    if (y - labelled < LABEL_HEIGHT) return null;
    labelled = y;
    return h("span", { style: `top: ${y}px; width: ${left - 2 * RAIL_OVERHANG + 2}px` }, `${layer}`);
  });
  return [
    left > 50 && h("small", { style: `top: ${top - 20}px; width: ${left - 2 * RAIL_OVERHANG + 2}px` }, "layer"),
    ...labels,
  ];
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Geometry} geometry
 * @param {Placed[]} words
 * @param {Box | null} calligram
 * @param {Placed} [focus] The word under the pointer, whose thread stands out.
 */
export function drawThreads(context, { heights, scale, left, right }, words, calligram, focus) {
  const colours = palette();
  /** @param {number} layer */
  const railOf = (layer) => heights.get(layer) ?? 0;
  /** @type {(placed: Placed, share: number) => void} */
  const inkFor = (placed, share) => {
    context.fillStyle = colours[inkName(placed)];
    context.globalAlpha = share * (placed === focus ? 1 : focus ? 0.12 : 0.2 + 0.7 * prominence(placed.thought));
  };
  const current = words.filter(({ age }) => !age);
  const boxes = [...words.map(({ box }) => box), ...(calligram ? [calligram] : [])];

  context.fillStyle = colours.line;
  for (const y of heights.values()) context.fillRect(left - RAIL_OVERHANG, y, right - left + RAIL_OVERHANG, 1);
  for (const placed of current) {
    const ys = placed.thought.prof.map(([layer]) => railOf(layer));
    inkFor(placed, 0.45);
    context.fillRect(threadOf(placed), Math.min(...ys), 1, Math.max(...ys) - Math.min(...ys));
  }

  // Nothing runs through a word but the rail that it stands on.
  for (const { x, y, width, height } of boxes) context.clearRect(x, y, width, height);
  Object.assign(context, { fillStyle: colours.line, globalAlpha: 1 });
  for (const { box, layer } of words) context.fillRect(box.x, railOf(layer), box.width, 1);

  for (const placed of current) {
    inkFor(placed, 1);
    for (const [layer, p] of placed.thought.prof) {
      const [x, y] = [threadOf(placed) + 0.5, railOf(layer) + 0.5];
      const covered = boxes.some((box) => x > box.x && x < box.x + box.width && y > box.y && y < box.y + box.height);
      if (layer === placed.layer || (covered && placed !== focus)) continue;
      context.beginPath();
      context.arc(x, y, (1.6 + (placed.quiet ? 2.5 : 7) * emphasis(p)) * scale, 0, 2 * Math.PI);
      context.fill();
    }
  }
}

/**
 * The probability of one word at every layer, beside its thread.
 * @type {(placed: Placed, geometry: Geometry) => HTMLElement[]}
 */
export function profileLabels(placed, { heights, right }) {
  const readings = new Map(placed.thought.prof);
  const { box, fullCaption } = placed;
  const onLeft = box.x + box.width > right - 150;
  return [...heights]
    .filter(([layer]) => readings.has(layer) || heights.size <= MOST_PROFILE_LABELS)
    .filter(([layer]) => layer !== placed.layer || placed.caption !== fullCaption)
    .map(([layer, y]) => {
      const p = readings.get(layer);
      const reach = y >= box.y && y <= box.y + box.height ? box.width / 2 + 6 : 14;
      const text = layer === placed.layer ? fullCaption : p === undefined ? "not recorded" : percent(p);
      const style = `top: ${y}px; left: ${threadOf(placed) + (onLeft ? -reach : reach)}px`;
      const label = h("span", { style, className: classes("", { "on-left": onLeft, absent: p === undefined }) }, text);
      label.dataset.layer = `${layer}`;
      return label;
    });
}
