// What an edit did to the answer beside its random controls, and the map of where it matters.
/** @import { Effect } from "../generated/protocol" */
/** @import { Kind, Subject } from "./figure.js" */
/** @import { Block } from "./paper.js" */
import { positionAt, sweepMap } from "../state/comparison.js";
import { nameOf } from "../state/concepts.js";
import { asRun, editsOf } from "../state/edits.js";
import { emphasis } from "../state/readout.js";
import { byId } from "../views/dom.js";
import {
  absenceLabel,
  controlsNote,
  finePercent,
  positionLabel,
  signed,
  sweepRowLabel,
  tokenLabelAt,
  verdictLabel,
} from "../views/format.js";
import { placeColumns, provenance } from "./caption.js";
import { heatmap } from "./heatmap.js";
import { blend, clip, colour, dotKey, keyWith, legend, PROBABILITY_TICKS, scaleKey, stack, WIDTH } from "./paper.js";
import { circle, line, text } from "./svg.js";

const NO_EDITS = "This turn has no edits. Click a word and swap, remove or amplify it first.";

/** @param {Subject} subject */
const editedTurn = ({ store, cursor }) => store.pair?.edited ?? cursor.turn;

/**
 * The result that is chosen under Compare while that is on show, and else the newest.
 * @type {<T>(subject: Subject, results: T[], picker: string) => T | undefined}
 */
const chosen = ({ store }, results, picker) =>
  results.at(store.view === "compare" ? byId(picker, HTMLSelectElement).selectedIndex : -1);

/** @type {(effect: Effect) => Block} */
function answersBlock({ answers }) {
  const [left, right, rowHeight] = [110, WIDTH - 150, 34];
  const x = (/** @type {number} */ p) => left + emphasis(p) * (right - left);
  const bottom = answers.length * rowHeight;
  const styles = {
    clean: { fill: "#ffffff", stroke: colour("text"), "stroke-width": 1.5 },
    edited: { fill: colour("edit") },
    control: { stroke: "#777777" },
  };
  const axis = PROBABILITY_TICKS.map(([share, label]) => {
    const at = left + share * (right - left);
    return [line(at, 0, at, bottom, { stroke: "#d8d8d8" }), text(at, bottom + 14, label, { "text-anchor": "middle" })];
  });
  const rows = answers.map(({ spelling, clean, edited, controls }, row) => {
    const y = (row + 0.5) * rowHeight;
    return [
      text(left - 14, y + 4, clip(nameOf(spelling.word), left - 14), { "text-anchor": "end" }),
      line(x(clean), y, x(edited), y, { stroke: colour("edit"), "stroke-width": 2, opacity: 0.5 }),
      controls.map((p) => line(x(p), y - 11, x(p), y + 11, styles.control)),
      circle(x(clean), y, 5.5, styles.clean),
      circle(x(edited), y, 4.5, styles.edited),
      text(right + 16, y + 4, `${finePercent(clean)} → ${finePercent(edited)}`),
    ];
  });
  const title = text((left + right) / 2, bottom + 32, "probability of the answer", { "text-anchor": "middle" });
  const keys = [
    dotKey("unedited", styles.clean, 5.5),
    dotKey("edited", styles.edited, 4.5),
    keyWith("a random edit of equal norm", 2, line(1, -7, 1, 7, styles.control)),
  ];
  return stack({ height: bottom + 34, marks: [axis, rows, title] }, legend(keys, WIDTH));
}

/** @type {Kind} */
export const effectFigure = {
  name: "Effect and controls",
  draw(subject) {
    const { store, session } = subject;
    const [turn, main] = [editedTurn(subject), session.lensView("main", "english")];
    const effect = chosen(subject, turn.answers.effects, "effects");
    if (!effect) return editsOf(turn).length ? absenceLabel(store, turn, main, "The effect") : NO_EDITS;
    const { pos } = effect;
    const place = placeColumns(session, main, positionAt(turn, pos));
    return {
      width: WIDTH,
      body: answersBlock(effect),
      title: `The effect of an edit on the token ${positionLabel(turn, pos)}.`,
      caption: [
        `Verdict: ${verdictLabel(effect)}.`,
        effect.message,
        controlsNote(effect),
        ...provenance(subject, [main], [], turn),
      ],
      rows: effect.answers.flatMap(({ spelling, clean, edited, controls }) =>
        [clean, edited, ...controls].map((p, i) => ({
          ...place,
          answer: spelling.word,
          run: ["unedited", "edited"][i] ?? `random ${i - 1}`,
          p,
        })),
      ),
    };
  },
};

/** @type {Kind} */
export const sweepFigure = {
  name: "Where an edit matters",
  draw(subject) {
    const { session } = subject;
    const [turn, main] = [editedTurn(subject), session.lensView("main", "english")];
    const sweep = chosen(subject, turn.answers.sweeps, "sweeps");
    if (!sweep?.positions.length)
      return editsOf(turn).length ? "This turn has no sweep. One is started under Compare." : NO_EDITS;
    const { rows, reach } = sweepMap(sweep);
    // Red and blue stay apart for colour-blind readers.
    const fillAt = (/** @type {number} */ share) => ({
      fill: blend("#f7f7f7", share < 0.5 ? "#d6604d" : "#4393c3", Math.abs(2 * share - 1)),
    });
    const map = heatmap({
      rows: rows.map(({ layers, cells }) => ({
        label: sweepRowLabel(layers),
        cells: cells.map(({ change }) => ({
          style: fillAt(0.5 + change / reach / 2),
          content: (width) =>
            width >= 28 &&
            Math.abs(change) >= 0.05 &&
            text(0, 3.5, signed(change), { "font-size": 10, "text-anchor": "middle" }),
        })),
      })),
      tokens: sweep.positions.map((pos) => tokenLabelAt(turn, pos)),
      width: WIDTH,
      rowHeight: 22,
      down: "edited band",
      along: "edited token",
    });
    const ticks = /** @type {[number, string][]} */ ([
      [0, signed(-reach)],
      [0.5, "0"],
      [1, signed(reach)],
    ]);
    return {
      width: WIDTH,
      body: stack(map, legend([scaleKey("change in log-odds", fillAt, ticks)], WIDTH)),
      title: `Where an edit matters for “${nameOf(sweep.answer.word)}” ${positionLabel(turn, sweep.pos)}.`,
      caption: [
        `Each cell confines the edit to one token and one band of layers. Unedited, the probability is ${finePercent(sweep.clean)}.`,
        ...provenance(subject, [main], [], turn, asRun(sweep.interventions)),
      ],
      rows: rows.flatMap(({ layers, cells }) =>
        cells.map(({ pos, p, change }) => ({
          ...{ ...placeColumns(session, main, positionAt(turn, pos)), pos, answer: sweep.answer.word },
          ...{ first_layer: layers && Math.min(...layers), last_layer: layers && Math.max(...layers) },
          ...{ p, p_unedited: sweep.clean, log_odds_change: change },
        })),
      ),
    };
  },
};
