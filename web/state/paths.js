// A watched word's path through the layers of one token, and through the tokens of a turn.
/** @import { Depth, LensView } from "./lens-view.js" */
/** @import { Reading } from "./lookup.js" */
/** @import { Position } from "./session.js" */
import { isStronger, readingIn } from "./lookup.js";

/** @typedef {Reading & {position: Position, layer: number, rank: number}} Point */

/**
 * @typedef {object} Path
 * @property {Point[]} points Only where the word was recorded.
 * @property {Point} [ignition] The first at which it is among the top ten.
 * @property {Point} [peak] Where it is most probable, or with a phrase where it scores highest.
 */

export const IGNITION_RANK = 10;

/** @type {(points: Point[]) => Point | undefined} */
function peakOf(points) {
  const byScore = points.some(({ p }) => p === null);
  let peak = points.at(0);
  for (const point of points) if (isStronger(point, peak, byScore)) peak = point;
  return peak;
}

/**
 * The last block gives the model's own output, which is no reading of the lens. It counts only where it stands alone.
 * @type {(lensView: LensView, points: Point[]) => Point[]}
 */
function lensPoints({ outputLayer }, points) {
  const read = points.filter(({ layer }) => layer !== outputLayer);
  return read.length ? read : points;
}

/** @type {(lensView: LensView, points: Point[]) => Path} */
const pathOf = (lensView, points) => ({
  points,
  peak: peakOf(lensPoints(lensView, points)),
  ignition: points.find(({ layer, rank }) => rank <= IGNITION_RANK && layer !== lensView.outputLayer),
});

/**
 * At every layer if that is wanted and was recorded, else at the shown ones.
 * @type {(lensView: LensView, position: Position, word: string, depth: Depth) => Path}
 */
export function throughLayers(lensView, position, word, depth) {
  const track = lensView.track(position, word, depth);
  if (!track) return depth === "all" ? throughLayers(lensView, position, word, "shown") : pathOf(lensView, []);
  return pathOf(
    lensView,
    lensView.layers[depth].map((layer, i) => ({ position, layer, ...readingIn(word, track, i) })),
  );
}

/**
 * Each point has the token's highest probability, with its layer, and the best rank and score at any layer of the lens.
 * @type {(lensView: LensView, positions: Position[], word: string, depth: Depth) => Path}
 */
export function throughTokens(lensView, positions, word, depth) {
  return pathOf(
    lensView,
    positions.flatMap((position) => {
      const { points, peak } = throughLayers(lensView, position, word, depth);
      if (!peak) return [];
      const read = lensPoints(lensView, points);
      const score = peak.score === undefined ? {} : { score: Math.max(...read.map((point) => Number(point.score))) };
      return [{ ...peak, rank: Math.min(...read.map(({ rank }) => rank)), ...score }];
    }),
  );
}
