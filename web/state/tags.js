// How a word of a readout stands to the text: an echo of it, on its way into it, or never in it.
/** @import { Thought } from "../generated/protocol" */
/** @import { Optics } from "./optics.js" */
/** @import { Moment, Turn } from "./session.js" */
import { countBefore } from "./lists.js";
import { historyOf, mentionsOf } from "./mentions.js";
import { thoughtAt } from "./readout.js";
import { perReadout } from "./session.js";
import { isFunctionWord } from "./vocabulary.js";

/**
 * @typedef {object} Tag
 * @property {"echo" | "next" | "later" | "never"} kind
 * @property {Moment} [said] For `next` and `later`: where the word comes.
 */

const BACKGROUND_SHARE = 0.75;
const FEWEST_FRAMES_FOR_BACKGROUND = 10;

/** @type {(optics: Optics, moment: Moment, word: string) => Tag} */
export function tagOf({ vocabulary }, { turn, step }, word) {
  const steps = mentionsOf(turn, word, vocabulary);
  const past = countBefore(steps, (mention) => mention <= step);
  const said = turn.moments[steps[past]];
  if (said?.step === step + 1) return { kind: "next", said };
  if (past > 0 || historyOf(turn)(word, vocabulary)) return { kind: "echo" };
  return said ? { kind: "later", said } : { kind: "never" };
}

/** Words among the top three in most of the turn's frames. They say more about the lens than about any one token. */
const backgroundOf = perReadout((optics, { moments }) => {
  const frames = moments.filter((moment) => !moment.template).map((moment) => optics.thoughts(moment));
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const thoughts of frames) for (const { w } of thoughts.slice(0, 3)) counts.set(w, (counts.get(w) ?? 0) + 1);
  const limit =
    frames.length < FEWEST_FRAMES_FOR_BACKGROUND ? Number.POSITIVE_INFINITY : frames.length * BACKGROUND_SHARE;
  return new Set([...counts].filter(([, count]) => count > limit).map(([word]) => word));
});

/** @type {(optics: Optics, turn: Turn, word: string) => boolean} */
export const isFiller = (optics, turn, word) => isFunctionWord(word) || backgroundOf(optics, turn).has(word);

/** @type {(optics: Optics, moment: Moment, word: string) => boolean} */
export const isUnspoken = (optics, moment, word) =>
  !isFiller(optics, moment.turn, word) && tagOf(optics, moment, word).kind === "never";

/**
 * The frame's words, each once and strongest first, as the "unspoken only" switch leaves them.
 * @type {(optics: Optics, moment: Moment, unspokenOnly: boolean) => Thought[]}
 */
export function shownThoughts(optics, moment, unspokenOnly) {
  return optics
    .thoughts(moment)
    .filter((thought) => thoughtAt(optics, moment, thought.w) === thought)
    .filter((thought) => !unspokenOnly || isUnspoken(optics, moment, thought.w))
    .sort((a, b) => b.p - a.p);
}
