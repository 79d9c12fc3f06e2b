// Where a figure's numbers come from, as sentences for its caption and as columns for its table.
/** @import { Intervention } from "../generated/protocol" */
/** @import { LensView } from "../state/lens-view.js" */
/** @import { Position, Session, Turn } from "../state/session.js" */
/** @import { Subject } from "./figure.js" */
import { editsOf } from "../state/edits.js";
import { isExtrapolated } from "../state/readout.js";
import { editName, editScope, lensLabel, tokenLabel, VOCABULARY_NAMES } from "../views/format.js";
import { clip } from "./paper.js";

const QUOTE_ROOM = 900;
const TOKEN_ROOM = 120;
const CONTEXT_TOKENS = 8;
const SHORT_HASH = 8;

/** Text on one line, with its line breaks made visible. @param {string} content */
export const oneLine = (content) => content.replace(/\r?\n/g, "↵").replaceAll("\t", "⇥");

/** @param {Position} position */
export const quotedToken = (position) => `“${clip(tokenLabel(position), TOKEN_ROOM)}”`;

/** @param {Position} position */
export function tokenSentence(position) {
  const { turn, step, frame, reading } = position;
  const before = turn.positions
    .slice(Math.max(0, step + 1 - CONTEXT_TOKENS), step + 1)
    .filter((other) => other.reading === reading);
  const part = reading ? (turn.user.messages && frame.role ? `${frame.role} message` : "prompt") : "reply";
  const place = `${frame.pos == null ? "" : `position ${frame.pos}, `}in the ${part}`;
  const context = clip(oneLine(before.map(({ text }) => text).join("")).trim(), QUOTE_ROOM);
  return `The token is ${quotedToken(position)} (${place})${before.length > 1 ? `, the last of “${context}”` : ""}.`;
}

/** @param {Intervention[]} edits */
export const editsLabel = (edits) =>
  edits.map((edit) => `${editName(edit)} (${editScope(edit).replaceAll(" · ", ", ")})`).join("; ");

/** @type {(session: Session, lensView: LensView) => string} */
export const lensName = ({ hello }, { lens }) => lensLabel(hello, lens);

/** @type {(session: Session, lensView: LensView) => string} */
function lensPhrase(session, lensView) {
  const { approximate, source, kind, sha256 } = lensView.info ?? {};
  const details = [
    approximate && "an approximate J-lens",
    source !== kind && source,
    sha256 && `SHA-256 ${sha256.slice(0, SHORT_HASH)}`,
  ].filter(Boolean);
  return `${lensName(session, lensView)}${details.length ? ` (${details.join(", ")})` : ""}`;
}

/** Says what the model was given, and how. @param {Turn} turn */
function promptSentences({ user: { text, settings, history }, parent }) {
  const quoted = (/** @type {string} */ content) => `“${clip(oneLine(content), QUOTE_ROOM)}”`;
  const isFollowUp = history?.length || (parent && !settings?.raw);
  return [
    !!settings?.system && `System prompt: ${quoted(settings.system)}.`,
    `Prompt: ${quoted(text)}${settings?.raw ? ", as raw text" : ""}${isFollowUp ? ", after earlier turns" : ""}.`,
    settings?.thinking && "Thinking mode was on.",
  ];
}

/**
 * The closing sentences of every caption.
 * @param {Subject} subject
 * @param {LensView[]} lenses
 * @param {Position[]} positions Those that were read through the lenses.
 * @param {Turn} [turn]
 * @param {Intervention[]} [edits]
 */
export function provenance({ session, cursor }, lenses, positions, turn = cursor.turn, edits = editsOf(turn)) {
  const { model, revision, quantization } = session.hello;
  const outside = lenses.find((lensView) => positions.some((position) => isExtrapolated(lensView, position)));
  const fitted =
    outside && `The ${lensName(session, outside)} was fitted on positions ${outside.info?.positions?.join("–")}`;
  return [
    ...promptSentences(turn),
    edits.length > 0 && `Edits: ${editsLabel(edits)}.`,
    fitted &&
      `${fitted}; ${positions.length > 1 ? "readings outside them are extrapolations" : "this reading is an extrapolation"}.`,
    `Model: ${model}${revision ? `, revision ${revision.replace(/^local-/, "").slice(0, SHORT_HASH)}` : ""}${quantization ? `, quantised to ${quantization}` : ""}.`,
    `${lenses.length > 1 ? "Lenses" : "Lens"}: ${lenses.map((lensView) => lensPhrase(session, lensView)).join("; ")}.`,
  ];
}

/** @type {(subject: Subject, lensView: LensView, filtered?: boolean) => string} */
export function vocabularySentence({ store }, { vocabulary }, filtered = store.state.unspokenOnly) {
  const only = filtered ? ", unspoken ones only" : "";
  return `Vocabulary: ${VOCABULARY_NAMES[vocabulary].replace(/^(All|Raw)/, (word) => word.toLowerCase())}${only}.`;
}

/**
 * The first columns of every table. Turns count from 1 and frames from 0, as in the page.
 * @type {(session: Session, lensView: LensView, position: Position | undefined) => import("./figure.js").Row}
 */
export const placeColumns = (session, lensView, position) => ({
  model: session.hello.model,
  lens: lensName(session, lensView),
  turn: position && position.turn.index + 1,
  frame: position?.index,
  pos: position?.frame.pos,
  token: position?.text,
});
