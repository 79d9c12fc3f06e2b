// Which words the cloud shows, how large, and where.
/** @import { Thought } from "../generated/protocol" */
/** @import { Box } from "../state/layout.js" */
/** @import { LensView } from "../state/lens-view.js" */
/** @import { Position } from "../state/session.js" */
/** @import { Store } from "../state/store.js" */
import { collide, homeOf, place, railHeights } from "../state/layout.js";
import { peakLayer, prominence, thoughtAt } from "../state/readout.js";
import { isBackground, isUnspoken, shownThoughts, tagOf } from "../state/tags.js";
import { palette, textWidth } from "./canvas.js";
import { counted, percent, tagLabel } from "./format.js";

/**
 * @typedef {object} Placed
 * @property {Thought} thought
 * @property {Position} position
 * @property {number} layer
 * @property {string} kind
 * @property {boolean} unspoken
 * @property {boolean} quiet It is background.
 * @property {string} caption As much of the full one as there is room for.
 * @property {string} fullCaption
 * @property {number} fontSize
 * @property {number} age In tokens. Anything above 0 is a trail.
 * @property {Box} box
 */

/** @typedef {{lensView: LensView, position: Position}} Scene */
/** @typedef {Pick<Placed, "box" | "fontSize" | "caption">} Fit */
/** @typedef {ReturnType<typeof geometryOf>} Geometry */

const MOST_WORDS = 10;
const MOST_TRAILS = 3;
const OLDEST_TRAIL = 2;
const WEAKEST_TRAIL = 0.03;
// The same as .word b in styles/stage.css.
const LINE_HEIGHT = 1.12;
const PRESENTER_ZOOM = 1.4;
const CROWD = 3;
const WEAKEST_ACCENT = 0.01;

/** @typedef {{tagged: number, numbered: number, packed: boolean}} Style */

/** @type {Style[]} From roomy to tight: how many words are sure of a tag and a number, and whether crowds close up. */
const STYLES = [
  { tagged: Infinity, numbered: Infinity, packed: false },
  { tagged: Infinity, numbered: Infinity, packed: true },
  { tagged: 2, numbered: 4, packed: false },
  { tagged: 1, numbered: 3, packed: true },
];

/**
 * @param {number[] | undefined} layers
 * @param {number} width
 * @param {number} height
 * @param {boolean} presenting
 */
export function geometryOf(layers = [], width, height, presenting) {
  const scale = Math.max(0.55, Math.min(width / 740, height / 560, 1.3) * (presenting ? PRESENTER_ZOOM : 1));
  const captionSize = presenting ? Math.max(11, Math.round(11 * scale)) : 11;
  const [top, bottom] = [Math.round(Math.max(30, 50 * scale)), Math.round(height - captionSize - 14)];
  const ys = railHeights(layers.length, top, bottom);
  return {
    heights: new Map(layers.map((layer, i) => [layer, ys[i]])),
    left: width < 520 ? 38 : 60,
    right: width - 16,
    top,
    bottom,
    scale,
    captionSize,
    smallest: Math.max(13, 14 * scale),
    largest: 56 * scale,
  };
}

/**
 * The box that a word would like: on its rail, with its caption hanging below.
 * @type {(thought: Thought, caption: string, geometry: Geometry) => {box: Box, fontSize: number}}
 */
function measure(thought, caption, { heights, left, right, smallest, largest, captionSize }) {
  const { serif, sans } = palette();
  const rail = heights.get(peakLayer(thought)) ?? 0;
  // Wide enough upright or in italics, so that a change of tag moves nothing.
  const perPixel = Math.max(...["", "italic "].map((style) => textWidth(thought.w, `${style}100px ${serif}`))) / 100;
  const wanted = smallest + (largest - smallest) * prominence(thought);
  // Every new size is a font for the browser to set up, so sizes go in steps of two pixels.
  const fontSize = 2 * Math.floor(Math.min(wanted + 1, (right - left - 6) / perPixel, rail / LINE_HEIGHT) / 2);
  const width = Math.ceil(Math.max(perPixel * fontSize, textWidth(caption, `${captionSize}px ${sans}`))) + 4;
  const above = Math.floor(fontSize * LINE_HEIGHT);
  const x = Math.round(left + homeOf(thought.w) * (right - left - width));
  return { fontSize, box: { x, y: rail - above, width, height: above + 1 + (caption ? captionSize + 5 : 0) } };
}

