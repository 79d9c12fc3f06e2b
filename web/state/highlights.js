// What stands out in a turn: its most telling unspoken words, and the words that it held longest before saying them.
// sublens/protocol/highlights.py ranks the unspoken ones by the same rules.
/** @import { Thought } from "../generated/protocol" */
/** @import { LensView } from "./lens-view.js" */
/** @import { Position, Turn } from "./session.js" */
import { isRead } from "./conversation.js";
import { entryOf } from "./lists.js";
import { throughTokens } from "./paths.js";
import { weightOf } from "./readout.js";
import { perReadout } from "./session.js";
import { isFiller, tagOf } from "./tags.js";
import { endsPrompt, isFoldable } from "./timeline.js";
import { stemOf } from "./vocabulary.js";

/**
 * @typedef {object} Highlight
 * @property {Thought} thought Its most telling reading.
 * @property {Position} position Where an unspoken word has that reading, or where a plan first shows.
 * @property {number} weight Summed over the tokens for an unspoken word with scores, and otherwise the highest.
 * @property {number} lead Tokens from there until it is said.
 */

const PER_KIND = 4;

const WEAKEST_PLAN = 0.05;
const SHORTEST_LEAD = 2;

export const highlightsOf = perReadout((lensView, turn) => {
  /** @type {Map<string, Highlight>} */
  const unspoken = new Map();
  /** @type {Map<string, Highlight>} */
  const planned = new Map();
  for (const position of turn.positions) {
    if (isFoldable(position)) continue;
    for (const thought of lensView.thoughts(position)) {
      const { w: word, p } = thought;
      if (isFiller(lensView, position, word)) continue;
      const [stem, weight] = [stemOf(word), weightOf(thought)];
      const { kind, said } = tagOf(lensView, position, word);
      const lead = said ? said.step - position.step : 0;
      // Guessing the rest of the user's message is no plan, and nor is a word that only comes up in a later exchange.
      const isNear = (said?.frame.message ?? 0) <= (position.frame.message ?? Number.POSITIVE_INFINITY) + 1;
      const isPlan =
        kind === "later" && !!said?.spoken && (isNear || !said.reading) && lead >= SHORTEST_LEAD && p >= WEAKEST_PLAN;
      if (kind !== "never" && !isPlan) continue;
      const found = entryOf(isPlan ? planned : unspoken, stem, () => ({ thought, position, weight: 0, lead }));
      if (weight > weightOf(found.thought)) Object.assign(found, isPlan ? { thought } : { thought, position });
      found.weight = isPlan || thought.score == null ? Math.max(found.weight, weight) : found.weight + weight;
    }
  }
  return {
    unspoken: [...unspoken.values()].sort((a, b) => b.weight - a.weight).slice(0, PER_KIND),
    planned: [...planned.values()]
      // A faint word that happens to be said much later should not outrank a firm plan.
      .sort((a, b) => b.lead * b.weight - a.lead * a.weight)
      .slice(0, PER_KIND)
      .sort((a, b) => b.lead - a.lead),
  };
});

/**
 * Where a concept that was watched in a written conversation scores highest, outside the template and system messages.
 * @type {(lensView: LensView, turn: Turn) => Position | undefined}
 */
export function bestWatchedPlace(lensView, turn) {
  const words = isRead(turn) ? (turn.user.spellings ?? []) : [];
  const own = turn.positions.filter(({ template, frame }) => !template && frame.role !== "system");
  const points = words.flatMap(({ word }) => throughTokens(lensView, own, word, "shown").points);
  return points.sort((a, b) => Number(b.score ?? b.p) - Number(a.score ?? a.p))[0]?.position;
}

/**
 * Where the turn's first unspoken word is strongest, or else where its first plan shows, or else where the model picks
 * the first word of its reply.
 * @type {(lensView: LensView, turn: Turn) => Position | undefined}
 */
export function tellingMoment(lensView, turn) {
  const { unspoken, planned } = highlightsOf(lensView, turn);
  return (unspoken[0] ?? planned[0])?.position ?? turn.positions.find(endsPrompt);
}
