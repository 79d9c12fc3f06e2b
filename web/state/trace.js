// One word by layer and token, and where it is strongest.
/** @import { Optics } from "./optics.js" */
/** @import { Profile } from "./readout.js" */
/** @import { Moment } from "./session.js" */
import { profileAt } from "./readout.js";

/**
 * A column of the trace. Where several tokens share one, each cell shows the highest of them.
 * @typedef {object} TraceColumn
 * @property {Moment} moment Where the word is strongest, or else the first.
 * @property {number} p -1 if the word was not recorded.
 * @property {({p: number, rank?: number, moment: Moment} | undefined)[]} cells For each of the lens's shown layers.
 */

/** @type {(optics: Optics, moments: Moment[], word: string, watchedAs: string | undefined) => TraceColumn} */
export function traceColumn(optics, moments, word, watchedAs) {
  /** @type {TraceColumn} */
  const column = { moment: moments[0], p: -1, cells: [] };
  for (const moment of moments) {
    const profile = profileAt(optics, moment, word, watchedAs);
    if (!profile) continue;
    if (profile.p > column.p) Object.assign(column, { p: profile.p, moment });
    profile.prof.forEach(([layer, p], i) => {
      const row = optics.layers.shown.indexOf(layer);
      if (p > (column.cells[row]?.p ?? -1)) column.cells[row] = { p, rank: profile.ranks?.[i], moment };
    });
  }
  return column;
}

/**
 * @param {Optics} optics
 * @param {Moment[]} stops
 * @param {string} word
 * @param {string | undefined} watchedAs
 * @returns {{heights: number[], count: number, peak?: {moment: Moment, profile: Profile}}} A height of -1 is "not recorded".
 */
export function historyOfWord(optics, stops, word, watchedAs) {
  /** @type {{moment: Moment, profile: Profile} | undefined} */
  let peak;
  const heights = stops.map((moment) => {
    const profile = profileAt(optics, moment, word, watchedAs);
    if (profile && profile.p > (peak?.profile.p ?? -1)) peak = { moment, profile };
    return profile?.p ?? -1;
  });
  return { heights, count: heights.filter((p) => p >= 0).length, peak };
}
