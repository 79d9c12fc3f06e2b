// The lines and lettering over the ground, as SVG for both the page and a figure.
/** @import { Marks } from "../figures/svg.js" */
/** @import { Projection } from "./camera.js" */
/** @import { Ink } from "./ink.js" */
/** @import { Label, Lettering, Name, WordLabel } from "./labels.js" */
/** @import { Scene } from "./lights.js" */
import { circle, line, printable, svg, text } from "../figures/svg.js";
import { clamp, collide } from "../state/layout.js";

const ARCH = 0.16;
const SHORTEST_ARROW = 36;

/** @type {(label: Label, ink: Ink, attributes: import("../figures/svg.js").Attributes) => SVGElement} */
function lettered({ text: content, size, box }, { halo }, attributes) {
  const outline = { stroke: halo, "stroke-width": 2.5, "stroke-opacity": 0.7, "paint-order": "stroke" };
  const [x, y] = [box.x + box.width / 2, box.y + box.height / 2 + size * 0.35];
  return text(x, y, content, { "font-size": size, "text-anchor": "middle", ...outline, ...attributes });
}

/**
 * An arc from each waypoint to the next, fainter the longer ago it was.
 * @type {(view: Projection, scene: Scene, ink: Ink) => Marks}
 */
function pathMarks(view, { path }, ink) {
  const points = path.flatMap(({ light }) => (light.place ? [view.project(light.place)] : []));
  return points.slice(1).map((to, step) => {
    const from = points[step];
    const [right, down] = [to.x - from.x, to.y - from.y];
    // Every arc bends to its own left, so the way back does not lie on the way there.
    const beside = (/** @type {number} */ by) => `${from.x + right / 2 + by * down} ${from.y + down / 2 - by * right}`;
    const arrow = `translate(${beside(ARCH / 2)}) rotate(${(Math.atan2(down, right) * 180) / Math.PI})`;
    return svg(
      "g",
      { class: "step", opacity: Math.max(0.16, 0.9 * 0.72 ** (points.length - 2 - step)) },
      svg("path", {
        d: `M${from.x} ${from.y}Q${beside(ARCH)} ${to.x} ${to.y}`,
        fill: "none",
        stroke: ink.text,
        "stroke-width": 1.3,
        "stroke-dasharray": "4 4",
      }),
      Math.hypot(right, down) > SHORTEST_ARROW && svg("path", { d: "M5 0L-4 4V-4Z", fill: ink.text, transform: arrow }),
      circle(from.x, from.y, 2.5, { fill: ink.text }),
    );
  });
}

/**
 * All but the words' own labels, which are buttons on the page.
 * @param {Projection} view
 * @param {Lettering} lettering
 * @param {Ink} ink
 * @param {Scene} scene
 * @param {{names: Name[], words: WordLabel[], steps: Label[]}} labels
 */
export function marksOf(view, { serif, sans }, ink, scene, { names, words, steps }) {
  const clear = names.filter((name) => ![...words, ...steps].some(({ box }) => collide(name.box, box)));
  return svg(
    "g",
    { "font-family": sans, "stroke-linejoin": "round" },
    clear.map((name) =>
      name.isRegion
        ? lettered(name, ink, { class: "region", fill: ink.muted, "font-family": serif, "font-style": "italic" })
        : [circle(name.at.x, name.at.y, 1.3, { fill: ink.muted }), lettered(name, ink, { fill: ink.muted })],
    ),
    pathMarks(view, scene, ink),
    steps.map((step) => lettered(step, ink, { class: "waypoint", fill: ink.text })),
    words.map(({ word, at, box, kind }) => {
      const stroke = kind === "distinctive" ? ink.distinctive : ink.text;
      const [x, y] = [clamp(at.x, box.x, box.x + box.width), clamp(at.y, box.y, box.y + box.height)];
      return [
        line(at.x, at.y, x, y, { stroke, "stroke-opacity": 0.75, "stroke-width": 1 }),
        circle(at.x, at.y, 2.8, { "data-word": printable(word), fill: stroke, stroke: ink.halo, "stroke-width": 1 }),
      ];
    }),
  );
}
