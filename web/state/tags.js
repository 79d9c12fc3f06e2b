// How a word of a readout stands to the text: an echo of it, on its way into it, or never in it.
/** @import { Thought } from "../generated/protocol" */
/** @import { LensView } from "./lens-view.js" */
/** @import { Position } from "./session.js" */
import { countBefore } from "./lists.js";
import { historyOf, mentionsOf } from "./mentions.js";
import { prominence, thoughtAt, weightOf } from "./readout.js";
import { perReadout } from "./session.js";
import { isFunctionWord } from "./vocabulary.js";

/**
 * @typedef {object} Tag
 * @property {"echo" | "next" | "later" | "never" | "background"} kind A background word that the text lacks is not "never said".
 * @property {Position} [said] For `next` and `later`: where the word comes.
 */

const BACKGROUND_SHARE = 0.75;
const FEWEST_FRAMES_FOR_BACKGROUND = 10;

/** @type {(lensView: LensView, position: Position, word: string) => Tag} */
export function tagOf(lensView, position, word) {
  const [{ vocabulary }, { turn, step }] = [lensView, position];
  const steps = mentionsOf(turn, word, vocabulary);
  const past = countBefore(steps, (mention) => mention <= step);
  const said = turn.positions[steps[past]];
  if (said?.step === step + 1) return { kind: "next", said };
  if (past > 0 || historyOf(turn)(word, vocabulary)) return { kind: "echo" };
  if (said) return { kind: "later", said };
  return { kind: isBackground(lensView, position, word) ? "background" : "never" };
}

/** Stands in for the background in sessions that have no scores: the words in the top three of most frames. */
const constantWords = perReadout((lensView, { positions }) => {
  const frames = positions.filter((position) => !position.template).map((position) => lensView.thoughts(position));
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const { w, score } of frames.flatMap((thoughts) => thoughts.slice(0, 3))) {
    if (score == null) counts.set(w, (counts.get(w) ?? 0) + 1);
  }
  const limit =
    frames.length < FEWEST_FRAMES_FOR_BACKGROUND ? Number.POSITIVE_INFINITY : frames.length * BACKGROUND_SHARE;
  return new Set([...counts].filter(([, count]) => count > limit).map(([word]) => word));
});

/**
 * Whether the lens shows the word about as strongly for unrelated text as it does here.
 * @type {(lensView: LensView, position: Position, word: string) => boolean}
 */
export function isBackground(lensView, position, word) {
  const thought = thoughtAt(lensView, position, word);
  return thought?.score == null ? constantWords(lensView, position.turn).has(word) : weightOf(thought) <= 0;
}

/** @type {(lensView: LensView, position: Position, word: string) => boolean} */
export const isFiller = (lensView, position, word) => isFunctionWord(word) || isBackground(lensView, position, word);

/** @type {(lensView: LensView, position: Position, word: string) => boolean} */
export const isUnspoken = (lensView, position, word) =>
  !isFunctionWord(word) && tagOf(lensView, position, word).kind === "never";

/**
 * The frame's words, each once and most prominent first, as the "unspoken only" switch leaves them.
 * @type {(lensView: LensView, position: Position, unspokenOnly: boolean) => Thought[]}
 */
export function shownThoughts(lensView, position, unspokenOnly) {
  return lensView
    .thoughts(position)
    .filter((thought) => thoughtAt(lensView, position, thought.w) === thought)
    .filter((thought) => !unspokenOnly || isUnspoken(lensView, position, thought.w))
    .sort((a, b) => prominence(b) - prominence(a));
}
