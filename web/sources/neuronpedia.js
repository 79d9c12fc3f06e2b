// Converts an export of Neuronpedia's J-lens app into the events of a session.
// sublens/protocol/neuronpedia.py has the same rules, and both must pass the cases in tests/fixtures/neuronpedia.json.
/** @import { Done, Hello, ReadRow } from "../generated/protocol" */
/** @import { LensName, Top, VocabularyName } from "../state/lens-view.js" */
/** @import { SessionEvent, Turn } from "../state/session.js" */
import { addTo, countBefore } from "../state/lists.js";
import { partsOf, textOf } from "../state/reasoning.js";
import { FORMAT } from "./schema.js";

/**
 * @typedef {{type: string, top_tokens: string[][], top_probs: number[][]}} Result
 * @typedef {{position: number, token: string, results: Result[], id?: number, is_generated?: boolean,
 *   is_char_continuation?: boolean, role?: string, section?: string}} Token
 * @typedef {{kind: string, meta: {model: string, layers_by_type: Record<string, number[]>}, tokens: Token[],
 *   exportedAt?: string, prompt?: string, messages?: {role: string, content: string}[], steer?: unknown}} Export
 * @typedef {{name: LensName, type: string, layers: number[]}} Lens
 * @typedef {{start: number, stop: number}} Span Indexes of tokens, without the last.
 * @typedef {{text: string, at?: number, start: number, message: Span, reply: Span}} FoundTurn
 */

