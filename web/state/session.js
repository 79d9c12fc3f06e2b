// A session: the server's events, and the tree of turns that they describe. It holds measurements only.
/** @import { Done, Frame, Hello, Protocol, Terrain, User } from "../generated/protocol" */
/** @import { Answer } from "./answers.js" */
/** @import { LensName, VocabularyName } from "./lens-view.js" */
import { Answers, supersedes } from "./answers.js";
import { LensView } from "./lens-view.js";
import { entryOf } from "./lists.js";

/** @typedef {Protocol["event"]} SessionEvent */

/**
 * A frame in its place.
 * @typedef {object} Position
 * @property {number} index Among the file's frames, from 0.
 * @property {number} step Among the turn's frames.
 * @property {Turn} turn
 * @property {Frame} frame
 * @property {string} text The token's text.
 * @property {boolean} reading
 * @property {boolean} template
 * @property {boolean} spoken Whether it is the assistant's: in the reply, or in a written conversation.
 */

/**
 * @typedef {object} Turn
 * @property {number} index Among the file's turns, from 0.
 * @property {User} user
 * @property {Turn | null} parent
 * @property {Turn[]} children
 * @property {Turn | null} baseline The turn that this one reruns with other edits.
 * @property {Position[]} positions
 * @property {string} reply Everything that the model wrote, with any reasoning and its markers.
 * @property {Done | null} done Null while the turn runs, and for good if it was interrupted.
 * @property {string | null} error
 * @property {Answers} answers
 * @property {boolean} inMessage For recordings with no template flags: whether the tokens are now message text.
 */

const MARKER = /^(<\|.*\|>|<\/?think>)$/;

/**
 * Whether the event answers a question, and so stands between turns.
 * @param {SessionEvent} event
 * @returns {event is Answer | Terrain}
 */
export const isAnswer = (event) =>
  ["reading", "watched", "effect", "sweep", "why", "decomposition", "completions", "terrain"].includes(event.type);

export class Session {
  /** @type {Terrain | null} */
  terrain = null;
  /** Grows with every event, even one that takes the place of another. */
  version = 0;
  /** @type {Map<string, LensView>} */
  #lensView = new Map();

  /** @param {Hello} hello */
  constructor(hello) {
    this.hello = hello;
    /** @type {SessionEvent[]} */
    this.events = [hello];
    /** @type {Position[]} */
    this.positions = [];
    /** @type {Turn[]} */
    this.turns = [];
    /** @type {Turn[]} */
    this.roots = [];
    /** @type {Map<string, Turn>} */
    this.turnsById = new Map();
  }

  /** @param {SessionEvent[]} events Starting with `hello`. */
  static from(events) {
    const session = new Session(/** @type {Hello} */ (events[0]));
    for (const event of events.slice(1)) session.add(event);
    return session;
  }

  /** @param {SessionEvent} event */
  add(event) {
    this.version += 1;
    if (supersedes(event, this.events.at(-1))) this.events.pop();
    this.events.push(event);
    const turn = this.turns.at(-1);
    if (event.type === "user") this.#open(event);
    else if (event.type === "terrain") this.terrain = event;
    else if (isAnswer(event)) this.turnsById.get(event.turn)?.answers.add(event);
    else if (!turn || turn.done) return;
    else if (event.type === "frame") this.#record(turn, event);
    else if (event.type === "error") turn.error = event.message;
    else if (event.type === "done") Object.assign(turn, { done: event, reply: event.text });
  }

  /**
   * Always the same object for the same pair. A lens that the session does not have gives the main one.
   * @type {(lens: LensName, vocabulary: VocabularyName) => LensView}
   */
  lensView(lens, vocabulary) {
    const known = this.hello.lenses?.some(({ name }) => name === lens) ? lens : "main";
    return entryOf(this.#lensView, `${known} ${vocabulary}`, () => new LensView(this, known, vocabulary));
  }

  /**
   * Takes over the lenses of a server with the same model, as `load_session` does, if this recording lists none.
   * Returns whether it did.
   * @param {Hello} server
   */
  borrowLenses(server) {
    const { lenses, band, strengths } = server;
    if (this.hello.lenses || !lenses || !sameInstrument(this.hello, server, "main")) return false;
    this.hello = this.events[0] = { ...this.hello, lenses, band, strengths };
    this.#lensView.clear();
    return true;
  }

  /** @param {Turn} turn */
  siblingsOf(turn) {
    return turn.parent?.children ?? this.roots;
  }

  /** @param {User} user */
  #open(user) {
    const parent = (user.turn ? this.turnsById.get(user.parent ?? "") : this.turns.at(-1)) ?? null;
    /** @type {Turn} */
    const turn = {
      index: this.turns.length,
      user,
      parent,
      children: [],
      baseline: this.turnsById.get(user.baseline ?? "") ?? null,
      positions: [],
      reply: "",
      done: null,
      error: null,
      answers: new Answers(),
      inMessage: true,
    };
    turn.answers.spell(user.spellings ?? []);
    this.turns.push(turn);
    this.siblingsOf(turn).push(turn);
    if (user.turn) this.turnsById.set(user.turn, turn);
  }

