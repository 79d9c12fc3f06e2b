// Tells a file of written conversations from a session, and lists what it holds. The server does the real reading.
import { isNeuronpediaExport } from "./neuronpedia.js";

/** @typedef {{line: number, title: string, json: string}} Entry `line` counts as in sublens/protocol/transcript_files.py. */
/** @typedef {{name: string, text: string, entries: Entry[]}} ConversationFile */

// sublens/protocol/requests.py allows 4 MB, and the request's other fields need room too.
const MOST_BYTES = 4 * 2 ** 20 - 2 ** 16;
const TITLE_CHARACTERS = 200;
const DEEPEST_TITLE = 6;

const SESSION_EVENT = /"type"\s*:\s*"(hello|frame)"/;
const MESSAGE_FIELD = /"(role|from|messages|conversations)"\s*:/i;

/** @type {(text: string) => any} */
function parsedOrNull(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

/** The field whose name matches, in any letter case. @type {(value: any, name: RegExp) => unknown} */
const fieldOf = (value, name) => Object.entries(value ?? {}).find(([key]) => name.test(key))?.[1];

/** @param {unknown} value */
const roleOf = (value) => fieldOf(value, /^(role|from)$/i);

/** The first text in a message's content, however that is nested. @type {(value: any) => string} */
const textIn = (value) =>
  typeof value === "string"
    ? value
    : Array.isArray(value)
      ? (value.map(textIn).find(Boolean) ?? "")
      : `${value?.text ?? ""}`;

/** The user's first words. @type {(value: any, depth?: number) => string} */
function titleOf(value, depth = 0) {
  if (typeof value !== "object" || value === null || depth > DEEPEST_TITLE) return "";
  const role = roleOf(value);
  if (typeof role === "string" && /^(user|human)$/i.test(role)) return textIn(fieldOf(value, /^(content|value)$/i));
  for (const inner of Object.values(value)) {
    const title = titleOf(inner, depth + 1);
    if (title) return title;
  }
  return "";
}

/** @type {(line: number, value: unknown, json: string) => Entry} */
const entry = (line, value, json) => ({ line, title: (titleOf(value) || json).slice(0, TITLE_CHARACTERS), json });

/** A list of messages, and a file with a message on each line, are one conversation. @type {(text: string, whole: unknown) => Entry[]} */
function entriesOf(text, whole) {
  const isMessage = (/** @type {any} */ value) =>
    roleOf(value) !== undefined && !fieldOf(value, /^(messages|conversations)$/i);
  if (Array.isArray(whole))
    return whole.some(isMessage) ? [] : whole.map((item, i) => entry(i + 1, item, JSON.stringify(item)));
  if (whole !== null) return [];
  const rows = text.split(/\r\n?|\n/).map((json, i) => ({ line: i + 1, json: json.trim() }));
  const parsed = rows.filter(({ json }) => json).map((row) => ({ ...row, value: parsedOrNull(row.json) }));
  const sound = parsed.filter(({ value }) => value !== null && typeof value === "object");
  if (sound.length * 2 < parsed.length || isMessage(sound[0]?.value)) return [];
  return parsed.map(({ line, value, json }) => entry(line, value, json));
}

/** Null if the text is anything else, such as a session or Neuronpedia's export. @type {(text: string, name: string) => ConversationFile | null} */
export function conversationFileOf(text, name) {
  if (text.trimStart().startsWith("<") || SESSION_EVENT.test(text) || !MESSAGE_FIELD.test(text)) return null;
  const whole = parsedOrNull(text);
  const isExport = whole === null ? /^\s*\{[^[]*"modelId"/.test(text) : isNeuronpediaExport(whole);
  return isExport ? null : { name, text, entries: entriesOf(text, whole) };
}

/** Bytes that are not UTF-8 would reach the model as other text than was written. @param {File} file */
export async function checkEncoding(file) {
  try {
    new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
  } catch {
    throw new Error(`${file.name} is not UTF-8 text. Save it as JSON or JSON Lines in UTF-8.`);
  }
}

/**
 * The request's fields for the file's only conversation, or for a chosen one. Of a file that is too large to send, only
 * that one goes.
 * @type {(file: ConversationFile, chosen?: Entry) => {file: string, line?: number}}
 */
export function fieldsToRead({ name, text }, chosen) {
  const fits = (/** @type {string} */ one) =>
    one.length <= MOST_BYTES && new Blob([JSON.stringify(one)]).size <= MOST_BYTES;
  if (fits(text)) return { file: text, line: chosen?.line };
  if (chosen && fits(chosen.json)) return { file: chosen.json };
  throw new Error(`The conversation in ${name} is over the page's limit of 4 MB. Read it with \`sublens run\`.`);
}
