// A written conversation in the transcript: a bubble for each message, and the ways to go on from it.
/** @import { App } from "../main.js" */
/** @import { Piece } from "../state/markdown.js" */
/** @import { MessagePart, ShownMessage } from "../state/messages.js" */
/** @import { Position, Turn } from "../state/session.js" */
import { readTextOf, spansOf, visibleSpan } from "../state/alignment.js";
import { goingOn, isRead } from "../state/conversation.js";
import { editsOf } from "../state/edits.js";
import { changes } from "../state/memo.js";
import { shownMessagesOf, surpriseOf, UNLIKELY_BELOW } from "../state/messages.js";
import { fill, h } from "./dom.js";
import { Prose } from "./prose.js";

const PART_NAMES = { reasoning: "Reasoning", text: "", call: "Tool call" };

/** A token's stretches of `readTextOf`. The space before a word is not shaded. @param {Position} token */
function stretchesOf(token) {
  const { start, end } = spansOf(token.turn)[token.step];
  const [surprise, [visible]] = [surpriseOf(token), visibleSpan(token)];
  const space = { start, end: visible, surprise: 0 };
  return [space, { start: visible, end, surprise }].filter((stretch) => stretch.start < stretch.end);
}

/** One block of `readTextOf`, without the white space at its ends. @type {(tokens: Position[]) => Piece} */
function shadedBlock(tokens) {
  const first = tokens.findIndex(({ text }) => text.trim());
  const last = tokens.findLastIndex(({ text }) => text.trim());
  /** @type {ReturnType<stretchesOf>} */
  const runs = [];
  for (const stretch of tokens.slice(first, last + 1).flatMap(stretchesOf)) {
    const run = runs.at(-1);
    if (run?.surprise === stretch.surprise) run.end = stretch.end;
    else runs.push(stretch);
  }
  const children = runs.map(({ surprise, ...span }) =>
    surprise ? { tag: "span", className: `surprise-${surprise}`, children: [span] } : span,
  );
  return { tag: "div", children };
}

/**
 * Tokens shaded by how unlikely each was. A new block starts after the template's own tokens, as between two calls.
 * @type {(tokens: Position[]) => Piece[]}
 */
export function shadedPieces(tokens) {
  const starts = tokens.flatMap(({ step }, i) => (tokens[i - 1]?.step === step - 1 ? [] : [i]));
  return starts.map((start, i) => shadedBlock(tokens.slice(start, starts[i + 1])));
}

/** @type {(role: string, label: string, ...children: (Node | false)[]) => HTMLElement} */
export const bubble = (role, label, ...children) =>
  h("section", { className: `bubble from-${role}` }, h("header", {}, h("h3", {}, label)), ...children);

/** Explains the shading. */
export const shadingKey = () =>
  h(
    "p",
    { className: "shading-key" },
    "Token likelihood under",
    ...UNLIKELY_BELOW.map((limit, i) => h("span", { className: `surprise-${i + 1}` }, `${limit * 100}%`)),
  );

class MessageView {
  /** @type {Prose[]} */
  texts = [];
  #body = h("div");
  #changed = changes();

  /** @param {App} app @param {Turn} turn @param {ShownMessage} shown */
  constructor({ store, chat }, turn, { index, message: { role, tool_name } }) {
    this.turn = turn;
    const label = role === "tool" ? ["Tool result", tool_name].filter(Boolean).join(" · ") : role;
    const isAnswered = role === "user" || role === "tool";
    function goOn() {
      if (!isAnswered) return store.update({ branchPoint: { turn, count: index + 1 }, panel: "chat" });
      const { text, parent, given } = goingOn(turn, index + 1);
      chat.send(text, parent, { given, edits: editsOf(turn) });
    }
    const [name, title] = isAnswered
      ? ["Reply from here", "Let the model answer this message, in a new branch"]
      : ["Write from here", "Write the message that follows this one"];
    this.button = h("button", { title, onclick: goOn }, name);
    this.element = bubble(role, label, this.#body);
    this.element.firstElementChild?.append(this.button);
  }

  /** @param {ShownMessage} shown */
  render({ message, parts, tokenCount }) {
    const isWhole = isRead(this.turn) && this.turn.done !== null;
    if (!this.#changed(tokenCount, isWhole)) return;
    this.texts = [];
    const unread = (message.unread ?? []).map((part) => h("p", { className: "unread" }, `Not read: ${part}`));
    fill(this.#body, ...parts.map((part) => this.#part(part, isWhole)), ...unread);
  }

  /** @type {(part: MessagePart, isWhole: boolean) => HTMLElement} */
  #part({ kind, tokens, text }, isWhole) {
    const prose = new Prose(tokens.length ? "tokens" : "unframed");
    if (tokens.length) {
      prose.show(readTextOf(this.turn), shadedPieces(tokens));
      this.texts.push(prose);
    } else prose.show(text.trim());
    const name = [PART_NAMES[kind], isWhole && !tokens.length && "not read"].filter(Boolean).join(" · ");
    return h("div", { className: `part-${kind}` }, !!name && h("h4", {}, name), prose.element);
  }
}

/** It stands in for the `Prose` of a typed message, with offsets in `readTextOf`. */
export class MessagesView {
  /** @param {App} app @param {Turn} turn */
  constructor(app, turn) {
    this.app = app;
    this.turn = turn;
    this.views = shownMessagesOf(turn).map((shown) => new MessageView(app, turn, shown));
    this.element = h("div", { className: "messages" }, ...this.views.map(({ element }) => element));
  }

  render() {
    const { store, chat } = this.app;
    const shown = shownMessagesOf(this.turn);
    const { recording, branchPoint } = store.state;
    this.views.forEach((view, i) => {
      view.render(shown[i]);
      // Regenerate already answers the last message.
      const hidden = recording !== null || (!isRead(this.turn) && i === shown.length - 1);
      if (view.button.hidden !== hidden) view.button.hidden = hidden;
      if (view.button.disabled === chat.canSend) view.button.disabled = !chat.canSend;
      view.element.classList.toggle("cut-off", branchPoint?.turn === this.turn && shown[i].index >= branchPoint.count);
    });
  }

  /** @param {Position} position */
  bubbleOf({ frame }) {
    return this.views[shownMessagesOf(this.turn).findIndex(({ index }) => index === frame.message)]?.element;
  }

  get #texts() {
    return this.views.flatMap(({ texts }) => texts);
  }

  /** @type {Prose["range"]} */
  range(start, end) {
    const first = this.#texts.find((prose) => prose.range(start, end))?.range(start, end);
    const last = this.#texts.findLast((prose) => prose.range(start, end))?.range(start, end);
    if (last) first?.setEnd(last.endContainer, last.endOffset);
    return first ?? null;
  }

  /** @type {Prose["offsetAt"]} */
  offsetAt(x, y) {
    const under = document.elementFromPoint(x, y);
    return this.#texts.find(({ element }) => element.contains(under))?.offsetAt(x, y);
  }
}
