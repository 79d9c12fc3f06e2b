// The fields of the edit form: the edit that they describe, and what is wrong with them, in the form's own words.
/** @import { Hello, Intervention } from "../generated/protocol" */
/** @import { Draft } from "../state/edits.js" */
import { editableLayers, hasOwnLayers, layersBetween } from "../state/edits.js";

const NAMES = /** @type {const} */ ([
  "op",
  "word",
  "to",
  "top",
  "strength",
  "low",
  "high",
  "from_pos",
  "to_pos",
  "both_ways",
]);
// The same as in sublens/protocol/checks.py.
const MOST_EDITS = 16;
const STRONGEST = 100;
const MOST_DIRECTIONS = 50;

const USUAL_DIRECTIONS = 10;

/** @typedef {Record<(typeof NAMES)[number], HTMLInputElement>} Fields */

/** @param {HTMLFormElement} form */
export const fieldsOf = (form) =>
  /** @type {Fields} */ (Object.fromEntries(NAMES.map((name) => [name, form.elements.namedItem(name)])));

/**
 * Undefined if the field is empty, and NaN if it holds no number. These are text fields, because a browser's number
 * field can turn "0,5" into 5.
 * @param {HTMLInputElement} field
 */
const numberIn = ({ value }) => (value.trim() ? Number(value.replace(",", ".").replace("−", "-")) : undefined);

/** @param {HTMLInputElement} field */
const isWholeOrEmpty = ({ value }) => /^\d{0,9}$/.test(value.trim());

/** The first and the last layer of an edit that does not name them. @param {Hello} hello */
export function defaultLayers(hello) {
  const band = hello.band ?? editableLayers(hello);
  return [Math.min(...band), Math.max(...band)];
}

/** Null if both fields are empty. @type {(fields: Fields, hello: Hello) => [number, number] | null} */
function layerRange({ low, high }, hello) {
  const [first, last] = [low, high].map(numberIn);
  const [lowest, highest] = defaultLayers(hello);
  return first === undefined && last === undefined ? null : [first ?? lowest, last ?? highest];
}

/**
 * An empty field leaves the default to the server. Vectors have no field, so they stay as they were in `before`.
 * @type {(fields: Fields, hello: Hello, before: Intervention) => Intervention}
 */
export function readEdit(fields, hello, before) {
  const { op, word, to, top, strength, from_pos, to_pos, both_ways } = fields;
  const range = layerRange(fields, hello);
  const count = numberIn(top) ?? USUAL_DIRECTIONS;
  return {
    op: /** @type {Intervention["op"]} */ (op.value),
    word: word.value.trim(),
    ...(op.value === "top" && { op: "ablate", word: `top ${count}`, top: count }),
    to: op.value === "swap" ? to.value.trim() : undefined,
    vector: before.vector,
    to_vector: before.to_vector,
    both_ways: op.value === "swap" ? both_ways.checked : undefined,
    strength: numberIn(strength),
    layers: hasOwnLayers(before) ? before.layers : range ? layersBetween(hello, ...range) : undefined,
    from_pos: numberIn(from_pos),
    to_pos: numberIn(to_pos),
  };
}

/** @type {(fields: Fields, edit: Intervention) => void} */
export function writeEdit(fields, edit) {
  const range = edit.layers?.length ? { low: Math.min(...edit.layers), high: Math.max(...edit.layers) } : {};
  for (const name of NAMES) fields[name].value = `${Reflect.get({ ...edit, ...range }, name) ?? ""}`;
  if (edit.top) [fields.op.value, fields.word.value] = ["top", ""];
  fields.both_ways.checked = edit.both_ways === true;
}

/** @param {Fields} fields */
export function missingWord({ op, word, to }) {
  if (op.value !== "top" && !word.value.trim()) return "Type the word to edit.";
  return op.value === "swap" && !to.value.trim() ? "Type the word to swap it for." : "";
}

/** @param {Fields} fields */
function strengthProblem({ op, strength }) {
  const value = numberIn(strength) ?? 0;
  if (op.value === "ablate" || op.value === "top") {
    return value >= 0 && value <= 1 ? "" : "Strength is the share of the word to remove: a number from 0 to 1.";
  }
  return Math.abs(value) <= STRONGEST ? "" : `Strength is a number from −${STRONGEST} to ${STRONGEST}.`;
}

/** @param {Fields} fields */
function countProblem({ op, top }) {
  const count = numberIn(top) ?? USUAL_DIRECTIONS;
  const isSound = op.value !== "top" || (isWholeOrEmpty(top) && count >= 1 && count <= MOST_DIRECTIONS);
  return isSound ? "" : `The number of directions is a whole number from 1 to ${MOST_DIRECTIONS}.`;
}

/** @type {(fields: Fields, hello: Hello) => string} */
function layersProblem(fields, hello) {
  const { low, high } = fields;
  const output = hello.n_layers - 1;
  if (![low, high].every(isWholeOrEmpty)) return `A layer is a whole number from 0 to ${output}.`;
  const range = layerRange(fields, hello);
  if (!range) return "";
  const [first, last] = range;
  const beyond = range.find((layer) => layer > output);
  if (beyond !== undefined) return `There is no layer ${beyond}. This model's layers run from 0 to ${output}.`;
  if (first === output) return `Layer ${output} is the model's output, which cannot be edited.`;
  if (first > last) return orderProblem("layer", first, last, [low, high]);
  if (layersBetween(hello, first, last).length) return "";
  return `An edit needs a layer that the lens has, and it has only ${editableLayers(hello).join(", ")}.`;
}

/** @param {Fields} fields */
function positionsProblem({ from_pos, to_pos }) {
  if (![from_pos, to_pos].every(isWholeOrEmpty)) return "A position is a whole number, counted from 0.";
  const [first, last] = [numberIn(from_pos) ?? 1, numberIn(to_pos) ?? Number.POSITIVE_INFINITY];
  return first > last ? orderProblem("position", first, last, [from_pos, to_pos]) : "";
}

/** @type {(noun: string, first: number, last: number, ends: HTMLInputElement[]) => string} */
function orderProblem(noun, first, last, ends) {
  const [from, to] = [first, last].map((end, i) => (ends[i].value.trim() ? end : `${end} unless you fill it in`));
  return `The first ${noun} (${from}) comes after the last (${to}).`;
}

/**
 * Why the server would refuse the draft, or nothing.
 * @type {(fields: Fields, draft: Draft, hello: Hello) => string}
 */
export function problemWith(fields, { edits }, hello) {
  if (edits.length > MOST_EDITS) return `A turn can have up to ${MOST_EDITS} edits. Take one off first.`;
  return countProblem(fields) || strengthProblem(fields) || layersProblem(fields, hello) || positionsProblem(fields);
}
