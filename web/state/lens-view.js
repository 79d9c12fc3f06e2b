// A session as seen through one lens and one vocabulary. Undefined always means "not recorded", which is not zero.
/** @import { Frame, LensChoice, Reading, ReadRow, Thought, Track } from "../generated/protocol" */
/** @import { Position, Session, Turn } from "./session.js" */

/** @typedef {LensChoice["name"]} LensName */
/** @typedef {Reading["vocabulary"]} VocabularyName */
/** @typedef {"shown" | "all"} Depth The lens's usual layers, or every one that it reads and then the last block. */
/** @typedef {ReadRow["next"]} Top */

/** @type {Thought[]} */
const NOTHING = [];

/** @param {Turn} turn */
export const vocabularyOf = (turn) => turn.user.settings?.vocabulary ?? "english";

export class LensView {
  #session;

  /** @param {Session} session @param {LensName} lens @param {VocabularyName} vocabulary */
  constructor(session, lens, vocabulary) {
    const { hello } = session;
    this.#session = session;
    const choice = hello.lenses?.find(({ name }) => name === lens);
    this.lens = lens;
    this.vocabulary = vocabulary;
    this.info = choice?.info ?? hello.lens ?? undefined;
    /** @type {Record<Depth, number[]>} */
    this.layers = { shown: choice?.shown ?? hello.layers, all: choice?.layers ?? hello.layers };
    this.outputLayer = hello.n_layers - 1;
  }

  /** The same lens in another vocabulary. @type {(vocabulary: VocabularyName) => LensView} */
  in(vocabulary) {
    return this.#session.lensView(this.lens, vocabulary);
  }

  /**
   * Whether the turn's own frames were read this way.
   * @param {Turn} turn
   */
  isLive(turn) {
    return this.lens === "main" && vocabularyOf(turn) === this.vocabulary && turn.user.settings?.readout !== false;
  }

  /**
   * The position's readout. `cells` has an entry for each of `layers[depth]`.
   * @type {(position: Position, depth?: Depth) => Pick<Frame, "thoughts" | "tokens" | "cells" | "next"> | undefined}
   */
  at({ turn, frame }, depth = "shown") {
    const live = depth === "shown" && this.isLive(turn);
    if (live && (frame.cells || !turn.answers.count)) return frame;
    const asked = turn.answers.readings(this.lens, this.layers[depth], this.vocabulary)?.get(frame.pos ?? -1);
    return asked ?? (live ? frame : undefined);
  }

  /**
   * Empty where nothing was recorded.
   * @param {Position} position
   */
  thoughts(position) {
    return this.at(position)?.thoughts ?? NOTHING;
  }

  /**
   * Each layer's top ten.
   * @type {(position: Position, depth?: Depth) => Top[] | undefined}
   */
  cells(position, depth = "shown") {
    const cells = this.at(position, depth)?.cells;
    return cells ?? (depth === "shown" ? this.#shownOf(this.at(position, "all")?.cells) : undefined);
  }

  /**
   * The model's own next token.
   * @type {(position: Position) => Top | undefined}
   */
  next(position) {
    return position.frame.next ?? this.at(position)?.next ?? this.at(position, "all")?.next ?? undefined;
  }

  /**
   * A watched concept's exact readings at each of `layers[depth]`.
   * @type {(position: Position, word: string, depth?: Depth) => Track | undefined}
   */
  track(position, word, depth = "shown") {
    const { turn, frame } = position;
    const live = depth === "shown" && this.lens === "main" && frame.watch && Object.hasOwn(frame.watch, word);
    if (live) return frame.watch?.[word];
    const asked = turn.answers.tracks(this.lens, this.layers[depth], word)?.get(frame.pos ?? -1);
    if (asked || depth === "all") return asked;
    const all = this.track(position, word, "all");
    const [p, rank] = [this.#shownOf(all?.p), this.#shownOf(all?.rank)];
    return p && rank && { p, rank, score: this.#shownOf(all?.score), member: this.#shownOf(all?.member) };
  }

  /** @type {<T>(atEveryLayer: T[] | null | undefined) => T[] | undefined} */
  #shownOf(atEveryLayer) {
    return atEveryLayer ? this.layers.shown.map((layer) => atEveryLayer[this.layers.all.indexOf(layer)]) : undefined;
  }
}
