// Plain facts about one frame's readout.
/** @import { Thought } from "../generated/protocol" */
/** @import { LensView } from "./lens-view.js" */
/** @import { Position } from "./session.js" */

const LEAST_SCORE = 2.5;
const SCORE_PER_SHARE = 8;
const CLEAR_EXCESS = 1.5;
const QUIETEST = 0.2;

/**
 * The layer at which the word is most probable.
 * @param {Pick<Thought, "prof">} thought
 */
export function peakLayer(thought) {
  let best = thought.prof[0];
  for (const reading of thought.prof) if (reading[1] > best[1]) best = reading;
  return best[0];
}

/**
 * Undefined means "not recorded", which is not zero.
 * @type {(lensView: LensView, position: Position, word: string) => Thought | undefined}
 */
export function thoughtAt(lensView, position, word) {
  return lensView.thoughts(position).find((thought) => thought.w === word);
}

/**
 * The words that one readout holds and another does not. None if the other was not recorded.
 * @type {(thoughts: Thought[], others: Thought[] | undefined) => Thought[]}
 */
export const onlyIn = (thoughts, others) =>
  others ? thoughts.filter(({ w }) => !others.some((other) => other.w === w)) : [];

/**
 * Whether the lens was fitted on no such position.
 * @type {(lensView: LensView, position: Position) => boolean}
 */
export function isExtrapolated({ info }, { frame: { pos } }) {
  return pos != null && info?.positions != null && (pos < info.positions[0] || pos > info.positions[1]);
}

/**
 * From 0 to 1, for sizes and shades. One fixed curve, so that weak and strong models both read and can be compared.
 * @param {number} p
 */
export const emphasis = (p) => p ** 0.4;

/** How far a word's score is above the least that it needs to stand out. @param {Thought} thought */
const excessOf = ({ score, background }) =>
  Math.max(Number(score) - LEAST_SCORE - SCORE_PER_SHARE * (background ?? 0), 0);

/**
 * How telling a word is at one token, as in sublens/protocol/highlights.py. It is 0 for background.
 * @param {Thought} thought
 */
export const weightOf = (thought) => (thought.score == null ? thought.p : Math.sqrt(thought.p) * excessOf(thought));

/**
 * From 0 to 1, for the size of a word in the cloud. It is `emphasis` for a word that clearly stands out, and less as
 * the word sinks into the background.
 * @param {Thought} thought
 */
export function prominence(thought) {
  const clarity = thought.score == null ? 1 : Math.min(1, excessOf(thought) / CLEAR_EXCESS);
  return emphasis(thought.p) * (QUIETEST + (1 - QUIETEST) * clarity);
}
