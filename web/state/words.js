// Each word's record over a whole timeline.
/** @import { Thought } from "../generated/protocol" */
/** @import { Optics } from "./optics.js" */
/** @import { Moment } from "./session.js" */

/**
 * @typedef {object} WordRecord
 * @property {string} word
 * @property {number} presence Its probability, summed over the tokens.
 * @property {number} count The tokens at which it was recorded.
 * @property {Thought} peak
 * @property {Moment} moment Where the peak is.
 */

/**
 * @param {Optics} optics
 * @param {Moment[]} stops
 * @returns {Map<string, WordRecord>}
 */
export function wordRecords(optics, stops) {
  /** @type {Map<string, WordRecord>} */
  const records = new Map();
  for (const moment of stops) {
    for (const thought of optics.thoughts(moment)) {
      const record = records.get(thought.w);
      if (record) {
        record.presence += thought.p;
        record.count += 1;
        if (thought.p > record.peak.p) Object.assign(record, { peak: thought, moment });
      } else {
        records.set(thought.w, { word: thought.w, presence: thought.p, count: 1, peak: thought, moment });
      }
    }
  }
  return records;
}