/**
 * Places words in order of strength. Then each gets the longest caption that the others have left room for.
 * @type {(store: Store, scene: Scene, thoughts: Thought[], geometry: Geometry, reserved: Box[], style: Style) => Placed[]}
 */
function placeAll(store, { lensView, position }, thoughts, geometry, reserved, { tagged, numbered, packed }) {
  /** @type {Placed[]} */
  const words = [];

  /** @type {(thought: Thought, captions: string[], x: (wanted: Box) => number) => Fit | undefined} */
  function fit(thought, captions, x) {
    const taken = [...reserved, ...words.filter((other) => other.thought !== thought).map(({ box }) => box)];
    for (const caption of captions) {
      const { box: wanted, fontSize } = measure(thought, caption, geometry);
      const box = place({ ...wanted, x: x(wanted) }, taken, geometry.left, geometry.right);
      if (box) return { box, fontSize, caption };
    }
  }

  thoughts.forEach((thought, rank) => {
    const [tag, layer] = [tagOf(lensView, position, thought.w), peakLayer(thought)];
    const fullCaption = `${percent(thought.p)} ${tagLabel(tag, position, store.state.running)}`;
    const captions = [fullCaption, percent(thought.p), ""].slice(rank < tagged ? 0 : rank < numbered ? 1 : 2);
    const closeUp = packed && thoughts.filter((other) => peakLayer(other) === layer).length >= CROWD;
    const found = fit(thought, captions, ({ x }) => (closeUp ? 0 : x));
    const unspoken = thought.p >= WEAKEST_ACCENT && isUnspoken(lensView, position, thought.w);
    const quiet = tag.kind !== "next" && isBackground(lensView, position, thought.w);
    if (found) words.push({ ...found, thought, position, layer, kind: tag.kind, unspoken, quiet, fullCaption, age: 0 });
  });
  for (const word of words.filter(({ caption, fullCaption }) => caption !== fullCaption)) {
    const { thought, fullCaption, box } = word;
    Object.assign(
      word,
      fit(thought, [fullCaption, percent(thought.p)], ({ width }) => box.x + Math.round((box.width - width) / 2)),
    );
  }
  return words;
}

/**
 * Words that have just left the readout stay briefly where they were, if nothing needs their place.
 * @type {(store: Store, scene: Scene, previous: Placed[], taken: Box[]) => Placed[]}
 */
function trails({ timeline, stop }, { lensView, position }, previous, taken) {
  const recent = timeline.stops.slice(Math.max(0, stop - OLDEST_TRAIL), stop).reverse();
  return previous
    .map((placed) => ({ ...placed, age: recent.indexOf(placed.position) + 1 }))
    .filter(({ age, thought }) => age && thought.p >= WEAKEST_TRAIL && !thoughtAt(lensView, position, thought.w))
    .filter(({ box }) => !taken.some((other) => collide(box, other)))
    .slice(0, MOST_TRAILS)
    .map((placed) => ({
      ...placed,
      caption: placed.caption && `${placed.age} ago`,
      fullCaption: `${counted(placed.age, "token")} ago`,
    }));
}

/**
 * @param {Store} store
 * @param {Scene | null} scene
 * @param {Geometry} geometry
 * @param {Placed[]} previous The words that may leave trails.
 * @param {Box | null} calligram
 */
export function layOut(store, scene, geometry, previous, calligram) {
  const { word, unspokenOnly } = store.state;
  if (!scene?.lensView.at(scene.position) || geometry.right <= geometry.left) return { words: [], note: "" };
  const shown = shownThoughts(scene.lensView, scene.position, unspokenOnly);
  const thoughts = shown.filter(({ w }, rank) => rank < MOST_WORDS || w === word);
  const reserved = calligram ? [calligram] : [];

  /** @param {Placed[]} list Strong words count for more than weak ones, and captions for a little. */
  const worth = (list) =>
    list.reduce((sum, { thought, caption }) => sum + (0.1 + prominence(thought)) * (1 + caption.length / 100), 0);
  /** @type {Placed[]} */
  let words = [];
  for (const style of STYLES) {
    const attempt = placeAll(store, scene, thoughts, geometry, reserved, style);
    if (worth(attempt) > worth(words)) words = attempt;
    if (words.length === thoughts.length) break;
  }

  const missing = thoughts.length - words.length;
  const nothing = unspokenOnly ? "None here" : "No words recorded";
  return {
    words: [...words, ...trails(store, scene, previous, [...reserved, ...words.map(({ box }) => box)])],
    note: missing ? `${missing} not drawn` : thoughts.length ? "" : nothing,
  };
}
