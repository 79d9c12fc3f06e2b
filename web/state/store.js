// Everything that the page shows is a function of this state. It knows nothing of the DOM.
/** @import { ConversationInfo, Error as Refusal, Hello, Status } from "../generated/protocol" */
/** @import { Draft } from "./edits.js" */
/** @import { Depth, LensName } from "./lens-view.js" */
/** @import { Question } from "./questions.js" */
/** @import { Position, Turn } from "./session.js" */

import { pairOf } from "./comparison.js";
import { isCompound } from "./concepts.js";
import { editsOf } from "./edits.js";
import { countBefore } from "./lists.js";
import { subjectOf } from "./lookup.js";
import { memo } from "./memo.js";
import { Session, sameInstrument } from "./session.js";
import { buildTimeline, isFoldable } from "./timeline.js";
import { DEFAULT_VIEW } from "./view-state.js";
import { tokenNamed, wordOfToken } from "./vocabulary.js";
import { tokenToExplain } from "./why.js";
import { wordRecords } from "./words.js";

/**
 * The server, as far as we know.
 * @typedef {object} Link
 * @property {"none" | "connecting" | "loading" | "ready" | "failed" | "lost"} stage
 * @property {Hello} [hello]
 * @property {Status} [status]
 * @property {string} [error]
 * @property {boolean} [silent] The socket is open, but the server does not answer.
 */

/**
 * Where the session on show came from. The id is a chat's in the archive, a recording's address, or a file's own.
 * A `demo` plays while the model is getting ready, and an `endpoint` conversation is another client's.
 * @typedef {{kind: "chat" | "url" | "page" | "file" | "demo" | "endpoint", id: string}} Source
 */

export const DEFAULT_PREFERENCES = {
  /** @type {"dark" | "light" | null} Null follows the system. */
  theme: null,
  calligrams: true,
  holdReply: false,
  guideSeen: false,
};

export const DEFAULT_SETTINGS = {
  /** @type {number | null} Null leaves it to the server, which gives reasoning room of its own. */
  max_tokens: null,
  temperature: 0.8,
  top_p: 0.95,
  /** @type {number | null} */
  seed: null,
  system: "",
  raw: false,
  thinking: false,
};

const ANNOUNCE_EVERY_MS = 100;

const NO_LENS_VIEW = new Session({ type: "hello", model: "", n_layers: 0, layers: [] }).lensView("main", "english");

function initialState() {
  return {
    session: /** @type {Session | null} */ (null),
    /** The name of the recording on show, or null for a chat of one's own. */
    recording: /** @type {string | null} */ (null),
    source: /** @type {Source | null} */ (null),
    ...DEFAULT_VIEW,
    /** `playing` keeps a readable pace; `live` stays on the newest frame. */
    mode: /** @type {"paused" | "playing" | "live"} */ ("paused"),
    speed: 1,
    draft: /** @type {Draft | null} */ (null),
    presenting: false,
    panel: /** @type {"chat" | "mind" | "ledger" | "words"} */ ("chat"),
    preferences: DEFAULT_PREFERENCES,
    settings: DEFAULT_SETTINGS,
    link: /** @type {Link} */ ({ stage: "none" }),
    /** A message that was sent, and whose turn has not opened yet. */
    pending: /** @type {{text: string, queued: boolean} | null} */ (null),
    /** The next message follows this many messages of a written turn, and not the end of the branch. */
    branchPoint: /** @type {{turn: Turn, count: number} | null} */ (null),
    /** The endpoint's conversations, newest first. It is null unless the server records them. */
    conversations: /** @type {ConversationInfo[] | null} */ (null),
    /** The turn that the model is working on for this page. */
    ownTurn: /** @type {Turn | null} */ (null),
    /** The turn that it is working on in the endpoint's conversation that is being followed. */
    streaming: /** @type {Turn | null} */ (null),
    /** Whichever of the two belongs with what is on show. `update` sets it. */
    running: /** @type {Turn | null} */ (null),
    /** Its progress through history that has to be computed again before its first frame. */
    catchingUp: /** @type {Status | null} */ (null),
    /** The question that the model is working on. */
    asking: /** @type {{question: Question, status: Status | null} | null} */ (null),
    /** The last question that it refused, or with no question the edit in the draft. */
    refusal: /** @type {{question: Question | null, error: Refusal} | null} */ (null),
    /** How far the server has got with the terrain, which it builds between questions. */
    terrainStatus: /** @type {Status | null} */ (null),
    notice: /** @type {{text: string, isError: boolean} | null} */ (null),
  };
}

/** @typedef {ReturnType<typeof initialState>} State */

