// What has been asked about one turn, indexed. A later answer to the same question replaces an earlier one.
/** @import { Completions, Decomposition, Effect, Reading, ReadRow, Spelling, Sweep, Track, Watched, Why } from "../generated/protocol" */
/** @import { SessionEvent } from "./session.js" */
import { entryOf } from "./lists.js";

/** @typedef {Reading | Watched | Effect | Sweep | Why | Decomposition | Completions} Answer */

/** @type {(lens: string, layers: number[], subject: string) => string} */
const keyOf = (lens, layers, subject) => `${lens} ${layers} ${subject}`;

/** @type {(lens: string, pos: number | null | undefined, layer: number, word?: string) => string} */
const cellKey = (lens, pos, layer, word = "") => `${lens} ${pos} ${layer} ${word}`;

/** @param {Sweep} sweep */
const subjectOf = ({ turn, pos, answer, interventions, bands }) =>
  JSON.stringify([turn, pos, answer.word, interventions, bands]);

/**
 * Each event of a sweep or a why repeats all of the one before it, which is then not worth keeping.
 * @type {(event: SessionEvent, previous: SessionEvent | undefined) => boolean}
 */
export function supersedes(event, previous) {
  if (event.type === "why" && previous?.type === "why")
    return event.turn === previous.turn && event.pos === previous.pos;
  return (
    event.type === "sweep" &&
    previous?.type === "sweep" &&
    subjectOf(event) === subjectOf(previous) &&
    previous.positions.every((pos) => event.positions.includes(pos))
  );
}

/** Names an effect or a sweep among those of its turn. @param {Effect | Sweep} result */
export const resultKey = (result) =>
  result.type === "sweep" ? `${result.pos} ${result.answer.word}` : `${result.pos}`;

/**
 * The answers that were asked for. Older effects do not say, but the others come last and are some run's likeliest token.
 * @param {Effect} effect
 */
export function namedAnswers({ answers, named, clean, edited }) {
  const likeliest = [clean[0]?.[0], edited[0]?.[0]];
  return answers.slice(0, named ?? answers.findLastIndex(({ spelling }) => !likeliest.includes(spelling.word)) + 1);
}

export class Answers {
  /** Grows with every answer, so that what was computed from them can tell when it is stale. */
  count = 0;
  /** @type {Map<string, Spelling>} */
  spellings = new Map();
  /** Oldest first. @type {Effect[]} */
  effects = [];
  /** The effect that speaks for the whole turn. @type {Effect | undefined} */
  verdict;
  /** Oldest first. @type {Sweep[]} */
  sweeps = [];
  /** Oldest first. @type {Why[]} */
  whys = [];
  /** @type {Map<string, Decomposition>} */
  #decompositions = new Map();
  /** @type {Map<string, Completions>} */
  #completions = new Map();
  /** @type {Map<string, Map<number, ReadRow>>} */
  #readings = new Map();
  /** @type {Map<string, Map<number, Track>>} */
  #tracks = new Map();

  /** @param {Answer} answer */
  add(answer) {
    this.count += 1;
    if (answer.type === "reading") {
      const rows = entryOf(this.#readings, keyOf(answer.lens, answer.layers, answer.vocabulary), () => new Map());
      for (const row of answer.rows) rows.set(row.pos, row);
    } else if (answer.type === "watched") {
      this.spell(answer.spellings);
      for (const { pos, watch } of answer.rows) {
        for (const [word, track] of Object.entries(watch)) {
          entryOf(this.#tracks, keyOf(answer.lens, answer.layers, word), () => new Map()).set(pos, track);
        }
      }
    } else if (answer.type === "effect") {
      this.effects = [...this.effects.filter(({ pos }) => pos !== answer.pos), answer];
      // Neither a position that somebody picked nor an answer that stayed put says that the edits did nothing.
      const isBeside = this.verdict && answer.verdict === "none" && namedAnswers(answer).length > 0;
      if (this.isOfWholeReply(answer) && !isBeside) this.verdict = answer;
    } else if (answer.type === "why") {
      this.whys = [...this.whys.filter(({ pos }) => pos !== answer.pos), answer];
    } else if (answer.type === "decomposition") {
      this.#decompositions.set(cellKey(answer.lens, answer.pos, answer.layer), answer);
    } else if (answer.type === "completions") {
      this.#completions.set(cellKey(answer.lens, answer.pos, answer.layer, answer.word), answer);
    } else {
      this.sweeps = [...this.sweeps.filter((sweep) => subjectOf(sweep) !== subjectOf(answer)), answer];
    }
  }

  /** Whether the effect's position was searched for. Of older effects, the first one's was. @param {Effect} effect */
  isOfWholeReply({ searched, pos }) {
    return searched ?? pos === (this.verdict?.pos ?? pos);
  }

  /** @param {Spelling[]} spellings */
  spell(spellings) {
    for (const spelling of spellings) this.spellings.set(spelling.word, spelling);
  }

  /** @type {(lens: string, pos: number | null | undefined, layer: number) => Decomposition | undefined} */
  decomposition(lens, pos, layer) {
    return this.#decompositions.get(cellKey(lens, pos, layer));
  }

  /** @type {(lens: string, pos: number | null | undefined, layer: number, word: string) => Completions | undefined} */
  completions(lens, pos, layer, word) {
    return this.#completions.get(cellKey(lens, pos, layer, word));
  }

  /** By position. @type {(lens: string, layers: number[], vocabulary: string) => Map<number, ReadRow> | undefined} */
  readings(lens, layers, vocabulary) {
    return this.count ? this.#readings.get(keyOf(lens, layers, vocabulary)) : undefined;
  }

  /** By position. @type {(lens: string, layers: number[], word: string) => Map<number, Track> | undefined} */
  tracks(lens, layers, word) {
    return this.count ? this.#tracks.get(keyOf(lens, layers, word)) : undefined;
  }
}
