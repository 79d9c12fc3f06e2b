// The question that would fill in what a turn lacks, or null if it lacks nothing.
/** @import { AskComplete, AskDecompose, AskEffect, AskRead, AskSweep, AskTerrain, AskWatch, AskWhy, Source } from "../generated/protocol" */
/** @import { Depth, LensView } from "./lens-view.js" */
/** @import { Position, Turn } from "./session.js" */
import { editsOf, isMix } from "./edits.js";
import { vocabularyOf } from "./lens-view.js";
import { perReadout } from "./session.js";
import { whyOf } from "./why.js";

/** @typedef {AskRead | AskWatch | AskEffect | AskSweep | AskWhy | AskDecompose | AskComplete | AskTerrain} Question */

// Short questions let what is on screen, and the next chat, go first.
const MOST_READ = { shown: 64, all: 16 };
const MOST_WATCHED = 512;

/**
 * Recordings from before turns kept their token ids cannot be computed again.
 * @param {Turn} turn
 */
export const hasSource = ({ user, positions: [first] }) =>
  user.turn != null && first?.frame.id != null && first.frame.pos === (user.before?.length ?? 0);

/** @type {(turn: Turn) => Source} */
export function sourceOf(turn) {
  const { user, positions } = turn;
  const edits = editsOf(turn);
  const before = user.before ?? [];
  const ids = /** @type {Source["ids"]} */ ([...before, ...positions.map(({ frame }) => frame.id)]);
  const reply = user.reply_start ?? before.length + positions.filter(({ reading }) => reading).length;
  const message = positions.find(({ template, frame }) => !template && frame.role !== "system")?.frame.pos;
  return { ids, start: before.length, reply, message, interventions: edits.length ? edits : undefined };
}

/**
 * The first unbroken run of one turn's positions that lack something.
 * @param {Position[]} positions
 * @param {(position: Position) => boolean} lacks
 * @param {number} most
 */
function firstGap(positions, lacks, most) {
  const start = positions.findIndex((position) => hasSource(position.turn) && lacks(position));
  if (start < 0) return null;
  const first = positions[start];
  let last = first;
  for (const position of positions.slice(start + 1, start + most)) {
    if (position.turn !== first.turn || position.step !== last.step + 1 || !lacks(position)) break;
    last = position;
  }
  return { first, range: { turn: `${first.turn.user.turn}`, from_pos: first.frame.pos, to_pos: last.frame.pos } };
}

/**
 * @param {Position[]} positions In the order in which they are wanted.
 * @param {LensView} lensView
 * @param {{depth?: Depth, cells?: boolean}} [wanted] Without `cells`, a frame's own thoughts will do.
 * @returns {AskRead | null}
 */
export function missingReading(positions, lensView, { depth = "shown", cells = false } = {}) {
  const lacks = (/** @type {Position} */ position) =>
    !(cells ? lensView.cells(position, depth) : lensView.at(position, depth));
  const gap = firstGap(positions, lacks, MOST_READ[depth]);
  return gap && { type: "read", ...gap.range, lens: lensView.lens, vocabulary: lensView.vocabulary, layers: depth };
}

/** @type {(positions: Position[], lensView: LensView, words: string[], depth?: Depth) => AskWatch | null} */
export function missingWatch(positions, lensView, words, depth = "shown") {
  const lacking = (/** @type {Position} */ position) => words.filter((word) => !lensView.track(position, word, depth));
  const gap = firstGap(positions, (position) => lacking(position).length > 0, MOST_WATCHED);
  return gap && { type: "watch", ...gap.range, lens: lensView.lens, layers: depth, words: lacking(gap.first) };
}

const missingThoughts = perReadout((lensView, turn) => missingReading(turn.positions, lensView));

/**
 * What it takes to show whole turns through some lenses.
 * @type {(turns: Turn[], lenses: LensView[]) => Generator<AskRead | null>}
 */
export function* rereadings(turns, lenses) {
  for (const turn of turns)
    for (const lensView of lenses) if (!lensView.isLive(turn)) yield missingThoughts(lensView, turn);
}

/** @type {(turn: Turn) => AskEffect | null} */
export function missingEffect(turn) {
  const measurable =
    editsOf(turn).length > 0 && !editsOf(turn).some(isMix) && hasSource(turn) && turn.done?.reason !== "error";
  return measurable && !turn.answers.verdict ? { type: "effect", turn: `${turn.user.turn}` } : null;
}

/**
 * A why that was cancelled before its random removals were measured is asked for again.
 * @type {(token: Position) => AskWhy | null}
 */
export function missingWhy(token) {
  const { turn, frame } = token;
  const causes = whyOf(token)?.causes;
  const isChecked = causes && (!causes.length || causes.some(({ random }) => random));
  if (isChecked || !hasSource(turn)) return null;
  return { type: "why", turn: `${turn.user.turn}`, pos: Number(frame.pos) - 1, vocabulary: vocabularyOf(turn) };
}

/** @type {(lensView: LensView, position: Position, layer: number) => AskDecompose | null} */
export function missingDecomposition({ lens }, { turn, frame: { pos } }, layer) {
  if (pos == null || !hasSource(turn) || turn.answers.decomposition(lens, pos, layer)) return null;
  return { type: "decompose", turn: `${turn.user.turn}`, pos, layer, lens };
}

/** @type {(lensView: LensView, position: Position, layer: number, word: string) => AskComplete | null} */
export function missingCompletions({ lens }, { turn, frame: { pos } }, layer, word) {
  if (pos == null || !hasSource(turn) || turn.answers.completions(lens, pos, layer, word)) return null;
  return { type: "complete", turn: `${turn.user.turn}`, pos, layer, lens, word };
}
