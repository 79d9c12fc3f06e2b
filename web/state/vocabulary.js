// What counts as the same word, and which words carry no content. sublens/protocol/mentions.py has the same rules.
import { stemmer } from "stemmer";
import { FUNCTION_WORD_LIST } from "../generated/function-words.js";
import { isSet } from "./concepts.js";

const FUNCTION_WORDS = new Set(FUNCTION_WORD_LIST.split(/\s+/));

const NUMBER_NAMES = `zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
  sixteen seventeen eighteen nineteen twenty`.split(/\s+/);

/** @type {Map<string, string>} */
const stems = new Map();

/** @param {string} word */
export const isPlainWord = (word) => /^[a-z][a-z'-]*$/i.test(word);

/** Whether it can only be a raw token. @param {string} word */
export const isWrittenOut = (word) => /[␣↵⇥]|<(0x|U\+)\w+>/.test(word) && !isSet(word);

/** What to call a raw token so that the server takes it as it is, and not as a word. @param {string} token */
export const exactName = (token) => (isWrittenOut(token) ? token : `⟨${token}⟩`);

/** The raw token that a name stands for, or null if it is a word. @param {string} name */
export const tokenNamed = (name) => (isWrittenOut(name) ? name : (/^⟨(.+)⟩$/.exec(name)?.[1] ?? null));

/**
 * The text of a raw token, whose white space the server has made visible.
 * @param {string} token
 */
export const textOfToken = (token) =>
  token
    .replaceAll("␣", " ")
    .replaceAll("↵", "\n")
    .replaceAll("⇥", "\t")
    .replace(/<U\+(10[\dA-F]{4}|[\dA-F]{4,5})>/g, (_, code) => String.fromCodePoint(Number.parseInt(code, 16)));

/**
 * A raw token's bytes in hex, as a frame has them.
 * @param {string} token
 */
export const bytesOfToken = (token) =>
  textOfToken(token)
    .split(/<0x([\dA-F]{2})>/)
    .flatMap((part, i) => (i % 2 ? [Number.parseInt(part, 16)] : [...new TextEncoder().encode(part)]))
    .map((byte) => byte.toString(16).padStart(2, "0"))
    .join(" ");

/**
 * A raw token as the word vocabularies would spell it.
 * @param {string} token
 */
export const wordOfToken = (token) => textOfToken(token).trim().toLowerCase() || token;

/**
 * Among raw tokens, punctuation, bytes and role markers count too.
 * @param {string} word
 */
export function isFunctionWord(word) {
  if (!isPlainWord(word) && (!/[\p{L}\p{N}]/u.test(word) || /^␣?<.*>$/.test(word))) return true;
  return FUNCTION_WORDS.has(word.replace("␣", "").split("'")[0].toLowerCase());
}

/**
 * Shared by "spider" and "Spiders", and by "eight" and "8", so that a spelling does not pass for an unspoken word.
 * @param {string} word
 */
export function stemOf(word) {
  let stem = stems.get(word);
  if (stem === undefined) {
    const plain = (/^\d+$/.test(word) && NUMBER_NAMES[Number(word)]) || word;
    stem = stemmer(plain.normalize("NFD").replace(/\p{M}|['’]s$/gu, ""));
    stems.set(word, stem);
  }
  return stem;
}

// Scripts that put no space before a word in Latin letters.
const LETTERS = String.raw`(?:(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}ー])\p{L})+`;
const WORD = new RegExp(String.raw`${LETTERS}(?:['’-]${LETTERS})*|\d+`, "gu");

/**
 * Each word with its offset. "Isn't" and "well-known" count both whole and in their parts.
 * @param {string} text
 * @returns {Generator<[string, number]>}
 */
export function* wordsIn(text) {
  for (const { 0: word, index } of text.matchAll(WORD)) {
    yield [word, index];
    if (/['’-]/.test(word)) for (const part of word.matchAll(/\p{L}+/gu)) yield [part[0], index + part.index];
  }
}