const VERSION = 1;
/** @type {Record<string, [kind: string, title: string]>} */
const LENSES = { JACOBIAN_LENS: ["jlens", "Jacobian lens"], LOGIT_LENS: ["logit", "logit lens"] };
const [WORDS_PER_LAYER, THOUGHTS_PER_FRAME] = [8, 14];
const ENGLISH_WORD = /^ [A-Za-z][A-Za-z'-]{2,}$/;
const USER_HEADER = /(?:user|human|inst)(?:<\|\w+\|>|\W)*$/i;
const HEADER_CHARACTERS = 40;
const OPENS_REASONING = ["<|channel|>", "<|channel>", "<think>", "[THINK]"];
const ENDS_MESSAGE =
  /^(?:<\|(?:end|return|call|im_end|eot_id|endoftext|end_of_text)\|>|<(?:end_of_turn|turn\||eos|\/s|｜end▁of▁sentence｜)>)$/;
/** @type {Record<string, string>} */
const WHITE_SPACE_MARKS = { " ": "␣", "\n": "↵", "\t": "⇥" };

/** What an export looks like. A name stands for a kind of value, "?" marks an optional field, and "*" is any field. */
const SHAPE = {
  kind: "chat or completion",
  meta: { model: "text", layers_by_type: { "*": ["a count"] } },
  tokens: [
    {
      position: "a count",
      token: "text",
      results: [{ type: "text", top_tokens: [["text"]], top_probs: [["a probability"]] }],
      "id?": "a count",
      "is_generated?": "true or false",
      "is_char_continuation?": "true or false",
      "role?": "text",
      "section?": "text",
    },
  ],
  "exportedAt?": "text",
  "prompt?": "text",
  "messages?": [{ role: "text", content: "text" }],
};

/** @type {Record<string, (value: any) => boolean>} */
const KINDS = {
  "chat or completion": (value) => value === "chat" || value === "completion",
  text: (value) => typeof value === "string",
  "a count": (value) => Number.isInteger(value) && value >= 0,
  "a probability": (value) => typeof value === "number" && value >= 0 && value <= 1,
  "true or false": (value) => typeof value === "boolean",
};

/** @param {unknown} value */
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** Whether a JSON value is meant to be one of Neuronpedia's exports, sound or not. @param {any} value */
export const isNeuronpediaExport = (value) =>
  isObject(value) && ("modelId" in value || ("kind" in value && "tokens" in value));

/** The session that an export holds. `name` is what an error calls the file. @type {(value: any, name: string) => SessionEvent[]} */
export function eventsOfExport(value, name) {
  if ("version" in value && value.version !== VERSION) {
    throw new Error(`${name} is a Neuronpedia export of another version than ${VERSION}. Update Sublens.`);
  }
  try {
    checkShape(value, SHAPE, "");
    return [...eventsOf(value)];
  } catch (error) {
    throw new Error(`${name} is a damaged Neuronpedia export: ${/** @type {Error} */ (error).message}.`);
  }
}

/** @type {(holds: unknown, problem: string) => void} */
function demand(holds, problem) {
  if (!holds) throw new Error(problem);
}

/** @type {(value: any, shape: any, path: string) => void} */
function checkShape(value, shape, path) {
  if (typeof shape === "string") return demand(KINDS[shape](value), `${path.slice(1)} should be ${shape}`);
  const isList = Array.isArray(shape);
  demand(
    isList ? Array.isArray(value) : isObject(value),
    `${path.slice(1)} should be ${isList ? "a list" : "an object"}`,
  );
  const each = isList ? shape[0] : shape["*"];
  for (const key of Object.keys(each ? value : shape)) {
    const field = each ? key : key.replace("?", "");
    if (field === key || value[field] != null) checkShape(value[field], each ?? shape[key], `${path}.${field}`);
  }
}

/** @type {(exported: Export) => Generator<any>} */
function* eventsOf(exported) {
  const lenses = lensesOf(exported);
  checkTokens(exported.tokens, lenses);
  const hello = helloOf(exported, lenses);
  yield hello;
  const pieces = piecesOf(exported.tokens);
  const views = lenses.flatMap((lens) =>
    /** @type {const} */ (["english", "tokens"]).map((vocabulary) => ({ lens, vocabulary })),
  );
  for (const [index, found] of new TurnFinder(exported, pieces).turns().entries()) {
    const [turn, tokens] = [`neuronpedia-${index + 1}`, exported.tokens.slice(found.start, found.reply.stop)];
    yield { type: "user", text: found.text, turn, parent: index ? `neuronpedia-${index}` : undefined };
    const { fields, done } = fieldsOf(found, pieces);
    const speakers = speakersOf(found, pieces);
    for (const [step, token] of tokens.entries()) {
      const row = rowOf(token, lenses[0], "english", hello.n_layers) ?? { pos: token.position, thoughts: [] };
      yield { type: "frame", id: token.id ?? undefined, ...fields[step], ...speakers[step], ...row };
    }
    yield done;
    // The frames hold the first view.
    for (const { lens, vocabulary } of views.slice(1)) {
      const rows = tokens.flatMap((token) => rowOf(token, lens, vocabulary, hello.n_layers) ?? []);
      if (rows.length) yield { type: "reading", turn, lens: lens.name, vocabulary, layers: lens.layers, rows };
    }
  }
}

/** @param {number[]} numbers */
const rises = (numbers) => numbers.every((number, at) => !at || numbers[at - 1] < number);

/** @type {(token: Token, lens: Lens) => Result | undefined} */
const resultOf = (token, lens) => token.results.find(({ type }) => type === lens.type);

/** @type {(exported: Export) => Lens[]} */
function lensesOf({ meta: { layers_by_type: layers } }) {
  const types = Object.keys(LENSES).filter((type) => layers[type]?.length);
  demand(types.length, "meta.layers_by_type lists no layers of a Jacobian lens or a logit lens");
  demand(
    types.every((type) => rises(layers[type])),
    "meta.layers_by_type has layers that are out of order",
  );
  return types.map((type, at) => ({ name: at ? "logit" : "main", type, layers: layers[type] }));
}

/** @type {(tokens: Token[], lenses: Lens[]) => void} */
function checkTokens(tokens, lenses) {
  demand(tokens.length, "it has no tokens");
  demand(rises(tokens.map(({ position }) => position)), "the positions of its tokens are out of order");
  for (const [at, token] of tokens.entries()) {
    for (const lens of lenses) {
      const result = resultOf(token, lens);
      if (!result) continue;
      const [words, probabilities] = [result.top_tokens, result.top_probs].map((lists) =>
        lists.map(({ length }) => length),
      );
      const isFilled = `${words}` === `${probabilities}` && words.length === lens.layers.length;
      demand(isFilled, `tokens.${at} does not have a list of tokens and probabilities for each layer`);
    }
  }
}

/** @type {(exported: Export, lenses: Lens[]) => Hello} */
function helloOf({ meta, exportedAt, steer }, lenses) {
  const choices = lenses.map(({ name, type, layers }) => {
    const [kind, title] = LENSES[type];
    const method =
      `Neuronpedia's ${title}, from an export${exportedAt ? ` of ${exportedAt.slice(0, 10)}` : ""}. ` +
      "It holds only each layer's likeliest tokens, from which Neuronpedia may have left out those that are " +
      `not words.${steer ? " Its steered run is not shown." : ""}`;
    return { name, info: { source: "Neuronpedia", kind, approximate: false, method }, shown: layers, layers };
  });
  // Neuronpedia always reads the last block.
  const n_layers = Math.max(...lenses.flatMap(({ layers }) => layers.slice(-1))) + 1;
  const [{ info, layers }] = choices;
  return { type: "hello", format: FORMAT, model: meta.model, n_layers, layers, lens: info, lenses: choices };
}

/**
 * One position's readout, or undefined if the export has none through this lens.
 * @type {(token: Token, lens: Lens, vocabulary: VocabularyName, blocks: number) => ReadRow | undefined}
 */
function rowOf(token, lens, vocabulary, blocks) {
  const result = resultOf(token, lens);
  if (!result) return undefined;
  const cells = lens.layers.map((_, row) => topOf(result, row, vocabulary));
  /** @type {Map<string, [number, number][]>} */
  const profiles = new Map();
  for (const [row, top] of cells.entries()) {
    // An export rounds to four decimals.
    for (const [word, p] of top.slice(0, WORDS_PER_LAYER)) if (p) addTo(profiles, word, [lens.layers[row], p]);
  }
  const thoughts = Array.from(profiles, ([w, prof]) => {
    const depth = prof.reduce((sum, [layer, p]) => sum + layer * p, 0) / prof.reduce((sum, [, p]) => sum + p, 0);
    const d = Number((depth / Math.max(blocks - 1, 1)).toFixed(4));
    return { w, p: Math.max(...prof.map(([, p]) => p)), d, prof };
  });
  thoughts.sort((a, b) => b.p - a.p).splice(THOUGHTS_PER_FRAME);
  return { pos: token.position, thoughts, cells, next: topOf(result, cells.length - 1, "tokens") };
}

/** @param {string} token */
const madeVisible = (token) =>
  token.replace(
    /[\p{C}\p{Z}]/gu,
    (one) => WHITE_SPACE_MARKS[one] ?? `<U+${one.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}>`,
  );

/**
 * Spells a layer's entries as the vocabulary does. They come strongest first, so a word keeps its best spelling.
 * @type {(result: Result, row: number, vocabulary: VocabularyName) => Top}
 */
function topOf({ top_tokens, top_probs }, row, vocabulary) {
  const top = new Map();
  for (const [order, token] of top_tokens[row].entries()) {
    const name =
      vocabulary === "tokens" ? madeVisible(token) || "‹›" : ENGLISH_WORD.test(token) && token.slice(1).toLowerCase();
    if (name && !top.has(name)) top.set(name, top_probs[row][order]);
  }
  return [...top];
}

/** Each token's text. An export repeats a character at all its tokens, and here only the last keeps it. @param {Token[]} tokens */
function piecesOf(tokens) {
  let text = "";
  return tokens.map(({ token, is_char_continuation }, at) => {
    if (!is_char_continuation) text = token;
    return tokens[at + 1]?.is_char_continuation ? "" : text;
  });
}

/** Finds the messages among an export's tokens. Older exports do not give roles, so it goes by their text. */
class TurnFinder {
  /** @param {Export} exported @param {string[]} pieces */
  constructor(exported, pieces) {
    this.exported = exported;
    this.pieces = pieces;
    this.text = pieces.join("");
    this.offsets = [0];
    for (const [at, { length }] of pieces.entries()) this.offsets.push(this.offsets[at] + length);
  }

  /** @returns {FoundTurn[]} */
  turns() {
    const asked = this.#asked();
    /** @type {Span[]} */
    const messages = [];
    for (const { text } of asked) messages.push(this.#message(text, messages.at(-1)?.stop ?? 0));
    let stop = 0;
    return asked.map(({ at, text, answer }, index) => {
      const [start, message, following] = [stop, messages[index], messages[index + 1]];
      stop = following?.start ?? this.pieces.length;
      const first = this.#replyStart(answer, message.stop, stop);
      // The template's tokens before the next message belong to the next turn.
      const end = following ? this.pieces.slice(first, stop).findLastIndex((piece) => ENDS_MESSAGE.test(piece)) : -1;
      if (end >= 0) stop = first + end + 1;
      return { text, at, start, message, reply: { start: first, stop } };
    });
  }

  /** The index and text of each of the user's messages, with the answer to it, which may be empty. */
  #asked() {
    const { kind, prompt, messages } = this.exported;
    if (kind === "completion") {
      demand(prompt != null, "prompt is missing");
      return [{ at: undefined, text: `${prompt}`, answer: "" }];
    }
    const asked = (messages ?? []).flatMap(({ role, content }, at, all) =>
      role === "user"
        ? { at, text: content, answer: all[at + 1]?.role === "assistant" ? all[at + 1].content : "" }
        : [],
    );
    demand(asked.length, "messages has none from the user");
    return asked;
  }

  /** Prefers the place that the export or the template marks as the user's, since a text may come twice. @type {(text: string, start: number) => Span} */
  #message(text, start) {
    // A template may have trimmed the text.
    const found = [...new Set([text, text.trim()])].flatMap((form) => this.#placesOf(form, start));
    demand(found.length, `its tokens do not hold the text "${text.slice(0, 40)}"`);
    return (this.exported.kind === "chat" && found.find((place) => this.#isUsers(place))) || found[0];
  }

  /** @param {Span} place */
  #isUsers({ start }) {
    const [{ role, section }, offset] = [this.exported.tokens[start], this.offsets[start]];
    if (section) return role === "user" && section === "content";
    return USER_HEADER.test(this.text.slice(Math.max(0, offset - HEADER_CHARACTERS), offset));
  }

  /**
   * Goes by the text as well as the flags, since an earlier reply or a prefill is not marked as generated.
   * @type {(answer: string, start: number, stop: number) => number}
   */
  #replyStart(answer, start, stop) {
    const indexes = Array.from({ length: stop - start }, (_, at) => start + at);
    const generated = indexes.find((at) => this.exported.tokens[at].is_generated);
    if (this.exported.kind === "completion") return generated ?? start;
    const core = answer.trim();
    const written = this.#placesOf(core, start).find((place) => core.startsWith(this.pieces[place.start].trim()));
    const opened = indexes.find((at) => OPENS_REASONING.includes(this.pieces[at]));
    return Math.min(written?.start ?? stop, generated ?? opened ?? stop);
  }

  /** The tokens that cover each occurrence of the text, from token `start` on. @type {(text: string, start: number) => Span[]} */
  #placesOf(text, start) {
    const { offsets } = this;
    const firstAt = (/** @type {number} */ at) => countBefore(offsets, (offset) => offset < at);
    const places = [];
    for (let at = text ? this.text.indexOf(text, offsets[start]) : -1; at >= 0; at = this.text.indexOf(text, at + 1)) {
      places.push({ start: firstAt(offsets[firstAt(at + 1) - 1]), stop: firstAt(at + text.length) });
    }
    return places;
  }
}

