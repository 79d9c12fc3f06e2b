// The messages behind a turn, and the requests that go on from any point of them.
// sublens/api/settings.py has the same rules.
/** @import { Chat, Message } from "../generated/protocol" */
/** @import { Position, Turn } from "./session.js" */
import { textOf } from "./reasoning.js";
import { pathTo } from "./session.js";

/** @typedef {Pick<Chat, "messages" | "tools" | "written" | "prefill" | "stop">} Given What a request holds besides one typed message. */
/** @typedef {{text: string, parent: Turn | null, given: Given}} Outgoing */

/** Whether the turn read a written conversation whole, and so has no reply of its own. @param {Turn} turn */
export const isRead = (turn) => turn.user.settings?.written === "read";

/** The tokens of the turn's reply, or of a conversation's last assistant's message. @param {Turn} turn */
export function replyOf({ positions }) {
  const last = positions.findLast(({ spoken }) => spoken);
  return positions.filter(({ spoken, frame }) => spoken && frame.message === last?.frame.message);
}

/** Every text of a message that a template may render. @param {Message} message */
export const textsOf = ({ content, reasoning, tool_calls }) => [
  content,
  reasoning ?? "",
  ...(tool_calls ?? []).flatMap((call) => [call.name, call.arguments ?? ""]),
];

/** The turns whose text makes up the conversation. A written one holds all that came before it. @param {Turn | null} leaf */
export function turnsBehind(leaf) {
  const turns = pathTo(leaf).filter(({ user }) => user.messages || !user.settings?.raw);
  const lastWritten = turns.findLastIndex(({ user }) => user.messages);
  return turns.slice(Math.max(0, lastWritten));
}

/**
 * The conversation up to the end of this turn. A written one keeps its own system prompt.
 * @type {(leaf: Turn | null, system?: string) => Message[]}
 */
export function messagesOf(leaf, system = leaf?.user.settings?.system ?? "") {
  const turns = turnsBehind(leaf);
  /** @type {Message[]} */
  const messages = system.trim() && !turns[0]?.user.messages ? [{ role: "system", content: system }] : [];
  for (const turn of turns) {
    messages.push(...(turn.user.messages ?? [{ role: "user", content: turn.user.text }]));
    if (!isRead(turn)) messages.push({ role: "assistant", content: textOf("answer", turn) });
  }
  return messages;
}

/** The index of the first written message that is the turn's own, and not its history. @param {Turn} turn */
export const firstOwn = (turn) =>
  isRead(turn) ? 0 : (turn.user.messages ?? []).findLastIndex(({ role }) => role === "assistant") + 1;

/** The index of the written message that Edit changes, or -1. @param {Turn} turn */
export function editableMessage(turn) {
  const first = isRead(turn) ? Number.POSITIVE_INFINITY : firstOwn(turn);
  return (turn.user.messages ?? []).findIndex(({ role }, index) => index >= first && role === "user");
}

/** What runs the turn again, with this text as the user's message. @type {(turn: Turn, text?: string) => Given} */
export function givenOf(turn, text = turn.user.text) {
  const { messages, tools, settings } = turn.user;
  const edited = editableMessage(turn);
  return {
    messages: messages?.map((message, index) => (index === edited ? { ...message, content: text } : message)),
    tools: tools ?? undefined,
    written: settings?.written ?? undefined,
    prefill: settings?.prefill ?? undefined,
    stop: settings?.stop ?? undefined,
  };
}

/**
 * Asks for a reply to the conversation's first `count` messages, followed by the user's `text` if there is one.
 * It is a branch beside the turn, unless it follows the turn's last reply.
 * @type {(turn: Turn, count: number, text?: string) => Outgoing}
 */
export function goingOn(turn, count, text) {
  const all = messagesOf(turn);
  const messages = all.slice(0, count);
  const follows = count === all.length && all[count - 1].role === "assistant";
  const keepsHistory = !isRead(turn) && count >= firstOwn(turn);
  if (text !== undefined) messages.push({ role: "user", content: text });
  return {
    text: text ?? turn.user.text,
    parent: follows ? turn : keepsHistory ? turn.parent : null,
    given: { messages, tools: turn.user.tools ?? undefined, written: "reply" },
  };
}

/** @param {Position[]} positions */
const joined = (positions) => positions.map(({ text }) => text).join("");

/**
 * Asks for an assistant's message again, with its text up to this token as the prefill. A tool call cannot be prefilled,
 * so there, and outside an assistant's message, it gives null.
 * @type {(position: Position) => Outgoing | null}
 */
export function continuing({ turn, step, frame, spoken, template, reading }) {
  if (!spoken || template || frame.role !== "assistant" || frame.message == null) return null;
  const said = turn.positions.slice(0, step + 1).filter((one) => one.frame.message === frame.message && !one.template);
  const [reasoning, answer] = [true, false].map((kind) => joined(said.filter((one) => !!one.frame.reasoning === kind)));
  const message = turn.user.messages?.[frame.message];
  if (message?.tool_calls?.length && !message.content.includes(answer.trim())) return null;
  const thought = answer ? `<think>\n${reasoning.trimEnd()}\n</think>\n\n` : `<think>\n${reasoning}`;
  const prefill = (reasoning ? thought : "") + answer;
  const from = reading
    ? goingOn(turn, frame.message)
    : { text: turn.user.text, parent: turn.parent, given: givenOf(turn) };
  return prefill ? { ...from, given: { ...from.given, prefill } } : null;
}
