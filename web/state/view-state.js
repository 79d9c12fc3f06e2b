// The view state is everything besides the session that decides what the page shows. An address spells all of it, so a
// link, a reload and Back restore the same value.
/** @import { Span } from "./grid.js" */
/** @import { Depth, LensName, VocabularyName } from "./lens-view.js" */
/** @import { Position, Session, Turn } from "./session.js" */
import { isRead } from "./conversation.js";
import { vocabularyOf } from "./lens-view.js";
import { watchedWords, withPins } from "./selection.js";
import { newestLeaf, pathTo } from "./session.js";

export const VIEWS = /** @type {const} */ (["cloud", "grid", "paths", "terrain", "compare", "why"]);

/** The part that points into one session. */
export const NO_PLACE = {
  /** The last turn of the branch on show. */
  leaf: /** @type {Turn | null} */ (null),
  cursor: /** @type {Position | null} */ (null),
  /** The block that was dragged out on the grid. */
  span: /** @type {Span | null} */ (null),
  /** The word in the inspector. */
  word: /** @type {string | null} */ (null),
  /** The raw token that was clicked to choose that word, if one was. */
  token: /** @type {string | null} */ (null),
  /** The word that Why tells of. Null is the leading one. */
  cause: /** @type {string | null} */ (null),
  /** The effect and the sweep that Compare shows, by `resultKey`. Null is the newest. */
  effect: /** @type {string | null} */ (null),
  sweep: /** @type {string | null} */ (null),
};

export const DEFAULT_VIEW = {
  ...NO_PLACE,
  view: /** @type {(typeof VIEWS)[number]} */ ("cloud"),
  lens: /** @type {LensName} */ ("main"),
  /** The lens to show side by side with it. */
  beside: /** @type {LensName | null} */ (null),
  vocabulary: /** @type {VocabularyName} */ ("english"),
  /** Which layers the grid and the paths show. */
  depth: /** @type {Depth} */ ("shown"),
  /** What the paths plot. */
  measure: /** @type {"rank" | "p" | "score"} */ ("rank"),
  /** What Compare shows under the answer. */
  tab: /** @type {"thoughts" | "sweep"} */ ("thoughts"),
  /** The layer that the terrain holds. */
  layer: /** @type {number | null} */ (null),
  /** The watched words. */
  pins: /** @type {string[]} */ ([]),
  unspokenOnly: false,
  showTemplate: false,
  zoomed: false,
};

/** @typedef {typeof DEFAULT_VIEW} ViewState */

const LENSES = ["main", "logit", "second"];
const CHOICES = {
  view: VIEWS,
  lens: LENSES,
  beside: LENSES,
  vocabulary: ["english", "words", "tokens"],
  depth: ["shown", "all"],
  measure: ["rank", "p", "score"],
  tab: ["thoughts", "sweep"],
};
const SWITCHES = /** @type {const} */ ([
  ["unspoken", "unspokenOnly"],
  ["template", "showTemplate"],
  ["zoom", "zoomed"],
]);
const TEXTS = /** @type {const} */ (["word", "cause", "effect", "sweep"]);

/**
 * What a session opens with where its address says nothing else.
 * @type {(session: Session) => ViewState}
 */
export function openingView(session) {
  const last = session.turns.at(-1);
  const vocabulary = last ? vocabularyOf(last) : "english";
  const usual = last && isRead(last) && last.user.spellings?.length ? "paths" : "cloud";
  const view = last?.user.baseline != null ? "compare" : last?.answers.whys.length ? "why" : usual;
  return { ...DEFAULT_VIEW, view, vocabulary, pins: withPins([], watchedWords(session)) };
}

/**
 * Spells the view as the part of an address after #. It leaves out only what would be read back the same anyway.
 * @param {Session} session
 * @param {ViewState} state
 * @param {boolean} [mayGrow] Whether newer branches may come, so that this one has to be named even if it is the newest.
 */
