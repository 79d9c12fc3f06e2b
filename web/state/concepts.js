// A concept is a word, a phrase, or a named set of those such as pets={dog, guinea pig}. It is one string everywhere.
// sublens/protocol/concepts.py has the same rules.

const SET = /^\s*([^={}\s][^={}]*?)\s*=\s*\{(.*)\}\s*$/s;
const MEMBER = /\s*"((?:[^"]|"")*)"\s*(?=,|$)|([^,]+)/g;
const BRACES = /=\s*\{(?:"[^"]*"|[^{}"])*\}/g;

/** @param {string} concept */
export const isSet = (concept) => SET.test(concept);

/** A set's name, or any other concept as it is. @param {string} concept */
export const nameOf = (concept) => SET.exec(concept)?.[1] ?? concept;

/** A set's words and phrases, each once. Any other concept is its own only member. @param {string} concept */
export function membersOf(concept) {
  const inside = SET.exec(concept)?.[2];
  if (inside === undefined) return [concept];
  const members = [...inside.matchAll(MEMBER)].map(([, quoted, bare]) => quoted?.replaceAll('""', '"') ?? bare.trim());
  return [...new Set(members.filter(Boolean))];
}

/** The concepts in a list that somebody typed. It is split at commas, except inside a set. @param {string} text */
export function conceptsIn(text) {
  const masked = text.replace(BRACES, (braces) => "_".repeat(braces.length));
  return [...masked.matchAll(/[^,，、]+/g)].flatMap(
    ({ 0: { length }, index }) => text.slice(index, index + length).trim() || [],
  );
}

/** Whether it has several words. Its letter case then matters, since the model reads it as text. @param {string} concept */
export const isCompound = (concept) => isSet(concept) || /\S\s+\S/.test(concept);
