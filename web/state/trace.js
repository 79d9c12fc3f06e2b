// One word by layer and token, and where it is strongest.
/** @import { LayerReading, Subject } from "./lookup.js" */
/** @import { Depth, LensView } from "./lens-view.js" */
/** @import { Position } from "./session.js" */
import { isStronger, outranks, recordedAt, strongest } from "./lookup.js";

/**
 * A column of the trace. Where several tokens share one, each cell shows the highest of them.
 * @typedef {object} TraceColumn
 * @property {Position} position Where the word is strongest, or else the first.
 * @property {LayerReading} [best] Its reading there. Absent if the word was not recorded.
 * @property {((LayerReading & {position: Position}) | undefined)[]} cells For each of the lens's shown layers.
 */

/** @type {(lensView: LensView, positions: Position[], subject: Subject) => TraceColumn} */
export function traceColumn(lensView, positions, subject) {
  /** @type {TraceColumn} */
  const column = { position: positions[0], cells: [] };
  for (const position of positions) {
    for (const reading of recordedAt(lensView, position, subject)) {
      const row = lensView.layers.shown.indexOf(reading.layer);
      if (row < 0) continue;
      if (isStronger(reading, column.best)) Object.assign(column, { best: reading, position });
      if (isStronger(reading, column.cells[row])) column.cells[row] = { ...reading, position };
    }
  }
  return column;
}

/**
 * @param {LensView} lensView
 * @param {Position[]} stops
 * @param {Subject} subject
 * @param {Depth} depth
 * @returns {{readings: (LayerReading | undefined)[], count: number, peak?: {position: Position, reading: LayerReading}}}
 */
export function historyOfWord(lensView, stops, subject, depth) {
  /** @type {{position: Position, reading: LayerReading} | undefined} */
  let peak;
  const readings = stops.map((position) => {
    const reading = strongest(lensView, recordedAt(lensView, position, subject), depth);
    if (reading && (!peak || outranks(lensView, depth, reading, peak.reading))) peak = { position, reading };
    return reading;
  });
  return { readings, count: readings.filter(Boolean).length, peak };
}