export function spellView(session, state, mayGrow = false) {
  const { leaf, cursor, span, word, token, layer, pins } = state;
  const opening = openingView(session);
  const parameters = new URLSearchParams(cursor ? { frame: `${cursor.index}` } : {});
  const newest = cursor ? newestLeaf(cursor.turn) : session.turns.at(-1);
  if (leaf?.user.turn && (mayGrow || leaf !== newest)) parameters.set("branch", leaf.user.turn);
  for (const name of /** @type {(keyof typeof CHOICES)[]} */ (Object.keys(CHOICES))) {
    if (state[name] !== opening[name] || state[name] !== DEFAULT_VIEW[name]) parameters.set(name, `${state[name]}`);
  }
  for (const [name, field] of SWITCHES) if (state[field]) parameters.set(name, "1");
  if (layer !== null) parameters.set("layer", `${layer}`);
  if (span) parameters.set("block", [span.first.index, span.last.index, ...(span.layers ?? [])].join("-"));
  for (const pin of pins.length || !opening.pins.length ? pins : [""]) parameters.append("pin", pin);
  for (const name of TEXTS) if (state[name] !== null) parameters.set(name, state[name]);
  if (word !== null && token !== usualToken(state)) parameters.set("spelling", token ?? "");
  return `${parameters}`;
}

/** Among raw tokens, the inspected word is a token unless the address says otherwise. @param {ViewState} state */
const usualToken = ({ word, vocabulary }) => (vocabulary === "tokens" ? word : null);

/** @type {(text: string | null) => number | null} */
const wholeNumber = (text) => (/^\d+$/.test(text ?? "") ? Number(text) : null);

/** @type {(session: Session, text: string | null) => Span | null} */
function readSpan({ positions }, text) {
  const [from, to, low, high] = (text ?? "").split("-").map(wholeNumber);
  const [first, last] = [positions[from ?? -1], positions[to ?? -1]];
  if (!first || first.turn !== last?.turn || first.index > last.index) return null;
  return { first, last, layers: low != null && high != null ? [low, high] : null };
}

/**
 * The whole view that an address stands for. Values that mean nothing are ignored. With no frame, it has no cursor.
 * @param {Session} session
 * @param {string} address The part after #.
 * @param {ViewState} usual The view to take whatever the address leaves out from.
 * @returns {{view: ViewState, problem: string | null}}
 */
export function readView(session, address, usual) {
  const parameters = new URLSearchParams(address);
  const view = { ...usual, layer: wholeNumber(parameters.get("layer")) };
  for (const [name, choices] of Object.entries(CHOICES)) {
    const chosen = choices.find((choice) => choice === parameters.get(name));
    if (chosen) Object.assign(view, { [name]: chosen });
  }
  for (const [name, field] of SWITCHES) view[field] = parameters.get(name) === "1";
  for (const name of TEXTS) view[name] = parameters.get(name) || null;
  view.token = parameters.has("spelling") ? parameters.get("spelling") || null : usualToken(view);
  view.span = readSpan(session, parameters.get("block"));
  if (parameters.has("pin")) view.pins = withPins([], parameters.getAll("pin"));

  const { positions, turns, turnsById } = session;
  const frame = positions.length ? parameters.get("frame") : null;
  const position = positions[wholeNumber(frame) ?? -1];
  const cursor = frame === null ? null : (position ?? positions[positions.length - 1]);
  const through = turnsById.get(parameters.get("branch") ?? "") ?? cursor?.turn ?? turns.at(-1);
  view.leaf = through ? newestLeaf(through) : null;
  // The branch decides which edits are in force, so it wins over a frame that lies on another.
  view.cursor = cursor && pathTo(view.leaf).includes(cursor.turn) ? cursor : null;
  const problem =
    cursor && !position ? `There is no frame ${frame}: they run from 0 to ${positions.length - 1}.` : null;
  return { view, problem };
}
