// A written turn's messages as the transcript shows them: the tokens of each, in its reasoning, its text and its calls.
/** @import { Message } from "../generated/protocol" */
/** @import { Position, Turn } from "./session.js" */
import { firstOwn } from "./conversation.js";
import { addTo } from "./lists.js";
import { perTurn } from "./session.js";

/**
 * One part of a message. Without tokens, the model did not read it in this turn, and `text` is as it was written.
 * @typedef {{kind: "reasoning" | "text" | "call", tokens: Position[], text: string}} MessagePart
 */
/** @typedef {{index: number, message: Message, parts: MessagePart[], tokenCount: number}} ShownMessage */

/** @param {string} text */
const inkLength = (text) => text.replace(/\s/g, "").length;

/** Frames do not mark a tool call, which is whatever follows the message's own text. @type {(message: Message, tokens: Position[]) => MessagePart[]} */
function partsOfMessage({ content, reasoning, tool_calls }, tokens) {
  /** @type {MessagePart[]} */
  const parts = [
    { kind: "reasoning", tokens: [], text: reasoning ?? "" },
    { kind: "text", tokens: [], text: content },
    {
      kind: "call",
      tokens: [],
      text: (tool_calls ?? []).map((call) => `${call.name}(${call.arguments ?? ""})`).join("\n"),
    },
  ];
  let textLeft = tool_calls?.length ? inkLength(content) : Number.POSITIVE_INFINITY;
  for (const token of tokens) {
    parts[token.frame.reasoning ? 0 : textLeft > 0 ? 1 : 2].tokens.push(token);
    if (!token.frame.reasoning) textLeft -= inkLength(token.text);
  }
  return parts.filter((part) => part.tokens.length || part.text);
}

/** The messages that the turns before this one do not already show. @type {(turn: Turn) => ShownMessage[]} */
export const shownMessagesOf = perTurn((turn) => {
  /** @type {Map<unknown, Position[]>} */
  const tokensOf = new Map();
  for (const one of turn.positions) if (one.reading && !one.template) addTo(tokensOf, one.frame.message, one);
  return (turn.user.messages ?? [])
    .map((message, index) => {
      const tokens = tokensOf.get(index) ?? [];
      return { index, message, parts: partsOfMessage(message, tokens), tokenCount: tokens.length };
    })
    .slice(turn.parent ? firstOwn(turn) : 0);
});

/** The probability that the model gave an assistant's token, if that was recorded. @param {Position} position */
export const likelihoodOf = ({ frame }) => (frame.logprob == null ? undefined : Math.exp(frame.logprob));

/** A token is shaded one step darker for each of these that its probability is below. */
export const UNLIKELY_BELOW = [0.1, 0.01, 0.001];

/** @param {Position} position */
export const surpriseOf = (position) => UNLIKELY_BELOW.filter((limit) => (likelihoodOf(position) ?? 1) < limit).length;
