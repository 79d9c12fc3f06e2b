// The one answer to "what is recorded for this word here", from whichever question or frame recorded it.
/** @import { Track } from "../generated/protocol" */
/** @import { Depth, LensView, VocabularyName } from "./lens-view.js" */
/** @import { Position } from "./session.js" */
/** @import { ViewState } from "./view-state.js" */
import { isCompound, membersOf } from "./concepts.js";
import { emphasis, peakLayer } from "./readout.js";
import { exactName, isWrittenOut, wordOfToken } from "./vocabulary.js";

/**
 * A word or a raw token that is being looked up.
 * @typedef {object} Subject
 * @property {string} word
 * @property {boolean} isToken
 * @property {string} [token] The raw token that was clicked to choose it.
 * @property {string} [watchedAs] The pin that stands for it.
 */

/**
 * What is known of a concept in one cell.
 * @typedef {object} Reading
 * @property {number | null} p A phrase has none.
 * @property {number} [rank]
 * @property {number} [score]
 * @property {string} [member] A set's best-ranked one.
 */

/** @typedef {Reading & {layer: number, token?: string}} LayerReading `token` is the spelling that has `p`. */

/** A rank this many powers of ten from the top is drawn as nothing. */
const RANK_DECADES = 4;

/** @type {VocabularyName[]} A vocabulary only filters, so a word has the same probability in each that holds it. */
const WORD_VOCABULARIES = ["english", "words"];
/** @type {Depth[]} */
const DEPTHS = ["shown", "all"];

/**
 * The word or token that the view state names.
 * @type {(word: string, clicked: string | null, vocabulary: VocabularyName, pins: ViewState["pins"]) => Subject}
 */
export function subjectOf(word, clicked, vocabulary, pins) {
  const isToken = isWrittenOut(word) || (vocabulary === "tokens" && clicked === word);
  const token = isToken ? word : clicked && wordOfToken(clicked) === word ? clicked : undefined;
  const asToken = pins.find((pin) => token !== undefined && pin === exactName(token));
  const asWord = isToken
    ? undefined
    : pins.includes(word)
      ? word
      : pins.find((pin) => pin.toLowerCase() === word.toLowerCase());
  return {
    word: isToken || isCompound(word) ? word : word.toLowerCase(),
    isToken,
    token,
    watchedAs: asToken ?? asWord,
  };
}

/** A watched word as a subject. @param {string} pin */
export const subjectOfPin = (pin) => subjectOf(pin, null, "words", [pin]);

/** A watched concept's reading at one of its track's layers. @type {(concept: string, track: Track, row: number) => Reading & {rank: number}} */
export const readingIn = (concept, { p, rank, score, member }, row) => ({
  p: p[row],
  rank: rank[row],
  ...(score && { score: score[row] }),
  ...(member && { member: membersOf(concept)[member[row]] }),
});

/** A phrase, and a set since it may hold one, is drawn by its rank. @param {Reading} reading */
export const isRanked = ({ p, member }) => p === null || member !== undefined;

/** From 0 to 1, on a log scale with the top rank at 1. @param {number} rank */
export const rankShade = (rank) => Math.max(0, 1 - Math.log10(rank) / RANK_DECADES);

/** From 0 to 1, for a cell's shade. @param {Reading} reading */
export const shadeOf = (reading) => (isRanked(reading) ? rankShade(Number(reading.rank)) : emphasis(Number(reading.p)));

/**
 * Whether one reading of a concept is stronger than another, or than none. Without a probability, the score decides.
 * @type {(one: Reading, other?: Reading, byScore?: boolean) => boolean}
 */
export function isStronger(one, other, byScore = one.p === null || other?.p === null) {
  const measure = byScore ? "score" : "p";
  return !other || Number(one[measure]) > Number(other[measure]);
}

/**
 * Every layer at which the subject was recorded at this token. A layer that is missing is unknown, not zero.
 * Exact values of a watched word come first, then the frame's strongest words, the grid's cells and the next token.
 * @type {(lensView: LensView, position: Position, subject: Subject) => LayerReading[]}
 */
export function recordedAt(lensView, position, { word, isToken, watchedAs }) {
  /** @type {LayerReading[]} */
  const readings = [];
  /** @type {(layer: number, p: number | null, facts: Partial<LayerReading>) => void} */
  function note(layer, p, facts) {
    const known = readings.find((reading) => reading.layer === layer);
    if (known) Object.assign(known, { token: known.token ?? facts.token, score: known.score ?? facts.score });
    else readings.push({ layer, p, ...facts });
  }
  for (const depth of DEPTHS) {
    const track = watchedAs === undefined ? undefined : lensView.track(position, watchedAs, depth);
    track?.p.forEach((p, row) => {
      note(lensView.layers[depth][row], p, readingIn(`${watchedAs}`, track, row));
    });
  }
  const views = isToken ? [lensView.in("tokens")] : WORD_VOCABULARIES.map((name) => lensView.in(name));
  for (const depth of DEPTHS) {
    for (const view of views) {
      const readout = view.at(position, depth);
      if (!readout) continue;
      const token = readout.tokens && Object.hasOwn(readout.tokens, word) ? readout.tokens[word] : undefined;
      const thought = readout.thoughts.find(({ w }) => w === word);
      for (const [layer, p] of thought?.prof ?? []) {
        note(layer, p, {
          token,
          score: thought && layer === peakLayer(thought) ? (thought.score ?? undefined) : undefined,
        });
      }
      readout.cells?.forEach((top, row) => {
        const entry = top.find(([other]) => other === word);
        if (entry) note(view.layers[depth][row], entry[1], { token });
      });
    }
  }
  const next = lensView.next(position)?.find(([token]) => (isToken ? token : wordOfToken(token)) === word);
  if (next) note(lensView.outputLayer, next[1], { token: next[0] });
  return readings;
}

/**
 * The strongest reading among the layers on show, or among the others if it has none there. The model's own output is
 * no reading of the lens, so it counts last.
 * @type {(lensView: LensView, readings: LayerReading[], depth: Depth) => LayerReading | undefined}
 */
export const strongest = (lensView, readings, depth) =>
  readings.reduce((best, one) => (outranks(lensView, depth, one, best) ? one : best), readings[0]);

/** @type {(lensView: LensView, depth: Depth, one: LayerReading, other: LayerReading) => boolean} */
export function outranks({ layers, outputLayer }, depth, one, other) {
  /** @param {LayerReading} reading */
  const standing = ({ layer }) => (layer === outputLayer ? 0 : layers[depth].includes(layer) ? 2 : 1);
  return standing(one) === standing(other) ? isStronger(one, other) : standing(one) > standing(other);
}