  /** @type {(turn: Turn, frame: Frame) => void} */
  #record(turn, frame) {
    const reading = frame.phase === "reading";
    const text = (reading ? frame.tok : frame.out) ?? "";
    const template = frame.template ?? (frame.pos == null && looksLikeTemplate(turn, text, reading));
    const position = {
      index: this.positions.length,
      step: turn.positions.length,
      turn,
      frame,
      text,
      reading,
      template,
      spoken: !reading || (!!turn.user.messages && frame.role === "assistant" && !template),
    };
    this.positions.push(position);
    turn.positions.push(position);
    if (!reading) turn.reply += text;
  }
}

/**
 * The original Subtext does not flag template tokens, so follow its model's ChatML markers.
 * sublens/protocol/highlights.py has the same rule.
 * @type {(turn: Turn, text: string, reading: boolean) => boolean}
 */
function looksLikeTemplate(turn, text, reading) {
  const [marker, role, last] = [3, 2, 1].map((back) => turn.positions[turn.positions.length - back]);
  const afterUserRole = marker?.text === "<|im_start|>" && role.text === "user";
  if (afterUserRole || (!reading && last?.reading)) turn.inMessage = true;
  if (text.startsWith("<|") && MARKER.test(text)) turn.inMessage = false;
  return !turn.inMessage || MARKER.test(text);
}

/**
 * The turns from the start of the conversation to this one.
 * @param {Turn | null} leaf
 */
export function pathTo(leaf) {
  const path = [];
  for (let turn = leaf; turn; turn = turn.parent) path.push(turn);
  return path.reverse();
}

/**
 * The end of the newest branch that runs through this turn.
 * @param {Turn} turn
 */
export function newestLeaf(turn) {
  let leaf = turn;
  while (leaf.children.length) leaf = leaf.children[leaf.children.length - 1];
  return leaf;
}

/** @param {Hello["lens"]} info */
function lensIdentity(info) {
  // Each machine fits the quick lens for itself, and rounding gives each copy another hash.
  if (info?.kind === "quick" && info.source === "quick") return `quick (recipe ${info.recipe ?? 1})`;
  return info && `${info.kind} ${info.sha256?.slice(0, 12) ?? info.source}`;
}

/**
 * The first thing that makes their readouts differ, through one lens if it is named and else through all.
 * The type of arithmetic counts, and a lens file's name does not, as in sublens/protocol/comparison.py.
 * @type {(a: Hello, b: Hello, through?: LensName) => [name: string, inA: string, inB: string] | undefined}
 */
export function instrumentDifference(a, b, through = "second") {
  const [first, second] = [a, b].map(({ model, revision, quantization, dtype, layers, lens, lenses }) => {
    const other = through === "second" ? lenses?.find(({ name }) => name === "second")?.info : null;
    const values = { model, revision, quantization, dtype, lens: lensIdentity(lens), layers: layers.join(", ") };
    return Object.entries({ ...values, "second lens": lensIdentity(other) }).map(([name, one]) => [
      name,
      one ?? "none",
    ]);
  });
  const at = first.findIndex(([, value], i) => value !== second[i][1]);
  return at < 0 ? undefined : [first[at][0], first[at][1], second[at][1]];
}

/** Whether readouts from the two may share a session. @type {(a: Hello, b: Hello, through?: LensName) => boolean} */
export const sameInstrument = (a, b, through) => !instrumentDifference(a, b, through);

/** @param {Turn} turn */
const textSize = (turn) => turn.positions.length + (turn.done ? 1 : 0);

/**
 * Computes something about a turn once, and again whenever the turn has grown.
 * @template T
 * @param {(turn: Turn) => T} compute
 * @returns {(turn: Turn) => T}
 */
export function perTurn(compute, sizeOf = textSize) {
  /** @type {WeakMap<Turn, {size: number, value: T}>} */
  const cache = new WeakMap();
  return (turn) => {
    const size = sizeOf(turn);
    let entry = cache.get(turn);
    if (entry?.size !== size) {
      entry = { size, value: compute(turn) };
      cache.set(turn, entry);
    }
    return entry.value;
  };
}

/**
 * The same for a turn as seen through a lens and a vocabulary, which also changes with every answer.
 * @template T
 * @param {(lensView: LensView, turn: Turn) => T} compute
 * @returns {(lensView: LensView, turn: Turn) => T}
 */
export function perReadout(compute) {
  /** @type {WeakMap<LensView, (turn: Turn) => T>} */
  const caches = new WeakMap();
  /** @param {Turn} turn */
  const sizeOf = (turn) => textSize(turn) + turn.answers.count;
  return (lensView, turn) => entryOf(caches, lensView, () => perTurn((one) => compute(lensView, one), sizeOf))(turn);
}
