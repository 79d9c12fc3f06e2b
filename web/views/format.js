// The page's wording for numbers, tokens and tags.
/** @import { Hello } from "../generated/protocol" */
/** @import { LensName } from "../state/optics.js" */
/** @import { Moment, Turn } from "../state/session.js" */
/** @import { Tag } from "../state/tags.js" */

/**
 * Rounding never turns a probability into 0% or 100%.
 * @param {number} p
 */
export function percent(p) {
  if (p < 0.00001) return "<0.001%";
  if (p >= 0.9995) return ">99.9%";
  return `${p >= 0.99 ? (p * 100).toFixed(1) : Number((p * 100).toPrecision(2))}%`;
}

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/**
 * A token with its whitespace and bytes made visible.
 * @param {Moment} moment
 */
export function tokenLabel({ text, frame }) {
  if (!text) return frame.bytes ? `‹${frame.bytes}›` : "‹›";
  const shown = text.replace(/\r?\n/g, "↵").replaceAll("\t", "⇥");
  return shown.trim() || "␣".repeat(shown.length);
}

/** @param {Moment} moment */
export const phaseOf = (moment) => (moment.reading ? "reading" : "replying");

/** @type {(tag: Tag, moment: Moment, running: Turn | null) => string} */
export function tagLabel({ kind, said }, moment, running) {
  if (!said) return kind === "echo" ? "echo" : moment.turn === running ? "not said yet" : "never said";
  const verb = said.reading ? "read" : "said";
  return kind === "next" ? `about to be ${verb}` : `${verb} ${said.step - moment.step} tokens later`;
}

/**
 * The model's own speed, from the server's timings.
 * @type {(turn: Turn, phase: "read" | "reply") => string | null}
 */
export function speedOf({ done }, phase) {
  const [tokens, seconds] = [done?.timings?.[`${phase}_tokens`], done?.timings?.[`${phase}_s`]];
  return tokens && seconds ? `${(tokens / seconds).toFixed(tokens / seconds < 100 ? 1 : 0)} tokens/s` : null;
}

export const VOCABULARY_NAMES = { english: "English words", words: "All words", tokens: "Raw tokens" };

/** @type {Record<string, string>} */
const LENS_KINDS = { jlens: "J-lens", jpp: "J++ lens", rlens: "R-lens" };

/** @type {(hello: Hello, name: LensName) => string} */
export function lensLabel({ lens, lenses }, name) {
  const kind = (lenses?.find((choice) => choice.name === name)?.info ?? lens)?.kind;
  if (!kind) return "lens not recorded";
  const label = LENS_KINDS[kind] ?? `${kind} lens`;
  return name === "second" && (kind === lens?.kind || kind === "logit") ? `second ${label}` : label;
}