/**
 * Each token's role and message. The template's tokens go with the message that they open or close.
 * @type {(found: FoundTurn, pieces: string[]) => object[]}
 */
function speakersOf({ at: index, start, message, reply }, pieces) {
  if (index === undefined) return [];
  const indexes = Array.from({ length: reply.stop - start }, (_, step) => start + step);
  const ends = indexes.filter((at) => at < reply.start && ENDS_MESSAGE.test(pieces[at]));
  const opens = (ends.findLast((at) => at < message.start) ?? start - 1) + 1;
  const closes = (ends.find((at) => at >= message.stop) ?? message.stop - 1) + 1;
  return indexes.map((at) => {
    if (at < opens) return { role: "system" };
    return at < closes ? { role: "user", message: index } : { role: "assistant", message: index + 1 };
  });
}

/**
 * The fields that say what part each of the turn's tokens plays, and the event that closes it.
 * @type {(found: FoundTurn, pieces: string[]) => {fields: object[], done: Done}}
 */
function fieldsOf({ start, message, reply }, pieces) {
  /** @type {object[]} */
  const fields = pieces.slice(start, reply.start).map((tok, step) => {
    const template = start + step < message.start || start + step >= message.stop || undefined;
    return { phase: "reading", tok, template };
  });
  const written = pieces.slice(reply.start, reply.stop);
  const last = written.findLastIndex((piece) => piece.trim());
  const hasStopped = last >= 0 && ENDS_MESSAGE.test(written[last]);
  const text = (hasStopped ? written.slice(0, last) : written).join("");
  const leadIn = { frame: { template: true, tok: pieces.slice(message.stop, reply.start).join("") } };
  const turn = /** @type {Turn} */ ({ user: {}, reply: text, positions: [leadIn] });
  let at = 0;
  for (const out of written) {
    // A token with no text belongs to the character that follows.
    const end = at + Math.max(out.length, 1);
    const kind = partsOf(turn).findLast((part) => Math.max(part.start, at) < Math.min(part.end, end))?.kind;
    fields.push({ phase: "thinking", out, template: !kind || undefined, reasoning: kind === "reasoning" || undefined });
    at += out.length;
  }
  const [answer, reasoning] = [textOf("answer", turn), textOf("reasoning", turn) || undefined];
  return { fields, done: { type: "done", text, answer, reasoning, reason: hasStopped ? "stop" : undefined } };
}
