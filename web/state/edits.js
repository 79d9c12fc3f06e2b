// A turn's edits, and the one that is being written.
/** @import { Hello, Intervention } from "../generated/protocol" */
/** @import { Span } from "./grid.js" */
/** @import { Position, Turn } from "./session.js" */
import { entryOf } from "./lists.js";

/**
 * @typedef {object} Draft
 * @property {Turn} turn The turn to rerun.
 * @property {Intervention[]} edits All that the rerun will have.
 * @property {number} index The one that is being written.
 */

/** @type {Intervention[]} */
const NONE = [];

/** @type {WeakMap<Intervention[], Intervention[]>} */
const completed = new WeakMap();

/**
 * Recorded edits as they ran. Swaps of the first release do not say that they went both ways.
 * @param {Intervention[]} edits
 */
export const asRun = (edits) =>
  entryOf(completed, edits, () =>
    edits.map((edit) => (edit.op === "swap" ? { ...edit, both_ways: edit.both_ways ?? true } : edit)),
  );

/** @param {Turn | null} turn */
export const editsOf = (turn) => asRun(turn?.user.settings?.interventions ?? NONE);

/** @type {(turn: Turn, edit: Intervention) => Draft} */
export const draftAdding = (turn, edit) => ({ turn, edits: [...editsOf(turn), edit], index: editsOf(turn).length });

/** Whether the edit has a vector for each of its layers, which therefore cannot change. @param {Intervention} edit */
export const hasOwnLayers = ({ vector, to_vector }) => [vector, to_vector].some((rows) => rows && rows.length > 1);

/** @type {(draft: Draft, patch: Partial<Intervention>) => Draft} */
export function revised(draft, patch) {
  const edit = draft.edits[draft.index];
  const kept = hasOwnLayers(edit) && { layers: edit.layers };
  return { ...draft, edits: draft.edits.with(draft.index, { ...edit, ...patch, ...kept }) };
}

/**
 * The blocks that an edit can reach: those of the main lens, without the last one, which is the output itself.
 * @param {Hello} hello
 */
export const editableLayers = ({ lenses, n_layers }) =>
  lenses?.find(({ name }) => name === "main")?.layers.filter((layer) => layer < n_layers - 1) ?? [];

/** @type {(hello: Hello, low: number, high: number) => number[]} */
export const layersBetween = (hello, low, high) =>
  editableLayers(hello).filter((layer) => layer >= low && layer <= high);

/**
 * An edit's scope from a block of the grid. A block with no layer that can be edited narrows only the tokens.
 * @type {(hello: Hello, span: Span) => Partial<Intervention>}
 */
export function scopeOf(hello, span) {
  const layers = span.layers ? layersBetween(hello, ...span.layers) : [];
  return { from_pos: span.first.frame.pos, to_pos: span.last.frame.pos, ...(layers.length ? { layers } : {}) };
}

/** A mix changes the token that goes in, and has neither layers nor a form. @param {Intervention} edit */
export const isMix = ({ op }) => op === "mix";

/**
 * Whether the edit changes this layer at this token.
 * @type {(edit: Intervention, hello: Hello, position: Position, layer: number | null) => boolean}
 */
export function covers(edit, { band }, { frame: { pos } }, layer) {
  const { layers, from_pos, to_pos } = edit;
  const inRange = pos != null && pos >= (from_pos ?? 1) && pos <= (to_pos ?? pos);
  return inRange && !isMix(edit) && layer !== null && (layers ?? band ?? []).includes(layer);
}
