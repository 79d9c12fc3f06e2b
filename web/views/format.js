// The page's wording for numbers, tokens and tags.
/** @import { Effect, Hello, Intervention, Spelling, Status } from "../generated/protocol" */
/** @import { LensName, LensView } from "../state/lens-view.js" */
/** @import { Reading } from "../state/lookup.js" */
/** @import { Position, Turn } from "../state/session.js" */
/** @import { Link, Store } from "../state/store.js" */
/** @import { Tag } from "../state/tags.js" */
import { namedAnswers } from "../state/answers.js";
import { positionAt } from "../state/comparison.js";
import { membersOf, nameOf } from "../state/concepts.js";
import { rankShade } from "../state/lookup.js";
import { hasSource } from "../state/questions.js";
import { emphasis } from "../state/readout.js";
import { instrumentDifference } from "../state/session.js";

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
 * @param {Position} position
 */
export function tokenLabel({ text, frame }) {
  if (!text) return frame.bytes ? `‹${frame.bytes}›` : "‹›";
  const shown = text.replace(/\r?\n/g, "↵").replaceAll("\t", "⇥");
  return shown.trim() || "␣".repeat(shown.length);
}

/** The token with the rest of the word that it begins, as "Shakespeare" for "Sh". @param {Position} position */
export function wordBegunBy(position) {
  const { turn, step, text } = position;
  let word = tokenLabel(position);
  if (!/\p{sc=Latin}$/u.test(text)) return word;
  for (let next = step + 1; /^\p{sc=Latin}+$/u.test(turn.positions[next]?.text ?? ""); next++)
    word += turn.positions[next].text;
  return word;
}

/** Stands in for a token that "Hold the reply" hides. */
export const HELD = "···";

/** @param {Position} position */
export const phaseOf = (position) => (position.spoken ? "replying" : "reading");

