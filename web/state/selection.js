// The words that are watched.
/** @import { Spelling } from "../generated/protocol" */
/** @import { Session } from "./session.js" */

import { membersOf, nameOf } from "./concepts.js";

export const MOST_PINS = 8;
// The same as in sublens/protocol/checks.py.
export const LONGEST_WORD = 100;
export const MOST_MEMBERS = 256;

/** @param {string} concept */
function isSound(concept) {
  const members = membersOf(concept);
  return members.length > 0 && [nameOf(concept), ...members].every((word) => word && word.length <= LONGEST_WORD);
}

/** As many of the concepts as one request can watch. @type {(pins: string[], words: string[]) => string[]} */
export function withPins(pins, words) {
  const sound = [...new Set([...pins, ...words])].filter(isSound).slice(0, MOST_PINS);
  return sound.filter((_, i) => sound.slice(0, i + 1).flatMap(membersOf).length <= MOST_MEMBERS);
}

/**
 * Every word that was watched anywhere in the session.
 * @param {Session} session
 */
export const watchedWords = ({ turns }) => [...new Set(turns.flatMap(({ answers }) => [...answers.spellings.keys()]))];

/** @type {(session: Session, word: string) => Spelling | undefined} */
export const spellingOf = ({ turns }, word) =>
  turns.findLast(({ answers }) => answers.spellings.has(word))?.answers.spellings.get(word);
