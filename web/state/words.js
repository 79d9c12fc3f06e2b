// Each word's record over a whole timeline.
/** @import { Thought } from "../generated/protocol" */
/** @import { Subject } from "./lookup.js" */
/** @import { LensView } from "./lens-view.js" */
/** @import { Position } from "./session.js" */
import { isRanked } from "./lookup.js";
import { weightOf } from "./readout.js";
import { isUnspoken } from "./tags.js";
import { historyOfWord } from "./trace.js";

/**
 * @typedef {object} WordRecord
 * @property {string} word
 * @property {number} presence Its probability, summed over the tokens.
 * @property {number} count The tokens at which it was recorded.
 * @property {boolean} isBackground Its score stands out at none of them.
 * @property {Thought} peak
 * @property {Position} position Where the peak is.
 * @property {{position: Position, weight: number}[]} peaks Its most telling reading in each turn that has it.
 */

/**
 * @param {LensView} lensView
 * @param {Position[]} stops
 * @returns {Map<string, WordRecord>}
 */
export function wordRecords(lensView, stops) {
  /** @type {Map<string, WordRecord>} */
  const records = new Map();
  for (const position of stops) {
    for (const thought of lensView.thoughts(position)) {
      const record = records.get(thought.w);
      const weight = weightOf(thought);
      if (record) {
        record.presence += thought.p;
        record.count += 1;
        record.isBackground &&= weight <= 0;
        if (thought.p > record.peak.p) Object.assign(record, { peak: thought, position });
        const last = record.peaks[record.peaks.length - 1];
        if (last.position.turn !== position.turn) record.peaks.push({ position, weight });
        else if (weight > last.weight) Object.assign(last, { position, weight });
      } else {
        const peaks = [{ position, weight }];
        records.set(thought.w, {
          word: thought.w,
          presence: thought.p,
          count: 1,
          isBackground: weight <= 0,
          peak: thought,
          position,
          peaks,
        });
      }
    }
  }
  return records;
}

/**
 * The record of a word that was never among a frame's strongest, if it was watched or is in a cell of the grid.
 * @type {(lensView: LensView, stops: Position[], subject: Subject) => WordRecord | undefined}
 */
export function recordOf(lensView, stops, subject) {
  const { readings, count, peak } = historyOfWord(lensView, stops, subject, "shown");
  if (!peak || isRanked(peak.reading)) return undefined;
  const { position, reading } = peak;
  const presence = readings.reduce((sum, one) => sum + (one?.p ?? 0), 0);
  const p = Number(reading.p);
  const thought = { w: subject.word, p, d: 0, prof: [[reading.layer, p]] };
  const peaks = [{ position, weight: p }];
  return {
    word: subject.word,
    presence,
    count,
    isBackground: false,
    peak: /** @type {Thought} */ (thought),
    position,
    peaks,
  };
}

/**
 * Where the word is strongest in a turn that never says it. A later turn may still do so.
 * @type {(lensView: LensView, record: WordRecord) => Position | undefined}
 */
export const unspokenAt = (lensView, { word, peaks }) =>
  peaks.toSorted((a, b) => b.weight - a.weight).find(({ position }) => isUnspoken(lensView, position, word))?.position;
