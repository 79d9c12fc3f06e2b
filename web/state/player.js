// Moves the cursor. Playing, stepping, scrubbing and following the model are all the same seek.
/** @import { Moment, Session, Turn } from "./session.js" */
/** @import { State, Store } from "./store.js" */
import { historyOf } from "./mentions.js";
import { selectionFor } from "./selection.js";
import { newestLeaf, pathTo } from "./session.js";

export const SPEEDS = [0.5, 1, 2, 4];
const TOKENS_PER_SECOND = 4;

export class Player {
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;

  /** @param {Store} store */
  constructor(store) {
    this.store = store;
    store.subscribe(() => this.#keepUp());
  }

  /**
   * Plays a recording from its start, or shows a chat paused at its end.
   * @type {(session: Session | null, recording: string | null, notice?: State["notice"]) => void}
   */
  load(session, recording, notice = null) {
    const leaf = session?.turns.at(-1) ?? null;
    // Indexes the text now, so that the first long seek does not have to.
    if (leaf) historyOf(leaf);
    const mode = recording === null ? "paused" : "playing";
    const selection = session && recording !== null && selectionFor(session);
    const cleared = { cursor: null, word: null, span: null, draft: null, refusal: null };
    this.store.update({ ...selection, ...cleared, session, recording, leaf, mode, notice });
    this.#moveTo(recording === null ? Number.POSITIVE_INFINITY : 0);
  }

  /**
   * Pauses at a moment, changing branch if it lies on another.
   * @param {Moment} cursor
   */
  seek(cursor) {
    const { leaf } = this.store.state;
    const onBranch = pathTo(leaf).includes(cursor.turn);
    this.store.update({ cursor, mode: "paused", leaf: onBranch ? leaf : newestLeaf(cursor.turn) });
  }

  /** @param {number} stop */
  seekStop(stop) {
    this.store.update({ mode: "paused" });
    this.#moveTo(stop);
  }

  /** @param {number} by */
  step(by) {
    this.seekStop(this.store.stop + by);
  }

  /** @param {1 | -1} direction */
  stepChapter(direction) {
    const { stop, timeline } = this.store;
    const starts = timeline.chapters.map((chapter) => chapter.first);
    const target = direction > 0 ? starts.find((first) => first > stop) : starts.findLast((first) => first < stop);
    this.seekStop(target ?? direction * Number.POSITIVE_INFINITY);
  }

  /** @param {Turn} turn */
  switchBranch(turn) {
    this.store.update({ leaf: newestLeaf(turn), cursor: null, span: null, mode: "paused" });
    const chapter = this.store.timeline.chapters.find((candidate) => candidate.turn === turn);
    if (chapter) this.#moveTo(chapter.first + chapter.count - 1);
  }

  /**
   * Plays a turn that has just opened, as soon as it has a frame to show.
   * @param {Turn} leaf
   */
  cue(leaf) {
    this.store.update({ leaf, cursor: null, span: null, mode: this.store.state.mode === "live" ? "live" : "playing" });
  }

  get isMoving() {
    const { mode, running } = this.store.state;
    return mode === "playing" || (mode === "live" && running !== null);
  }

  toggle() {
    if (this.isMoving) return this.store.update({ mode: "paused" });
    if (this.#atEnd() && !this.store.busy) this.#moveTo(0);
    this.store.update({ mode: "playing" });
  }

  goLive() {
    const { running, leaf, recording } = this.store.state;
    this.store.update({ mode: "live", leaf: (recording === null && running) || leaf, cursor: null });
  }

  /** @param {number} by Places along `SPEEDS`. */
  changeSpeed(by) {
    const { speed } = this.store.state;
    this.store.update({ speed: SPEEDS[SPEEDS.indexOf(speed) + by] ?? speed });
  }

  #atEnd() {
    return this.store.stop >= this.store.timeline.stops.length - 1;
  }

  /** @param {number} stop */
  #moveTo(stop) {
    const { stops } = this.store.timeline;
    const cursor = stops[Math.max(0, Math.min(stop, stops.length - 1))] ?? null;
    if (cursor !== this.store.state.cursor) this.store.update({ cursor });
  }

  #keepUp() {
    const { mode, cursor, speed, running, leaf } = this.store.state;
    if (mode !== "playing") {
      clearTimeout(this.#timer);
      this.#timer = undefined;
      if (mode === "live") this.#moveTo(Number.POSITIVE_INFINITY);
    } else if (!cursor) {
      const chapter = this.store.timeline.chapters.at(-1);
      if (chapter?.count) this.#moveTo(chapter.first);
      else if (leaf !== running || !leaf) this.seekStop(Number.POSITIVE_INFINITY);
    } else if (this.#timer === undefined) {
      this.#timer = setTimeout(() => this.#tick(), 1000 / (TOKENS_PER_SECOND * speed));
    }
  }

  #tick() {
    this.#timer = undefined;
    const { cursor, running, leaf } = this.store.state;
    if (!cursor) return;
    // At the edge of a running turn there is nothing to do: its next event starts the clock again.
    if (!this.#atEnd()) this.#moveTo(this.store.stop + 1);
    else if (running !== leaf) this.store.update({ mode: "paused" });
  }
}
