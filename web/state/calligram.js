// Which word, if any, has earned a calligram.
/** @import { LensView } from "./lens-view.js" */
/** @import { Position } from "./session.js" */
import { EMOJI_TABLE } from "../generated/emoji.js";
import { isFiller } from "./tags.js";

const FRAMES_TO_DOMINATE = 5;
const WEAKEST_DOMINANT = 0.05;

const EMOJI = new Map(EMOJI_TABLE.split(/[,\n]/).map((row) => /** @type {[string, string]} */ (row.split(" "))));

/** @param {string} word */
const emojiFor = (word) => EMOJI.get(word) ?? EMOJI.get(word.replace(/s$/, ""));

/**
 * The frame's strongest word. Filler does not break another word's run.
 * @type {(lensView: LensView, position: Position) => string | undefined}
 */
function leaderOf(lensView, position) {
  return lensView
    .thoughts(position)
    .find(({ w, p }) => p >= WEAKEST_DOMINANT && (emojiFor(w) || !isFiller(lensView, position, w)))?.w;
}

/**
 * The word that has led the five frames up to this stop, if it has an emoji.
 * @type {(lensView: LensView, stops: Position[], stop: number) => {word: string, emoji: string} | null}
 */
export function calligramAt(lensView, stops, stop) {
  if (stop + 1 < FRAMES_TO_DOMINATE) return null;
  const word = leaderOf(lensView, stops[stop]);
  const emoji = word && emojiFor(word);
  if (!word || !emoji) return null;
  const run = stops.slice(stop + 1 - FRAMES_TO_DOMINATE, stop);
  return run.every((position) => leaderOf(lensView, position) === word) ? { word, emoji } : null;
}
