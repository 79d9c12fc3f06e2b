// Which names the map has room for, and where each goes.
/** @import { Box } from "../state/layout.js" */
/** @import { Point } from "./atlas.js" */
/** @import { Projection } from "./camera.js" */
/** @import { Light, Scene, Waypoint } from "./lights.js" */
import { collide } from "../state/layout.js";
import { emphasis } from "../state/readout.js";
import { textWidth } from "../views/canvas.js";
import { percent, tokenLabel } from "../views/format.js";

/** @typedef {{serif: string, sans: string, scale: number}} Lettering */
/** @typedef {{text: string, size: number, at: Point, box: Box}} Label */
/** @typedef {Label & {word: string, caption: string, kind: "strong" | "distinctive" | "chosen"}} WordLabel */
/** @typedef {Label & {isRegion: boolean}} Name */

const STRONGEST = 5;
/** The area of a pane, in pixels, under which it has fewer labels. */
const CRAMPED = 130_000;
const MOST_DISTINCTIVE = 4;
const NEARBY = 45;
const MOST_STEPS = 7;
export const SMALL = 11;
const PIXELS_FOR_A_REGION = 11_000;
const PIXELS_FOR_A_WORD = 3_600;
/** Pixels for a unit of the map, from which single words are named. */
const CLOSE = 1.7;
/** Above first, then to the sides, and below last. */
const BEARINGS = [0, 1, -1, 2, -2, 3, -3, 4].map((eighths) => (eighths * Math.PI) / 4);

/** @type {(view: Projection, box: Box, taken: Box[]) => boolean} */
function isFree(view, box, taken) {
  const inside = view.shows(box) && view.shows({ x: box.x + box.width, y: box.y + box.height });
  return inside && !taken.some((other) => collide(box, other));
}

/**
 * Takes the first free box around a point, trying each distance in turn.
 * @type {(view: Projection, at: Point, width: number, height: number, distances: number[], taken: Box[]) => Box | undefined}
 */
function claim(view, at, width, height, distances, taken) {
  for (const distance of distances) {
    for (const bearing of BEARINGS) {
      const [right, up] = [Math.sin(bearing), Math.cos(bearing)];
      const x = at.x + right * distance + ((Math.round(right) - 1) * width) / 2;
      const y = at.y - up * distance - ((Math.round(up) + 1) * height) / 2;
      const box = { x: Math.round(x), y: Math.round(y), width, height };
      if (isFree(view, box, taken)) return taken[taken.push(box) - 1];
    }
  }
}

/**
 * The regions, and from close by the commonest words. They depend on the view alone, so they stay put during playback.
 * @type {(view: Projection, lettering: Lettering, reserved: Box[]) => Name[]}
 */
export function placeNames(view, { serif, sans, scale }, reserved) {
  /** @type {Name[]} */
  const names = [];
  const taken = [...reserved];
  /** @type {<T extends Point>(points: T[], textOf: (point: T) => string, isRegion: boolean, room: number) => void} */
  function add(points, textOf, isRegion, room) {
    const most = names.length + view.landArea / (room * scale * scale);
    const size = Math.round((isRegion ? (view.across >= CLOSE ? 16 : 12.5) : SMALL) * scale);
    for (const point of points) {
      if (names.length >= most) return;
      const at = view.project(point);
      const height = size + (isRegion ? 14 : 6);
      const spot = { x: at.x - size, y: at.y - (isRegion ? height / 2 + 5 : height), width: 2 * size, height };
      if (!isFree(view, spot, taken)) continue;
      const text = textOf(point);
      const width = textWidth(text, isRegion ? `italic ${size}px ${serif}` : `${size}px ${sans}`) + (isRegion ? 10 : 0);
      const box = { ...spot, x: at.x - width / 2, width };
      if (!isFree(view, box, taken)) continue;
      taken.push(box);
      names.push({ text, size, at, box, isRegion });
    }
  }
  add(view.atlas.terrain.regions, ({ name }) => name.join(" · "), true, PIXELS_FOR_A_REGION);
  if (view.across >= CLOSE) add(view.atlas.places, ({ word }) => word, false, PIXELS_FOR_A_WORD);
  return names;
}