/** @type {(tag: Tag, position: Position, running: Turn | null) => string} */
export function tagLabel({ kind, said }, position, running) {
  if (kind === "echo" || kind === "background") return kind;
  if (!said) return position.turn === running ? "not said yet" : "never said";
  const verb = said.spoken ? "said" : "read";
  return kind === "next" ? `about to be ${verb}` : `${verb} ${said.step - position.step} tokens later`;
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

/** How the server is, for the header. @param {Link} link */
export function linkLabel({ stage, status, silent }) {
  if (silent) return "server not answering";
  const ready = status?.tuning ? "ready, and getting faster" : "ready";
  const lost = "server lost, reconnecting";
  return { none: "", connecting: "connecting", loading: "loading", failed: "not available", lost, ready }[stage];
}

/** To follow a message. @param {Status | null} status */
export const progressLabel = (status) => (status?.progress == null ? "" : ` ${Math.round(status.progress * 100)}%`);

/** @param {number} rank */
export const rankLabel = (rank) => `rank ${rank.toLocaleString("en")}`;

/** Where the labels of a scale of shades stand, from 0 to 1. @type {(byRank: boolean) => [share: number, label: string][]} */
export const scaleTicks = (byRank) =>
  byRank
    ? [10_000, 100, 10, 1].map((rank) => [
        rankShade(rank),
        rank > 1 ? rank.toLocaleString("en", { notation: "compact" }) : "rank 1",
      ])
    : [0, 0.01, 0.1, 0.5, 1].map((p) => [emphasis(p), `${p * 100}${p ? "%" : ""}`]);

/** @param {number} score */
export const scoreLabel = (score) => `score ${score.toFixed(1).replace("-", "−")}`;

/**
 * Whatever is known of a concept in one cell. A phrase has no probability, and a set names its best member.
 * @type {(reading: Partial<Reading>, share?: (p: number) => string) => string}
 */
export const readingLabel = ({ p, rank, score, member }, share = percent) =>
  [member, p != null && share(p), rank && rankLabel(rank), score != null && scoreLabel(score)]
    .filter(Boolean)
    .join(", ");

/** @type {(noun: string, first: number, last: number) => string} */
export const rangeLabel = (noun, first, last) => (first === last ? `${noun} ${first}` : `${noun}s ${first}–${last}`);

/**
 * With more digits for a tiny probability, where tiny ones are compared.
 * @param {number} p
 */
export function finePercent(p) {
  if (p >= 0.00001) return percent(p);
  return p < 1e-9 ? "<0.0000001%" : `${(p * 100).toLocaleString("en", { maximumSignificantDigits: 2 })}%`;
}

/** @param {Intervention} edit */
export const swapArrow = ({ both_ways }) => (both_ways ? " ⇄ " : " → ");

/** @param {Intervention} edit */
export function editName(edit) {
  const { op, strength, top } = edit;
  if (top) return `remove the ${top === 1 ? "strongest direction" : `${top} strongest directions`}`;
  const [word, to] = [edit.word, edit.to].map((name) => name && nameOf(name).replace(/^␣(?=\p{L})/u, ""));
  if (op === "swap") return `${word}${swapArrow(edit)}${to}`;
  if (op === "mix") return `mix ${word} with ${to}`;
  if (op === "ablate") return `remove ${word}`;
  return `${(strength ?? 1) < 0 ? "suppress" : "amplify"} ${word}`;
}

/** @param {Intervention} edit */
export function editScope({ strength, layers, from_pos, to_pos, vector, to_vector }) {
  const first = from_pos ?? 1;
  return [
    (vector || to_vector) && "own vector",
    strength != null && `strength ${strength}`,
    layers?.length && bandLabel(layers),
    to_pos == null ? `from position\u00a0${first}` : rangeLabel("position", first, to_pos),
  ]
    .filter(Boolean)
    .join(" · ");
}

/** @param {Spelling} spelling */
export function spellingLabel({ word, tracked, phrase, members, split }) {
  if (members) return `the best of ${membersOf(word).join(", ")}`;
  if (phrase) return `${phrase.join(" · ")}, read as a whole`;
  const tokens = tracked.join(", ");
  if (split) return `splits into ${split.join(" · ")}; only its start is tracked: ${tokens}`;
  return tracked.length > 1 ? `the likeliest of ${tokens}` : `the token ${tokens}`;
}

/**
 * Why the server cannot be asked about the session on show, as a clause.
 * @type {(store: Store, lens?: LensName) => string}
 */
export function whyNotAsked({ state: { link, session } }, lens = "main") {
  if (link.stage === "none" || !session) return "there is no model to ask";
  if (link.stage === "lost") return "the server is not answering";
  if (link.stage !== "ready" || !link.hello) return "the server’s model is not ready";
  const difference = instrumentDifference(session.hello, link.hello, lens);
  if (!difference) return "this recording lacks what it takes to ask about it";
  const [name, there, here] = difference;
  return `it cannot be asked for: this session has ${name} ${there}, but the server has ${here}`;
}

/**
 * Why something is missing for a turn.
 * @type {(store: Store, turn: Turn, lensView: LensView, what?: string) => string}
 */
export function absenceLabel(store, turn, lensView, what = "") {
  const { session, running, asking } = store.state;
  if (!session) return "";
  const through = `the ${lensLabel(session.hello, lensView.lens)}`;
  if (store.canAsk(lensView.lens) && (turn === running || hasSource(turn))) {
    if (store.busy) return "This comes once the reply is finished.";
    if (asking || !store.state.refusal) return "Asking the model…";
  }
  const subject = what || `${VOCABULARY_NAMES[lensView.vocabulary]} through ${through}`;
  return `${subject}: not recorded here${store.canAsk(lensView.lens) ? "" : `, and ${whyNotAsked(store, lensView.lens)}`}.`;
}

export const VERDICTS = {
  specific: "specific",
  unspecific: "no better than random",
  damaged: "model damaged",
  none: "no effect",
};

/** A verdict of no effect reaches only as far as what was measured. @param {Effect} effect */
export function verdictLabel(effect) {
  const named = namedAnswers(effect).map(({ spelling }) => nameOf(spelling.word));
  const reach = `${named.length ? ` on ${named.join(", ")}` : ""}${effect.searched === false ? " here" : ""}`;
  return VERDICTS[effect.verdict] + (effect.verdict === "none" ? reach : "");
}

/** @type {(turn: Turn, pos: number) => string} */
export function positionLabel(turn, pos) {
  const position = positionAt(turn, pos);
  return position ? `after “${tokenLabel(position)}” (position ${pos})` : `after position ${pos}`;
}

/** The least and the greatest of some probabilities. @param {number[]} probabilities */
export function spreadLabel(probabilities) {
  const [low, high] = [Math.min(...probabilities), Math.max(...probabilities)].map(finePercent);
  return !probabilities.length ? "none" : low === high ? low : `${low} to ${high}`;
}

/** @param {Effect} effect */
export function controlsNote({ controls, controls_elsewhere, damage }) {
  const tops = controls.map((top) => top[0]?.[0]);
  const said = [...new Set(tops)].map((token) => `${token} (${tops.filter((top) => top === token).length})`).join(", ");
  const loss = `${damage.clean.toFixed(2)} unedited, ${damage.edited.toFixed(2)} edited`;
  const fold = Math.round(Math.exp(Math.max(0, ...(controls_elsewhere ?? []))));
  const elsewhere = controls_elsewhere
    ? ` At the other positions that were searched, they ${fold > 1 ? `change an answer's odds up to ${fold}-fold` : "move no answer by 5 points"}.`
    : "";
  return `Likeliest token under ${counted(controls.length, "random edit")} of equal norm: ${said}.${elsewhere} Loss on an unrelated passage, in nats a token: ${loss}.`;
}

/** @param {number} change */
export const signed = (change, decimals = 1) => `${change < 0 ? "−" : "+"}${Math.abs(change).toFixed(decimals)}`;

/** The token at a position, or the position itself if the turn has no frame there. @type {(turn: Turn, pos: number) => string} */
export function tokenLabelAt(turn, pos) {
  const position = positionAt(turn, pos);
  return position ? tokenLabel(position) : `${pos}`;
}

/** @param {number[]} layers */
const bandLabel = (layers) => rangeLabel("layer", Math.min(...layers), Math.max(...layers));

/** @param {number[] | null} layers */
export const sweepRowLabel = (layers) => (layers ? bandLabel(layers) : "all its layers");
