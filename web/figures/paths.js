// The watched words through the layers of one token and through the tokens of its turn.
/** @import { Chart } from "../views/chart.js" */
/** @import { Kind } from "./figure.js" */
/** @import { Block } from "./paper.js" */
/** @import { Attributes } from "./svg.js" */
import { nameOf } from "../state/concepts.js";
import { IGNITION_RANK, throughLayers } from "../state/paths.js";
import { missingWatch } from "../state/questions.js";
import { spellingOf } from "../state/selection.js";
import { drawChart } from "../views/chart.js";
import { absenceLabel, spellingLabel } from "../views/format.js";
import { layerChart, tokenChart, unscaledNote } from "../views/path-charts.js";
import { lensName, placeColumns, provenance, quotedToken, tokenSentence } from "./caption.js";
import { boxKey, clip, colour, dotKey, heading, legend, lineKey, sideTitle, stack, WIDTH } from "./paper.js";
import { moved, printable, svg, text } from "./svg.js";

const HEIGHT = 220;
const TITLES = {
  p: "The probability of watched words.",
  rank: "The rank of watched words in the whole vocabulary.",
  score: "The score of watched words, in standard deviations above unrelated text.",
};
const DASHES = "5 4";
const TOP_TEN = "#f0f0f0";

/**
 * What styles/paths.css does for the page's chart, as attributes: drawing programs ignore most style sheets.
 * @returns {[selector: string, style: Attributes][]}
 */
const styles = () => [
  [".tick", { "text-anchor": "middle", "font-size": 11 }],
  [".value", { "text-anchor": "end", "font-size": 11 }],
  [".top-ten", { fill: TOP_TEN }],
  [".rule", { stroke: "#d8d8d8" }],
  [".cursor", { stroke: "#888888" }],
  ["polyline", { fill: "none", "stroke-width": 1.8 }],
  [".dashed polyline", { "stroke-dasharray": DASHES }],
  [".ignition", { fill: "none" }],
];

/** @type {(title: string, along: string, chart: Chart) => Block} */
function chartBlock(title, along, chart) {
  const indent = 14;
  const drawing = svg("g", {}, drawChart({ width: WIDTH - indent, height: HEIGHT }, chart));
  /** @type {[string, Attributes][]} */
  const colours = chart.series.flatMap(({ index }) => [
    [`.series-${index}`, { fill: colour(`series-${index}`) }],
    [`g.series-${index}`, { stroke: colour(`series-${index}`) }],
  ]);
  for (const [selector, style] of [...styles(), ...colours]) {
    for (const element of drawing.querySelectorAll(selector)) {
      for (const [name, value] of Object.entries(style)) element.setAttribute(name, `${value}`);
    }
  }
  for (const label of drawing.querySelectorAll("text, title")) label.textContent = printable(`${label.textContent}`);
  const axes = [
    sideTitle(HEIGHT / 2, chart.measure === "p" ? "probability" : chart.measure),
    text((WIDTH + indent) / 2, HEIGHT + 10, along, { "text-anchor": "middle" }),
  ];
  return stack(heading(title, WIDTH), { height: HEIGHT + 12, marks: [moved(indent, 0, drawing), axes] });
}

/** @type {Kind} */
export const pathsFigure = {
  name: "Watched words",
  needs({ store: { lenses, state }, cursor }) {
    return lenses.map((lensView) => missingWatch(cursor.turn.positions, lensView, state.pins, state.depth));
  },
  draw(subject) {
    const { store, session, cursor } = subject;
    const { lenses } = store;
    const { pins, depth, measure } = store.state;
    if (!pins.length) return "Watch a word first, under Paths.";
    const [here, along] = [layerChart(store, cursor), tokenChart(store, cursor, Number.POSITIVE_INFINITY)];
    // A word that was watched only in other turns has no part in this figure.
    const drawn = new Set(
      [...here.series, ...along.series].flatMap(({ word, path }) => (path.points.length ? [word] : [])),
    );
    const absent = here.series.filter(({ word, path }) => drawn.has(word) && !path.points.length);
    if (!drawn.size) return absenceLabel(store, cursor.turn, lenses[0], pins.map(nameOf).join(", "));

    const byLayer = chartBlock(`Through the layers, after ${quotedToken(cursor)}`, "layer", here);
    const byToken = chartBlock("Through the tokens, at each one's best layer", "token", along);
    const ink = colour("text");
    const keys = [
      ...pins.map(
        (word, index) =>
          drawn.has(word) && lineKey(clip(nameOf(word), WIDTH / 2), { stroke: colour(`series-${index}`) }),
      ),
      ...(lenses.length > 1 ? lenses : []).map((lensView, side) =>
        lineKey(lensName(session, lensView), { stroke: ink, "stroke-dasharray": side > 0 && DASHES }),
      ),
      dotKey(`ignites: first at rank ${IGNITION_RANK} or better`, { fill: "none", stroke: ink }, 7),
      dotKey("peaks", { fill: ink }, 4.5),
      measure === "rank" && boxKey("top ten", { fill: TOP_TEN, stroke: "#d8d8d8" }),
    ];
    const spelt = [...drawn].flatMap((word) => {
      const spelling = spellingOf(session, word);
      return spelling && (spelling.split || spelling.members)
        ? [`“${nameOf(word)}” ${spelling.split ? "" : "is "}${spellingLabel(spelling)}.`]
        : [];
    });
    return {
      width: WIDTH,
      body: stack(byLayer, byToken, legend(keys, WIDTH)),
      title: TITLES[measure],
      caption: [
        tokenSentence(cursor),
        ...spelt,
        unscaledNote(here),
        ...absent.map(
          ({ word, lensView }) =>
            `“${nameOf(word)}” was not recorded there through the ${lensName(session, lensView)}.`,
        ),
        ...provenance(subject, lenses, along.onAxis),
      ],
      rows: here.series.flatMap(({ word, lensView }) =>
        along.onAxis.flatMap((position) =>
          throughLayers(lensView, position, word, depth).points.map(({ layer, p, rank, score, member }) => ({
            ...placeColumns(session, lensView, position),
            word,
            layer,
            p,
            rank,
            score,
            member,
          })),
        ),
      ),
    };
  },
};
