// Paths as lines on a scale of rank, probability or score, with their ignitions and peaks.
/** @import { LensView } from "../state/lens-view.js" */
/** @import { Path, Point } from "../state/paths.js" */
import { nameOf } from "../state/concepts.js";
import { IGNITION_RANK } from "../state/paths.js";
import { emphasis } from "../state/readout.js";
import { svg } from "./dom.js";

/** @typedef {{path: Path, word: string, index: number, lensView: LensView, dashed: boolean}} Series `index` picks the colour. */

/**
 * @typedef {object} Chart
 * @property {Series[]} series
 * @property {"rank" | "p" | "score"} measure
 * @property {(point: Point) => number} place From 0 to 1 along the axis. Points outside it are not drawn.
 * @property {{at: number, label: string}[]} ticks In order of importance: those with no room lose their label.
 * @property {(point: Point) => string} describe
 * @property {number} [cursor]
 */

const MARGIN = { left: 46, right: 18, top: 12, bottom: 22 };
const NAME_WIDTH = 8.5;
const LONGEST_NAME = 12;
const CHARACTER_WIDTH = 6.2;
const LABEL_HEIGHT = 14;
const MOST_DOTTED = 40;
const PROBABILITY_TICKS = [0, 0.01, 0.1, 0.5, 1];

/**
 * Heights from 0 to 1. Rank is on a log scale with the top rank at the top.
 * @type {(measure: Chart["measure"], series: Series[]) => {height: (value: number) => number, ticks: [number, string][]}}
 */
function scaleOf(measure, series) {
  if (measure === "p") return { height: emphasis, ticks: PROBABILITY_TICKS.map((p) => [p, `${p * 100}%`]) };
  if (measure === "score") {
    const scores = series.flatMap(({ path }) => path.points.map(({ score }) => score ?? 0));
    const [least, most] = [scores.reduce((a, b) => Math.min(a, b), 0), scores.reduce((a, b) => Math.max(a, b), 4)];
    const step = Math.ceil((most - least) / 4);
    const [low, high] = [Math.floor(least / step), Math.ceil(most / step)];
    const marks = Array.from({ length: high - low + 1 }, (_, i) => (low + i) * step);
    return { height: (score) => (score / step - low) / (high - low), ticks: marks.map((score) => [score, `${score}`]) };
  }
  const worst = series.reduce((most, { path }) => path.points.reduce((a, { rank }) => Math.max(a, rank), most), 10_000);
  const decades = Math.ceil(Math.log10(worst));
  const ranks = Array.from({ length: decades + 1 }, (_, i) => 10 ** i);
  return {
    height: (rank) => 1 - Math.log10(rank) / decades,
    ticks: ranks.map((rank) => [rank, rank.toLocaleString("en", { notation: "compact" })]),
  };
}

/** @type {(ticks: Chart["ticks"], x: (at: number) => number, y: number) => SVGElement[]} */
function tickLabels(ticks, x, y) {
  /** @type {[number, number][]} */
  const taken = [];
  return ticks.flatMap(({ at, label }) => {
    const reach = (label.length * CHARACTER_WIDTH) / 2 + 3;
    if (taken.some(([from, to]) => x(at) + reach > from && x(at) - reach < to)) return [];
    taken.push([x(at) - reach, x(at) + reach]);
    return [svg("text", { x: x(at), y, class: "tick" }, label)];
  });
}

/**
 * Each word at the end of its line, moved apart where they would overlap.
 * @type {(ends: {word: string, index: number, y: number}[], x: number, bottom: number) => SVGElement[]}
 */
function endLabels(ends, x, bottom) {
  let above = Number.NEGATIVE_INFINITY;
  return ends
    .toSorted((a, b) => a.y - b.y)
    .map(({ word, index, y }, i) => {
      above = Math.min(Math.max(y, above + LABEL_HEIGHT), bottom - (ends.length - 1 - i) * LABEL_HEIGHT);
      return svg("text", { x, y: above + 4, class: `name series-${index}` }, shortName(word));
    });
}

/** @param {string} word */
function shortName(word) {
  const name = nameOf(word);
  return name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME - 1)}…` : name;
}

/**
 * What is left for the lines once the axes and the words have their room.
 * @type {(size: {width: number, height: number}, series: Series[]) => Record<"left" | "right" | "top" | "bottom", number>}
 */
export function plotArea({ width, height }, series) {
  const names = Math.max(0, ...series.map(({ word }) => shortName(word).length * NAME_WIDTH));
  const right = width - MARGIN.right - Math.min(names, width / 5);
  return { left: MARGIN.left, right, top: MARGIN.top, bottom: height - MARGIN.bottom };
}

/** @type {(size: {width: number, height: number}, chart: Chart) => SVGElement[]} */
export function drawChart(size, { series, measure, place, ticks, describe, cursor }) {
  const { left, right, top, bottom } = plotArea(size, series);
  const scale = scaleOf(measure, series);
  const x = (/** @type {number} */ at) => left + at * (right - left);
  const y = (/** @type {number} */ value) => bottom - scale.height(value) * (bottom - top);
  /** @type {(point: Point | undefined) => point is Point} */
  const inView = (point) => point?.[measure] != null && place(point) >= 0 && place(point) <= 1;

  /** @type {(point: Point, className: string, r: number, title: string) => SVGElement} */
  const dot = (point, className, r, title) =>
    svg(
      "circle",
      { cx: x(place(point)), cy: y(Number(point[measure])), r, class: className },
      svg("title", {}, `${title}${describe(point)}`),
    );

  const lines = series.map(({ path: { points, ignition, peak }, word, index, dashed }) => {
    const shown = points.filter(inView);
    return svg(
      "g",
      { class: `series series-${index}${dashed ? " dashed" : ""}` },
      svg("polyline", { points: shown.map((point) => `${x(place(point))},${y(Number(point[measure]))}`).join(" ") }),
      ...(shown.length > MOST_DOTTED ? [] : shown.map((point) => dot(point, "point", 2, `${nameOf(word)} `))),
      inView(ignition) && dot(ignition, "ignition", 8, `${nameOf(word)} ignites `),
      inView(peak) && dot(peak, "peak", 4.5, `${nameOf(word)} peaks `),
    );
  });
  const ends = series.flatMap(({ path, word, index, dashed }) => {
    const last = path.points.findLast(inView);
    return last && !dashed ? [{ word, index, y: y(Number(last[measure])) }] : [];
  });
  const lit = measure === "rank" ? y(IGNITION_RANK) - top : 0;
  return [
    svg("rect", { x: left, y: top, width: Math.max(0, right - left), height: lit, class: "top-ten" }),
    ...scale.ticks.flatMap(([value, label]) => [
      svg("line", { x1: left, x2: right, y1: y(value), y2: y(value), class: "rule" }),
      svg("text", { x: left - 10, y: y(value) + 3.5, class: "value" }, label),
    ]),
    ...tickLabels(ticks, x, size.height - 6),
    ...(cursor === undefined
      ? []
      : [svg("line", { x1: x(cursor), x2: x(cursor), y1: top, y2: bottom, class: "cursor" })]),
    ...lines,
    ...endLabels(ends, right + 13, bottom),
  ];
}
