// One concept's probability or rank by layer and token.
/** @import { Kind } from "./figure.js" */
import { nameOf } from "../state/concepts.js";
import { isRanked, shadeOf, subjectOfPin } from "../state/lookup.js";
import { missingReading, missingWatch } from "../state/questions.js";

import { traceColumn } from "../state/trace.js";
import { columnsOf } from "../views/canvas.js";
import { absenceLabel, scaleTicks } from "../views/format.js";
import { lensName, placeColumns, provenance } from "./caption.js";
import { chosenTokens, heatmap, tokenTick } from "./heatmap.js";
import { ABSENT, blend, boxKey, colour, heading, legend, scaleKey, stack, WIDTH } from "./paper.js";

const NARROWEST_COLUMN = 3;
const ROWS_HEIGHT = 190;

/** The inspected word, or else the first watched one. @param {import("../state/store.js").Store} store */
const tracedWord = ({ subject, state: { pins } }) => subject ?? (pins.length ? subjectOfPin(pins[0]) : null);

/** @type {Kind} */
export const traceFigure = {
  name: "Trace",
  *needs(subject) {
    const watchedAs = tracedWord(subject.store)?.watchedAs;
    const positions = chosenTokens(subject);
    for (const lensView of subject.store.lenses) {
      yield watchedAs ? missingWatch(positions, lensView, [watchedAs]) : missingReading(positions, lensView);
    }
  },
  draw(subject) {
    const { store, session, cursor } = subject;
    const { lenses } = store;
    const traced = tracedWord(store);
    if (!traced) return "Click a word first: a trace follows one word.";
    const { watchedAs } = traced;
    const word = nameOf(store.state.word ?? `${watchedAs}`);
    const positions = chosenTokens(subject);
    const single = lenses.map((lensView) => positions.map((position) => traceColumn(lensView, [position], traced)));
    if (single.flat().every(({ best }) => !best)) {
      return watchedAs
        ? absenceLabel(store, cursor.turn, lenses[0], word)
        : `“${word}” was not recorded at these tokens.`;
    }
    const spans = columnsOf({ first: 0, count: positions.length }, WIDTH, NARROWEST_COLUMN);
    const high = colour("heat-high");
    const fillAt = (/** @type {number} */ share) => ({ fill: blend("#fbf7ff", high, share) });
    const maps = lenses.map((lensView) => {
      const columns = spans.map(({ start, end }) => traceColumn(lensView, positions.slice(start, end), traced));
      const rows = lensView.layers.shown.map((layer, row) => ({
        label: `${layer}`,
        cells: columns.map(({ cells: { [row]: cell } }) => ({
          style: cell ? fillAt(shadeOf(cell)) : { fill: ABSENT },
        })),
      }));
      const tokens = columns.map(({ position }) => tokenTick([lensView], position));
      const map = heatmap({
        rows,
        tokens,
        width: WIDTH,
        rowHeight: Math.max(7, Math.min(24, ROWS_HEIGHT / rows.length)),
      });
      return stack(lenses.length > 1 && heading(lensName(session, lensView), WIDTH), map);
    });
    const rows = lenses.flatMap((lensView, side) =>
      single[side].flatMap(({ position, cells }) =>
        lensView.layers.shown.map((layer, row) => ({
          ...placeColumns(session, lensView, position),
          word,
          layer,
          p: cells[row]?.p,
          rank: cells[row]?.rank,
          score: cells[row]?.score,
          member: cells[row]?.member,
        })),
      ),
    );
    const hasGaps = rows.some(({ p }) => p === undefined);
    const byRank = single.flat().some(({ best }) => best && isRanked(best));
    const measure = byRank ? "rank" : "probability";
    return {
      width: WIDTH,
      body: stack(
        ...maps,
        legend(
          [scaleKey(measure, fillAt, scaleTicks(byRank)), hasGaps && boxKey("not recorded", { fill: ABSENT })],
          WIDTH,
        ),
      ),
      title: `The ${measure} of “${word}” by layer and token.`,
      caption: [
        hasGaps && "Where it was not recorded, it is unknown and not zero.",
        spans.length < positions.length &&
          `${positions.length} tokens share ${spans.length} columns, and a cell shows the highest of its tokens.`,
        ...provenance(subject, lenses, positions, positions[0].turn),
      ],
      rows,
    };
  },
};