export class Store {
  state = initialState();
  /** @type {(() => void)[]} */
  #listeners = [];
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #announcement;
  #timeline = memo(
    /** @type {(leaf: Turn | null, all: boolean, kept: Position | null, version?: number) => ReturnType<buildTimeline>} */
    (leaf, all, kept, _version) => buildTimeline(leaf, all, kept),
  );
  #records = memo(wordRecords);
  #pair = memo((/** @type {Session} */ session, /** @type {Turn} */ turn, /** @type {number} */ _turns) =>
    pairOf(session, turn),
  );
  #matches = memo(sameInstrument);
  #subject = memo(subjectOf);
  #revealed = memo((/** @type {Position[]} */ stops, /** @type {Position | null} */ _cursor) =>
    stops.filter((position) => !this.holds(position)),
  );

  /** @param {() => void} listener */
  subscribe(listener) {
    this.#listeners.push(listener);
  }

  /** @param {Partial<State>} [patch] Empty when only the session has grown. */
  update(patch) {
    const { leaf } = this.state;
    this.state = { ...this.state, ...patch };
    this.state.running = this.state.source?.kind === "endpoint" ? this.state.streaming : this.state.ownTurn;
    if (this.state.leaf !== leaf) this.state.branchPoint = null;
    // Only the grid shows a block, and one that cannot be seen must narrow nothing.
    if (this.state.view !== "grid") this.state.span = null;
    for (const listener of this.#listeners) listener();
  }

  /** Says soon that the session has grown. Redrawing for every frame would take the model's cores. */
  announceFrames() {
    this.#announcement ??= setTimeout(() => {
      this.#announcement = undefined;
      this.update();
    }, ANNOUNCE_EVERY_MS);
  }

  /** @param {Partial<State["preferences"]>} patch */
  prefer(patch) {
    this.update({ preferences: { ...this.state.preferences, ...patch } });
  }

  /** @param {string} text */
  complain(text) {
    this.update({ notice: { text, isError: true } });
  }

  get timeline() {
    const { leaf, showTemplate, cursor, session } = this.state;
    const kept = !showTemplate && cursor && isFoldable(cursor) ? cursor : null;
    return this.#timeline(leaf, showTemplate, kept, session?.version);
  }

  /** The cursor's place among the timeline's stops, or -1. */
  get stop() {
    const { cursor } = this.state;
    return cursor ? countBefore(this.timeline.stops, (position) => position.index < cursor.index) : -1;
  }

  get records() {
    return this.#records(this.lensView, this.revealed);
  }

  /** Whether "Hold the reply" hides this token, because playback has not reached it. @param {Position} position */
  holds({ reading, index }) {
    const { preferences, cursor } = this.state;
    return preferences.holdReply && !reading && index > (cursor?.index ?? -1);
  }

  /** The timeline's stops without those that are held. */
  get revealed() {
    const { stops } = this.timeline;
    return this.state.preferences.holdReply ? this.#revealed(stops, this.state.cursor) : stops;
  }

  /** The turn that the cursor is in, or is about to be. */
  get turn() {
    return this.state.cursor?.turn ?? this.state.leaf;
  }

  /** That turn and its run with other edits, if it has one. */
  get pair() {
    const { session } = this.state;
    return session && this.turn && this.#pair(session, this.turn, session.turns.length);
  }

  get canCompare() {
    return this.pair !== null || editsOf(this.turn).length > 0;
  }

  /** The view on the stage. */
  get view() {
    const { session, view } = this.state;
    return !session || (view === "compare" && !this.canCompare) ? "cloud" : view;
  }

  /** The layers that the view on the stage shows. @returns {Depth} */
  get depth() {
    const { depth, layer } = this.state;
    if (this.view === "terrain") return layer === null ? "shown" : "all";
    return this.view === "grid" || this.view === "paths" ? depth : "shown";
  }

  /** The token of a reply that the Why view and its figure explain. */
  get explained() {
    return tokenToExplain(this.state.cursor, this.state.mode === "paused");
  }

  /** What the inspector is on. */
  get subject() {
    const { word, token, vocabulary, pins } = this.state;
    return word === null ? null : this.#subject(word, token, vocabulary, pins);
  }

  /**
   * Opens the inspector on a word or on a raw token. By default it is an entry of the chosen vocabulary.
   * @type {(name: string, isToken?: boolean) => void}
   */
  inspect(name, isToken = this.state.vocabulary === "tokens") {
    const token = isToken ? name : tokenNamed(name);
    const word =
      token === null
        ? isCompound(name)
          ? name
          : name.toLowerCase()
        : this.state.vocabulary === "tokens"
          ? token
          : wordOfToken(token);
    this.update({ word, token, mode: "paused" });
  }

  /** The chosen lens and vocabulary. */
  get lensView() {
    const { session, lens, vocabulary } = this.state;
    return session?.lensView(lens, vocabulary) ?? NO_LENS_VIEW;
  }

  /** The lens that is shown side by side with it, if any. */
  get beside() {
    const { session, beside, vocabulary } = this.state;
    const lensView = beside && session?.lensView(beside, vocabulary);
    return lensView && lensView !== this.lensView ? lensView : null;
  }

  /** The lenses on show. */
  get lenses() {
    return this.beside ? [this.lensView, this.beside] : [this.lensView];
  }

  /** Whether a server is there that can answer questions about the session on show. */
  get hasModel() {
    const { link, session } = this.state;
    return (
      link.stage === "ready" &&
      !!link.hello?.lenses &&
      !!session?.hello.lenses &&
      this.#matches(session.hello, link.hello, "main")
    );
  }

  /** @param {LensName} [lens] */
  canAsk(lens = "main") {
    const { link, session } = this.state;
    return this.hasModel && !!session && !!link.hello && sameInstrument(session.hello, link.hello, lens);
  }

  get busy() {
    return this.state.pending !== null || this.state.ownTurn !== null;
  }
}