/** @type {(light: Light, showLayer: boolean) => string} */
const captionOf = ({ p, layer, alone }, showLayer) =>
  [percent(p), showLayer && `L${layer}`, alone && "only here"].filter(Boolean).join(" ");

/** @param {Waypoint} waypoint */
function stepLabel({ light, first, last }) {
  if (typeof first !== "number") return `“${tokenLabel(first).slice(0, 14)}” ${light.word}`;
  return `L${first}${last === first ? "" : `–${last}`} ${light.word}`;
}

/**
 * The labels of the strongest words, the distinctive ones, those that were chosen, and the path's latest steps.
 * @param {Projection} view
 * @param {Lettering} lettering
 * @param {Box[]} reserved
 * @param {Scene} scene
 * @param {{names: Name[], chosen: string[], showLayer: boolean}} options
 */
export function placeLabels(
  view,
  { serif, sans, scale },
  reserved,
  { lights = [], path },
  { names, chosen, showLayer },
) {
  const small = Math.round(SMALL * scale);
  const strong = lights.slice(0, view.width * view.height < CRAMPED ? STRONGEST - 2 : STRONGEST);
  const distinctive = lights.filter((light) => light.distinctive && !strong.includes(light)).slice(0, MOST_DISTINCTIVE);
  const wanted = [...new Set([...[...strong, ...distinctive].map(({ word }) => word), ...chosen])].flatMap((word) => {
    const place = view.atlas.placeOf.get(word);
    const at = place && view.project(place);
    return at && view.shows(at) ? [{ word, at, light: lights.find((light) => light.word === word) }] : [];
  });
  // Labels keep off the lights themselves, and off the names of the regions that they light.
  const lit = names.filter(
    ({ isRegion, at }) =>
      isRegion && wanted.some((word) => Math.hypot(word.at.x - at.x, word.at.y - at.y) < NEARBY * scale),
  );
  const taken = [
    ...reserved,
    ...lit.map(({ box }) => box),
    ...wanted.map(({ at }) => ({ x: at.x, y: at.y - 5, width: 0, height: 10 })),
  ];

  // A narrow pane has its free room above and below the map.
  const distances = (view.height > 0.9 * view.width ? [85, 120, 155, 190, 50] : [30, 52, 78, 110, 150]).map(
    (distance) => distance * scale,
  );
  /** @type {WordLabel[]} */
  const words = wanted.flatMap(({ word, at, light }) => {
    const kind = light?.distinctive ? "distinctive" : light && strong.includes(light) ? "strong" : "chosen";
    const text = kind === "distinctive" ? `◆ ${word}` : word;
    const size = 2 * Math.round((scale * (14 + 16 * emphasis(light?.p ?? 0))) / 2);
    const caption = light ? captionOf(light, showLayer) : "";
    const width = textWidth(text, `${size}px ${serif}`) + textWidth(caption, `${small}px ${sans}`) + 14;
    const box = claim(view, at, Math.ceil(width), Math.round(size * 1.2) + 2, distances, taken);
    return box ? [{ word, text, caption, kind, size, at, box }] : [];
  });

  /** @type {Label[]} */
  const steps = path
    .slice(-MOST_STEPS - 1, -1)
    .reverse()
    .flatMap((waypoint) => {
      const [at, text] = [waypoint.light.place && view.project(waypoint.light.place), stepLabel(waypoint)];
      const box = at && claim(view, at, textWidth(text, `${small}px ${sans}`), small + 4, [7, 14], taken);
      return at && box ? [{ text, size: small, at, box }] : [];
    });
  return { words, steps };
}
