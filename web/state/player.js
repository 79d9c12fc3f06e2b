// Moves the cursor. Playing, stepping, scrubbing and following the model are all the same seek.
/** @import { Position, Session, Turn } from "./session.js" */
/** @import { Source, Store } from "./store.js" */
import { bestWatchedPlace, tellingMoment } from "./highlights.js";
import { historyOf } from "./mentions.js";
import { newestLeaf, pathTo } from "./session.js";
import { DEFAULT_VIEW, openingView, readView } from "./view-state.js";

export const SPEEDS = [0.5, 1, 2, 4];
const TOKENS_PER_SECOND = 4;

export class Player {
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  /** For each turn, the end of the branch through it that was last on show. @type {WeakMap<Turn, Turn>} */
  #visited = new WeakMap();
  /** Whether the person has moved the cursor since playback began. */
  #isSteered = false;
  /** Where playback left the cursor when it ended. @type {Position | null} */
  #rest = null;

  /** @param {Store} store */
  constructor(store) {
    this.store = store;
    store.subscribe(() => this.#keepUp());
  }

  /**
   * Puts a session on show, at the view that an address spells.
   * @type {(session: Session, source: Source, recording: string | null, address: string) => void}
   */
  load(session, source, recording, address) {
    this.#show({ session, source, recording, draft: null, refusal: null, notice: null }, address);
  }

  /** Goes to the view that an address spells. @param {string} address */
  restore(address) {
    this.#show({}, address);
  }

  /**
   * With no frame in the address, a recording plays from its start, and a chat is paused at its end. A conversation
   * that was searched for a concept is paused where that is strongest.
   * @type {(patch: Partial<Store["state"]>, address: string) => void}
   */
  #show(patch, address) {
    const { session, source } = { ...this.store.state, ...patch };
    if (!session) return;
    const isChat = source?.kind === "chat";
    // What a chat opens with changes as it grows, and its earlier addresses must keep their meaning.
    const { view, problem } = readView(session, address, isChat ? DEFAULT_VIEW : openingView(session));
    // Indexes the text now, so that the first long seek does not have to.
    if (view.leaf) historyOf(view.leaf);
    this.#leaveBranch();
    this.store.update({ ...patch, ...view, mode: "paused" });
    if (problem) this.store.complain(problem);
    this.#isSteered = view.cursor !== null;
    if (view.cursor) return;
    const hit = !isChat && view.leaf && view.view !== "why" && bestWatchedPlace(this.store.lensView, view.leaf);
    if (hit) return this.seek(hit);
    this.#moveTo(isChat ? Number.POSITIVE_INFINITY : 0);
    if (!isChat) this.store.update({ mode: "playing" });
  }

  #leaveBranch() {
    const { leaf } = this.store.state;
    if (leaf) for (const turn of pathTo(leaf)) this.#visited.set(turn, leaf);
  }

  /**
   * The change of state that shows the branch through a turn: the one that was last on show, or else the newest.
   * @param {Turn} turn
   */
  #branchThrough(turn) {
    this.#leaveBranch();
    return { leaf: newestLeaf(this.#visited.get(turn) ?? turn), span: null };
  }

  /**
   * Pauses at a position, changing branch if it lies on another.
   * @param {Position} cursor
   */
  seek(cursor) {
    const { leaf } = this.store.state;
    this.#steer();
    const onBranch = pathTo(leaf).includes(cursor.turn);
    this.store.update({ cursor, mode: "paused", ...(!onBranch && this.#branchThrough(cursor.turn)) });
  }

  /** @param {number} stop */
  seekStop(stop) {
    this.#steer();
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
    this.#steer();
    this.store.update({ ...this.#branchThrough(turn), cursor: null, mode: "paused" });
    const chapter = this.store.timeline.chapters.find((candidate) => candidate.turn === turn);
    if (chapter) this.#moveTo(chapter.first + chapter.count - 1);
  }

  /**
   * Plays a turn that has just opened, as soon as it has a frame to show.
   * @param {Turn} leaf
   */
  cue(leaf) {
    this.#isSteered = false;
    const mode = this.store.state.mode === "live" ? "live" : "playing";
    this.store.update({ ...this.#branchThrough(leaf), cursor: null, cause: null, effect: null, sweep: null, mode });
  }

  get isMoving() {
    const { mode, running } = this.store.state;
    return mode === "playing" || (mode === "live" && running !== null);
  }

  /** Whether playback has ended by itself, and the cursor is still where that left it. */
  get isResting() {
    return this.store.state.mode === "paused" && this.#rest !== null && this.#rest === this.store.state.cursor;
  }

  toggle() {
    if (this.isMoving) return this.store.update({ mode: "paused" });
    if ((this.#atEnd() || this.isResting) && !this.store.busy) {
      this.#isSteered = false;
      this.#moveTo(0);
    }
    this.store.update({ mode: "playing" });
  }

  goLive() {
    const { running, leaf, recording, source, session } = this.store.state;
    const newest = source?.kind === "endpoint" ? session?.turns.at(-1) : recording === null && running;
    this.store.update({ mode: "live", leaf: newest || leaf, cursor: null });
  }

  /** Ends playback that nobody has steered, since a whole conversation would take minutes to play. */
  skipToRest() {
    if (this.store.state.mode === "playing" && !this.#isSteered) this.#comeToRest();
  }

  /** @param {number} by Places along `SPEEDS`. */
  changeSpeed(by) {
    const { speed } = this.store.state;
    this.store.update({ speed: SPEEDS[SPEEDS.indexOf(speed) + by] ?? speed });
  }

  #steer() {
    [this.#isSteered, this.#rest] = [true, null];
  }

  /** Ends playback on the last turn's most telling moment. Going back there would hide a held reply again. */
  #comeToRest() {
    const { state, view, lensView, explained } = this.store;
    const turn = state.cursor?.turn;
    const stays = this.#isSteered || state.preferences.holdReply || !state.cursor;
    const moment =
      view === "why" ? explained : turn && (bestWatchedPlace(lensView, turn) ?? tellingMoment(lensView, turn));
    this.#rest = (!stays && moment) || state.cursor;
    this.store.update({ mode: "paused", cursor: this.#rest });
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
    else if (running !== leaf) this.#comeToRest();
  }
}
