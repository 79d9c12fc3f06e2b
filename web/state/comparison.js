// Two runs of one turn with different edits: where they part, and what each has that the other lacks.
/** @import { AnswerEffect, Effect, Sweep } from "../generated/protocol" */
/** @import { LensView } from "./lens-view.js" */
/** @import { Position, Session, Turn } from "./session.js" */
import { namedAnswers } from "./answers.js";
import { editsOf } from "./edits.js";
import { entryOf } from "./lists.js";
import { isFoldable } from "./timeline.js";
import { isFunctionWord } from "./vocabulary.js";

/** @typedef {{baseline: Turn, edited: Turn}} Pair */
/** @typedef {{word: string, baseline: number, edited: number}} Shift Presence in each run. */

const SMALLEST_SHIFT = 0.02;
// Float32 cannot tell a probability nearer to 1 than this from 1.
const SUREST = 1 - 1e-7;
const RAREST = 1e-30;

/**
 * The turn and the run that it was made from, or else the newest made from it. The one with fewer edits is the baseline.
 * @type {(session: Session, turn: Turn) => Pair | null}
 */
export function pairOf(session, turn) {
  const source = turn.baseline;
  const other = source ?? session.siblingsOf(turn).findLast(({ baseline }) => baseline === turn);
  if (!other) return null;
  const [earlier, later] = source ? [source, turn] : [turn, other];
  return editsOf(later).length ? { baseline: earlier, edited: later } : { baseline: later, edited: earlier };
}

/**
 * The other run's position at the same position. Past the parting, it is another token.
 * @type {(turn: Turn, position: Position) => Position | undefined}
 */
export const counterpart = (turn, { frame }) => positionAt(turn, frame.pos ?? -1);

/** @type {(turn: Turn, pos: number) => Position | undefined} */
export const positionAt = ({ positions }, pos) => positions[pos - (positions[0]?.frame.pos ?? 0)];

/**
 * The first position at which the runs have different tokens, or at which only one has ended. Null if there is none.
 * @type {(pair: Pair) => number | null}
 */
export function partingOf({ baseline, edited }) {
  /** @type {(one: Turn, other: Turn) => Position | undefined} */
  const firstOwn = (one, other) =>
    one.positions.find((position) => {
      const twin = counterpart(other, position);
      return twin ? twin.frame.id !== position.frame.id : !position.reading && other.done?.reason === "stop";
    });
  return (firstOwn(edited, baseline) ?? firstOwn(baseline, edited))?.frame.pos ?? null;
}

/**
 * Words whose presence differs, largest change first. Only tokens before the parting count: the text is the same
 * there, so any difference is the edit's.
 * @type {(lensView: LensView, pair: Pair) => {gained: Shift[], lost: Shift[], tokens: number}}
 */
export function shiftsOf(lensView, pair) {
  const parting = partingOf(pair) ?? Number.POSITIVE_INFINITY;
  /** @type {Map<string, Shift>} */
  const shifts = new Map();
  let tokens = 0;
  for (const edited of pair.edited.positions) {
    const baseline = counterpart(pair.baseline, edited);
    if ((edited.frame.pos ?? 0) >= parting) break;
    if (!baseline || isFoldable(edited) || !lensView.at(edited) || !lensView.at(baseline)) continue;
    tokens += 1;
    for (const [run, position] of /** @type {const} */ ([
      ["baseline", baseline],
      ["edited", edited],
    ])) {
      for (const { w: word, p } of lensView.thoughts(position)) {
        entryOf(shifts, word, () => ({ word, baseline: 0, edited: 0 }))[run] += p;
      }
    }
  }
  /** @param {Shift} shift */
  const change = ({ baseline, edited }) => edited - baseline;
  const all = [...shifts.values()]
    .filter((shift) => Math.abs(change(shift)) >= SMALLEST_SHIFT && !isFunctionWord(shift.word))
    .sort((a, b) => Math.abs(change(b)) - Math.abs(change(a)));
  return { gained: all.filter((shift) => change(shift) > 0), lost: all.filter((shift) => change(shift) < 0), tokens };
}

/**
 * The answer that the edits moved most, with a gain ahead of a loss of like size. If any were asked for, it is one of them.
 * @type {(effect: Effect) => AnswerEffect | undefined}
 */
export function mostMoved(effect) {
  const named = namedAnswers(effect);
  const answers = named.length ? named : effect.answers;
  /** @param {AnswerEffect} answer */
  const size = ({ clean, edited }) => (edited > clean ? 4 : 1) * Math.abs(edited - clean);
  return answers.toSorted((a, b) => size(b) - size(a))[0];
}

/** In nats. @param {number} p */
export function logOdds(p) {
  const bounded = Math.max(RAREST, Math.min(p, SUREST));
  return Math.log(bounded / (1 - bounded));
}

/**
 * The sweep as rows of cells: each band, and last the edits on all their layers (`layers` null).
 * @param {Sweep} sweep
 */
export function sweepMap({ bands, positions, p, whole, clean }) {
  const rows = [...bands, null].map((layers, band) => ({
    layers,
    cells: positions.map((pos, i) => {
      const edited = layers ? p[i][band] : whole[i];
      return { pos, p: edited, change: logOdds(edited) - logOdds(clean) };
    }),
  }));
  // At least one nat, so that a map of next to nothing looks like it.
  return { rows, reach: Math.max(1, ...rows.flatMap(({ cells }) => cells.map(({ change }) => Math.abs(change)))) };
}
