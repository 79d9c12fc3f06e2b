// What the two charts of the watched words hold, for the page and for figures.
/** @import { LensView } from "../state/lens-view.js" */
/** @import { Path, Point } from "../state/paths.js" */
/** @import { Position, Turn } from "../state/session.js" */
/** @import { Store } from "../state/store.js" */
/** @import { Chart, Series } from "./chart.js" */
import { nameOf } from "../state/concepts.js";
import { memo } from "../state/memo.js";
import { throughLayers, throughTokens } from "../state/paths.js";
import { axisAround } from "../state/timeline.js";
import { finePercent, readingLabel, tokenLabel } from "./format.js";

const TOKENS_ON_SCREEN = 240;
const LONGEST_TICK = 12;

/** @param {Point} point */
export const readingOf = (point) => readingLabel(point, finePercent);

/** Names the concepts that a chart cannot draw everywhere on its scale. @param {Chart} chart */
export function unscaledNote({ series, measure }) {
  const lacking = series.filter(({ path }) => path.points.some((point) => point[measure] == null));
  const names = [...new Set(lacking.map(({ word }) => nameOf(word)))].join(", ");
  if (measure === "p") return names && `A phrase has no probability. Choose Rank or Score to see all of: ${names}.`;
  return names && `No score was recorded for: ${names}.`;
}
/** @param {Point} point */
export const atLayer = ({ layer }) => `at layer ${layer}`;
/** @param {Point} point */
export const onToken = ({ position }) => `on “${tokenLabel(position)}”`;

/** @type {(store: Store, pathOf: (lensView: LensView, word: string) => Path) => Series[]} */
const seriesOf = ({ state, lenses }, pathOf) =>
  state.pins.flatMap((word, index) =>
    lenses.map((lensView, side) => ({ word, index, lensView, dashed: side > 0, path: pathOf(lensView, word) })),
  );

/** @type {(store: Store, cursor: Position) => Chart} */
export function layerChart(store, cursor) {
  const { session, depth, measure } = store.state;
  const last = Math.max(1, (session?.hello.n_layers ?? 0) - 1);
  const series = seriesOf(store, (lensView, word) => throughLayers(lensView, cursor, word, depth));
  const layers = [...new Set(series.flatMap(({ path }) => path.points.map(({ layer }) => layer)))];
  return {
    series,
    measure,
    place: ({ layer }) => layer / last,
    ticks: layers.map((layer) => ({ at: layer / last, label: `${layer}` })),
    describe: (point) => `${atLayer(point)}: ${readingOf(point)}`,
  };
}

// Ignition and peak are those of the whole turn, which does not change as the cursor moves through it.
const turnPaths = memo((/** @type {Store} */ store, /** @type {Turn} */ turn, /** @type {unknown[]} */ ..._inputs) => {
  const positions = store.revealed.filter((position) => position.turn === turn);
  return {
    positions,
    series: seriesOf(store, (lensView, word) => throughTokens(lensView, positions, word, store.state.depth)),
  };
});

/**
 * A turn of more than `mostTokens` comes a page at a time.
 * @type {(store: Store, cursor: Position, mostTokens?: number) => Chart & {onAxis: Position[]}}
 */
export function tokenChart(store, cursor, mostTokens = TOKENS_ON_SCREEN) {
  const { pins, depth, measure } = store.state;
  const { positions, series } = turnPaths(
    store,
    cursor.turn,
    pins,
    depth,
    store.lensView,
    store.beside,
    store.timeline,
    store.revealed,
  );
  const { first, count } = axisAround(positions.length, positions.indexOf(cursor), mostTokens);
  const onAxis = positions.slice(first, first + count);
  const places = new Map(onAxis.map((position, i) => [position, (i + 0.5) / count]));
  const notable = series.flatMap(({ path }) => [path.ignition?.position, path.peak?.position]);
  // Where labels are few, words say more than punctuation.
  const words = onAxis.filter(({ text }) => /\p{L}{4}/u.test(text));
  const ticks = [cursor, ...notable, ...words, ...onAxis].flatMap((position) => {
    const at = position && places.get(position);
    return position && at ? [{ at, label: tokenLabel(position).slice(0, LONGEST_TICK) }] : [];
  });
  return {
    series,
    measure,
    ticks,
    onAxis,
    place: ({ position }) => places.get(position) ?? -1,
    describe: (point) => `${onToken(point)}: ${readingOf(point)}`,
    cursor: places.get(cursor),
  };
}
