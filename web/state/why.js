// Why a token was said: which token is explained, which words are shown for it, and what removing them came to.
/** @import { Cause, Why } from "../generated/protocol" */
/** @import { Position, Turn } from "./session.js" */

import { spansOf } from "./alignment.js";
import { logOdds, positionAt } from "./comparison.js";
import { historyOf, mentionsOf } from "./mentions.js";
import { partsOf } from "./reasoning.js";
import { perTurn } from "./session.js";
import { isFunctionWord } from "./vocabulary.js";

/** A removal that moves the log-odds by less than this many nats is no evidence, whatever the random ones did. */
const SMALLEST_CHANGE = 0.05;
/** A removal has to move the token this many times as far as the largest random one. */
const MARGIN_OVER_RANDOM = 2;

/** The recorded why of a reply's token. It is filed under the position before. @param {Position} token */
export const whyOf = ({ turn, frame }) => turn.answers.whys.find(({ pos }) => pos + 1 === frame.pos);

/** The tokens of a turn that have a recorded why, oldest answer first. @param {Turn} turn */
export const explainedTokens = (turn) => turn.answers.whys.flatMap(({ pos }) => positionAt(turn, pos + 1) ?? []);

/** The answer's first content word that is new to the conversation, or else the reply's first token. */
export const keyTokenOf = perTurn((turn) => {
  const reply = turn.positions.filter(
    ({ spoken, frame }) => spoken && (frame.pos ?? 0) >= (turn.user.reply_start ?? 0),
  );
  const answerStart = partsOf(turn).find(({ kind }) => kind === "answer")?.start ?? 0;
  /** @param {Position} position */
  function isNews({ text, step, template, reading, frame }) {
    const isReasoning = reading ? frame.reasoning : spansOf(turn)[step].end <= answerStart;
    const word = text.trim().toLowerCase();
    if (template || !word || isFunctionWord(word) || isReasoning) return false;
    return mentionsOf(turn, word, "words")[0] === step && !historyOf(turn)(word, "words");
  }
  return reply.find(isNews) ?? reply.at(0);
});

/**
 * The token that the Why view explains. It is the cursor's while that is paused in a reply. Otherwise it is the one
 * that was last asked about in the cursor's turn, or else the turn's key token, so that playback asks nothing more.
 * @type {(cursor: Position | null, isPaused: boolean) => Position | undefined}
 */
export function tokenToExplain(cursor, isPaused) {
  if (!cursor) return undefined;
  return isPaused && cursor.spoken ? cursor : (explainedTokens(cursor.turn).at(-1) ?? keyTokenOf(cursor.turn));
}

/** The token's probability once its log-odds have lost this many nats. @type {(why: Why, cost: number) => number} */
export const probabilityAfter = ({ p }, cost) => 1 / (1 + Math.exp(cost - logOdds(p)));

/**
 * What the real removal says of a word's estimate.
 * @type {(cause: Cause) => "unchecked" | "like random" | "confirmed" | "reversed"}
 */
export function checkOf({ estimate, measured, random }) {
  if (measured == null) return "unchecked";
  const noise = MARGIN_OVER_RANDOM * Math.max(0, ...(random ?? []).map(Math.abs));
  if (Math.abs(measured) < Math.max(SMALLEST_CHANGE, noise)) return "like random";
  return measured > 0 === estimate > 0 ? "confirmed" : "reversed";
}

/**
 * The word to tell the story with: the unsaid one whose removal is shown to cost most, or else such a said one, or
 * else the unsaid one with the largest estimate.
 * @type {(why: Why) => Cause | undefined}
 */
export function leadingCause({ causes }) {
  const helpers = causes.filter(({ estimate }) => estimate > 0);
  const proven = causes
    .filter((cause) => Number(cause.measured) > 0 && checkOf(cause) !== "like random")
    .sort((a, b) => Number(b.measured) - Number(a.measured));
  return proven.find(({ said }) => !said) ?? proven[0] ?? helpers.find(({ said }) => !said) ?? helpers[0];
}

/**
 * Up to `count` words, most helpful first. A picked word, the leading one and the strongest hindrance are sure of a
 * place. The rest go to words that were really removed, and then by the size of the estimate.
 * @type {(why: Why, count: number, picked?: Cause) => Cause[]}
 */
export function shownCauses(why, count, picked) {
  const bySize = why.causes.toSorted((a, b) => Math.abs(b.estimate) - Math.abs(a.estimate));
  const checked = bySize.filter(({ measured }) => measured != null);
  const wanted = new Set([
    picked,
    leadingCause(why),
    bySize.find(({ estimate }) => estimate < 0),
    ...checked,
    ...bySize,
  ]);
  const shown = [...wanted].filter((cause) => cause !== undefined).slice(0, count);
  return why.causes.filter((cause) => shown.includes(cause));
}

/**
 * A word's estimate summed for each position or each layer, leaving out the sums that go against the whole.
 * @type {(cause: Cause, by: "pos" | "layer") => Map<number, number>}
 */
export function sharesOf({ cells, estimate }, by) {
  /** @type {Map<number, number>} */
  const sums = new Map();
  for (const [pos, layer, part] of cells) {
    const key = by === "pos" ? pos : layer;
    sums.set(key, (sums.get(key) ?? 0) + part * Math.sign(estimate));
  }
  const kept = [...sums].filter(([, sum]) => sum > 0);
  const total = kept.reduce((all, [, sum]) => all + sum, 0);
  return new Map(kept.map(([key, sum]) => [key, sum / total]));
}
