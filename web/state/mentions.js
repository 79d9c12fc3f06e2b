// Where in a conversation's text a word of a readout comes. sublens/protocol/mentions.py has the same rules.
/** @import { VocabularyName } from "./lens-view.js" */
/** @import { Turn } from "./session.js" */
import { textsOf, turnsBehind } from "./conversation.js";
import { addTo, countBefore, entryOf } from "./lists.js";
import { pathTo, perTurn } from "./session.js";
import { bytesOfToken, isPlainWord, isWrittenOut, stemOf, textOfToken, wordsIn } from "./vocabulary.js";

/** The step of text that the model read, but that has no frame. */
const UNFRAMED = -1;

/** The words and tokens of one turn's text, by the steps at which they come. */
class Mentions {
  /** For each stem, the steps at which the text has it, in order. @type {Map<string, number[]>} */
  stems = new Map();
  /** @type {Map<string, number[]>} */
  #searches = new Map();
  #positions;
  #context;
  #text = "";
  /** @type {number[]} */
  #ends = [];

  /** @param {Turn} turn @param {boolean} withSystem Without it, the template's tokens are left out too. */
  constructor(turn, withSystem) {
    const { positions, user } = turn;
    this.#positions = withSystem ? positions : positions.map((one) => (one.template ? { ...one, text: "\n" } : one));
    const history = user.history?.filter(({ role }) => withSystem || role !== "system") ?? [];
    const written = user.settings?.written === "reply" ? (user.messages ?? []).flatMap(textsOf) : [];
    this.#context = [withSystem ? systemOf(turn) : "", ...history.map(({ content }) => content), ...written].join("\n");

    /** @type {(word: string, step: number) => void} */
    const note = (word, step) => addTo(this.stems, stemOf(word), step);
    let inWord = false;
    for (const { text, step, reading } of this.#positions) {
      if (!reading && positions[step - 1]?.reading) [this.#text, inWord] = [`${this.#text}\n`, false];
      // A readout holds tokens, so the first piece of a long word counts as well as the word.
      const [, opening, piece] = /^(\P{L}*)(\p{L}+)$/u.exec(text) ?? [];
      if (piece && (opening || !inWord)) note(piece, step);
      // A token with no text is part of a character.
      inWord = /(^|[\p{L}\p{M}])$/u.test(text);
      this.#text += text;
      this.#ends.push(this.#text.length);
    }
    for (const [word, offset] of wordsIn(this.#text)) note(word, this.#stepAt(offset));
    for (const [word] of wordsIn(this.#context)) note(word, UNFRAMED);
    for (const [word] of wordsIn(user.text)) if (!this.stems.has(stemOf(word))) note(word, UNFRAMED);
    for (const steps of this.stems.values()) steps.sort((a, b) => a - b);
  }

  /** @type {(word: string, vocabulary: VocabularyName) => number[]} */
  of(word, vocabulary) {
    const raw = vocabulary === "tokens" || isWrittenOut(word);
    if (!raw && isPlainWord(word)) return this.stems.get(stemOf(word)) ?? [];
    return entryOf(this.#searches, `${raw} ${word}`, () => this.#search(word, raw));
  }

  /** @param {number} offset */
  #stepAt(offset) {
    return countBefore(this.#ends, (end) => end <= offset);
  }

  /** @type {(word: string, raw: boolean) => number[]} */
  #search(word, raw) {
    const text = raw ? textOfToken(word).trim() : word;
    const isWord = !raw || word.startsWith("␣") || /^[\p{Lu}\p{N}]/u.test(word);
    const steps = [
      ...(raw ? this.#tokenSteps(word) : []),
      ...((text && isWord && this.stems.get(stemOf(text))) || []),
      ...(!isPlainWord(text) && (!raw || /^[\p{L}\p{M}\p{N}]+$/u.test(text)) ? this.#occurrences(text) : []),
    ];
    return steps.sort((a, b) => a - b);
  }

  /**
   * Digits, phrases and scripts without spaces have no stem to match by, so they count wherever their characters stand.
   * @param {string} word
   */
  #occurrences(word) {
    const pattern = new RegExp(word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "giu");
    const steps = [...this.#text.matchAll(pattern)].map(({ index }) => this.#stepAt(index));
    return this.#context.search(pattern) < 0 ? steps : [UNFRAMED, ...steps];
  }

  /** @param {string} token */
  #tokenSteps(token) {
    const [text, bytes] = [textOfToken(token), bytesOfToken(token)];
    const same = this.#positions.filter((one) => (one.frame.bytes ? one.frame.bytes === bytes : one.text === text));
    return [...(this.#context.includes(text) ? [UNFRAMED] : []), ...same.map(({ step }) => step)];
  }
}

/** @param {Turn} turn */
const systemOf = (turn) => turn.user.settings?.system ?? "";
const withSystem = perTurn((turn) => new Mentions(turn, true));
const withoutSystem = perTurn((turn) => new Mentions(turn, false));

/**
 * The steps at which the turn has the word, in order.
 * @type {(turn: Turn, word: string, vocabulary: VocabularyName) => number[]}
 */
export const mentionsOf = (turn, word, vocabulary) => withSystem(turn).of(word, vocabulary);

/** For the first turn of each conversation: the texts indexed so far, and which of them have each stem. */
const indexes = /** @type {WeakMap<Turn, {indexed: Set<Mentions>, textsWith: Map<string, Mentions[]>}>} */ (
  new WeakMap()
);

/**
 * Tells whether a word is in the turns that the model read before this one. Raw text has no part in any history, and
 * nor has a system prompt that has since been replaced. A written conversation holds its own history.
 */
export const historyOf = perTurn((turn) => {
  const path = pathTo(turn);
  const turns = turn.user.settings?.raw ? [] : turnsBehind(turn).slice(0, -1);
  const earlier = new Set(
    turns.map((other) => (systemOf(other) === systemOf(turn) ? withSystem : withoutSystem)(other)),
  );
  const index = entryOf(indexes, path[0], () => ({ indexed: new Set(), textsWith: new Map() }));
  for (const text of earlier) {
    if (index.indexed.has(text)) continue;
    index.indexed.add(text);
    for (const stem of text.stems.keys()) addTo(index.textsWith, stem, text);
  }
  return (/** @type {string} */ word, /** @type {VocabularyName} */ vocabulary) =>
    vocabulary !== "tokens" && isPlainWord(word)
      ? index.textsWith.get(stemOf(word))?.some((/** @type {Mentions} */ text) => earlier.has(text))
      : [...earlier].some((text) => text.of(word, vocabulary).length > 0);
});
