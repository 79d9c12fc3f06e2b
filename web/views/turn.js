// One turn of the transcript: the message, the reply, what stood out, and what can be done with it.
/** @import { App } from "../main.js" */
/** @import { Outgoing } from "../state/conversation.js" */
/** @import { Highlight } from "../state/highlights.js" */
/** @import { Piece } from "../state/markdown.js" */
/** @import { Position, Turn } from "../state/session.js" */
import { positionInText, spansOf, visibleSpan } from "../state/alignment.js";
import { continuing, editableMessage, givenOf, isRead } from "../state/conversation.js";
import { draftAdding, editsOf } from "../state/edits.js";
import { highlightsOf } from "../state/highlights.js";
import { parseMarkdown } from "../state/markdown.js";
import { changes } from "../state/memo.js";
import { shownMessagesOf } from "../state/messages.js";
import { textOf } from "../state/reasoning.js";
import { changedSettings, settingsOf } from "../state/request.js";
import { perTurn } from "../state/session.js";
import { chip } from "./chips.js";
import { submitOnEnter } from "./composer.js";
import { byId, fill, h } from "./dom.js";
import { counted, percent, speedOf, tokenLabel } from "./format.js";
import { bubble, MessagesView, shadingKey } from "./messages.js";
import { offersFor } from "./offers.js";
import { Prose, replyPieces } from "./prose.js";
import { editParts } from "./turn-edits.js";

const MOST_MARKDOWN_NODES = 1000;
const NODES_AROUND_A_TURN = 70;
const NODES_OF_A_MESSAGE = 10;
const NEARBY_CHARACTERS = 16;

/** @type {(pieces: Piece[]) => number} */
const countNodes = (pieces) =>
  pieces.reduce((sum, piece) => sum + 1 + ("tag" in piece ? countNodes(piece.children) : 0), 0);

/** The answer is shown as plain text after a raw prompt, or when its Markdown would need too many nodes. */
const piecesOf = perTurn((turn) => {
  const pieces = turn.user.settings?.raw ? null : replyPieces(turn, parseMarkdown);
  return pieces && countNodes(pieces) <= MOST_MARKDOWN_NODES ? pieces : replyPieces(turn);
});

/** Roughly what the turn costs to have on the page, in nodes. Long text is slow to lay out, so it counts too. */
export const weightOf = perTurn((turn) => {
  const written = shownMessagesOf(turn).reduce(
    (sum, { message }) => sum + NODES_OF_A_MESSAGE + message.content.length / 20,
    0,
  );
  return (
    NODES_AROUND_A_TURN + countNodes(piecesOf(turn)) + turn.reply.length / 20 + (written || turn.user.text.length / 20)
  );
});

/** @param {Turn} turn */
function summary(turn) {
  const { settings } = turn.user;
  const tokens = turn.done?.timings?.reply_tokens;
  const ending = { cancelled: "stopped", length: "reached the length limit", stop: "", error: "" };
  if (isRead(turn)) {
    const sizes = [
      counted(turn.user.messages?.length ?? 0, "message"),
      `${counted(turn.positions.length, "token")} read`,
    ];
    return [turn.done?.reason === "cancelled" && "stopped", ...sizes, speedOf(turn, "read")]
      .filter(Boolean)
      .join(" · ");
  }
  return [
    ending[turn.done?.reason ?? "stop"],
    textOf("reasoning", turn) && !textOf("answer", turn) && "no answer",
    tokens !== undefined && counted(tokens, "token"),
    speedOf(turn, "reply"),
    settings && (settings.temperature ? `temperature ${settings.temperature} · seed ${settings.seed}` : "greedy"),
  ]
    .filter(Boolean)
    .join(" · ");
}

/** What the model was given besides the message. @param {Turn} turn */
function setupOf({ user: { settings }, parent }) {
  const className = "setup";
  if (settings?.raw) return h("p", { className }, "Raw text, with no chat template or history");
  if (!settings?.system) return parent?.user.settings?.system && h("p", { className }, "The model’s own system prompt");
  const isNew = settings.system !== parent?.user.settings?.system;
  const title = h("summary", {}, isNew ? `System prompt: ${settings.system}` : "The same system prompt");
  return h("details", { className }, title, h("p", { dir: "auto" }, settings.system));
}

/** What stands above a written turn's messages: its tools, what was not read, and the key to its shading. @param {Turn} turn */
function prefaceOf(turn) {
  const { tools, notes } = turn.user;
  const isKnown = JSON.stringify(tools) === JSON.stringify(turn.parent?.user.tools);
  const offered = tools && !isKnown && h("summary", {}, `${counted(tools.length, "tool")} offered`);
  const news = (notes ?? []).filter((note) => !turn.parent?.user.notes?.includes(note));
  return [
    offered && h("details", { className: "setup" }, offered, h("p", {}, JSON.stringify(tools, null, 1))),
    news.length > 0 && h("ul", { className: "notes", ariaLabel: "Notes" }, ...news.map((note) => h("li", {}, note))),
    isRead(turn) && shadingKey(),
  ];
}

export class TurnView {
  reply = new Prose("reply");
  #controls = h("div", { className: "controls" });
  #outcome = h("div", { className: "outcome" });
  #edits = h("div", { className: "edits" });
  #continue = h("button", {
    className: "continue outlined",
    title: "Keep the text up to this token, and let the model write the rest",
  });
  #changed = { token: changes(), edits: changes(), reply: changes(), outcome: changes(), controls: changes() };

  /** @param {App} app @param {Turn} turn */
  constructor(app, turn) {
    this.app = app;
    this.turn = turn;
    const isWritten = !!turn.user.messages;
    this.message = isWritten ? new MessagesView(app, turn) : new Prose("message");
    if (this.message instanceof Prose) this.message.show(turn.user.text);
    const reply = isWritten
      ? !isRead(turn) && bubble("assistant", "assistant", this.reply.element)
      : this.reply.element;
    const parts = [this.message.element, this.#edits, reply, this.#outcome, this.#controls];
    this.element = h(
      "article",
      { className: "turn" },
      ...(isWritten ? prefaceOf(turn) : [setupOf(turn) || null]),
      ...parts,
    );
  }

  render() {
    const { turn } = this;
    const { store, chat } = this.app;
    const { running, session, recording } = store.state;
    const siblings = session?.siblingsOf(turn) ?? [];
    if (this.message instanceof MessagesView) this.message.render();
    this.#offerToContinue();
    if (this.#changed.reply(turn.reply)) this.reply.show(turn.reply, piecesOf(turn));
    if (editsOf(turn).length && this.#changed.edits(turn.answers.verdict, chat.canSend, recording)) {
      fill(this.#edits, ...editParts(this.app, turn));
    }
    const reread = !store.lensView.isLive(turn) && turn.answers.count;
    if (
      this.#changed.outcome(
        turn === running,
        turn.done,
        recording,
        store.lensView,
        reread,
        store.hasModel,
        !store.hasModel && turn.answers.whys,
      )
    ) {
      this.element.ariaBusy = `${turn === running}`;
      fill(this.#outcome, ...(turn === running ? [] : this.#outcomeParts()));
    }
    if (this.#changed.controls(chat.canSend, turn === running, siblings.length, recording, store.state.settings)) {
      fill(this.#controls, ...this.#branchSwitch(siblings), ...(recording === null ? this.#actions() : []));
    }
  }

  /** The part of the reply that was given, and that the model did not choose. */
  prefillRange() {
    const last = this.turn.user.settings?.prefill && this.turn.positions.findLast(({ frame }) => frame.prefilled);
    return last ? this.reply.range(0, spansOf(this.turn)[last.step].end) : null;
  }

  /** While the cursor is paused in an assistant's message, a button below that message goes on from its token. */
  #offerToContinue() {
    const { store, chat } = this.app;
    const { cursor, mode } = store.state;
    const token = mode === "paused" && chat.canSend && cursor?.turn === this.turn ? cursor : null;
    if (!this.#changed.token(token)) return;
    const next = token && continuing(token);
    if (!token || !next) return this.#continue.remove();
    this.#continue.textContent = `Continue after “${tokenLabel(token)}”`;
    this.#continue.onclick = () => this.#sendAgain(next);
    if (token.reading && this.message instanceof MessagesView) this.message.bubbleOf(token)?.append(this.#continue);
    else this.reply.element.after(this.#continue);
  }

  /** @param {Position} position */
  rangeOf(position) {
    return (position.reading ? this.message : this.reply).range(...visibleSpan(position));
  }

  /**
   * Somewhere to scroll to, even for a token that is not on show.
   * @param {Position} position
   */
  rangeNear(position) {
    const { end } = spansOf(this.turn)[position.step];
    return (position.reading ? this.message : this.reply).range(Math.max(0, end - NEARBY_CHARACTERS), end);
  }

  /** @type {(x: number, y: number) => Position | undefined} */
  positionAt(x, y) {
    const inMessage = this.message.offsetAt(x, y);
    const offset = inMessage ?? this.reply.offsetAt(x, y);
    return offset === undefined ? undefined : positionInText(this.turn, inMessage !== undefined, offset);
  }

  #outcomeParts() {
    const { turn } = this;
    const { unspoken, planned } = highlightsOf(this.app.store.lensView, turn);
    const interrupted = !turn.done && `Interrupted before the ${isRead(turn) ? "reading" : "reply"} was finished.`;
    const failure = turn.error ?? (turn.done?.reason === "error" ? "The turn ended in an error." : interrupted);
    return [
      failure && h("p", { className: "failure", role: "alert" }, failure),
      !!turn.user.settings?.prefill && h("p", { className: "prefill-key" }, "The underlined start was prefilled."),
      this.#strip("Unspoken", "tag-never", unspoken, ({ thought }) => percent(thought.p)),
      this.#strip("Planned", "tag-later", planned, ({ lead }) => `${lead} ahead`),
      ...offersFor(this.app, turn),
      h("p", { className: "summary" }, summary(turn)),
    ];
  }

  /** @type {(title: string, className: string, found: Highlight[], note: (one: Highlight) => string) => Node | false} */
  #strip(title, className, found, note) {
    const { store, player } = this.app;
    const chips = found.map((highlight) => {
      const onclick = () => {
        player.seek(highlight.position);
        store.inspect(highlight.thought.w);
      };
      return chip(highlight.thought.w, note(highlight), { className, onclick });
    });
    const strip = h("div", { className: "strip", role: "group", ariaLabel: title }, h("h3", {}, title), ...chips);
    return chips.length > 0 && strip;
  }

  /** @param {Turn[]} siblings */
  #branchSwitch(siblings) {
    if (siblings.length < 2) return [];
    const place = siblings.indexOf(this.turn);
    /** @param {Turn} other */
    const go = (other) => {
      // This turn is about to leave the page, and would take the keyboard's place with it.
      byId("transcript").focus({ preventScroll: true });
      this.app.player.switchBranch(other);
    };
    /** @type {(arrow: string, ariaLabel: string, other: Turn) => HTMLElement} */
    const button = (arrow, ariaLabel, other) =>
      h("button", { ariaLabel, disabled: !other, onclick: () => go(other) }, arrow);
    return [
      button("‹", "Previous branch", siblings[place - 1]),
      h("span", { className: "branch" }, `${place + 1} of ${siblings.length}`),
      button("›", "Next branch", siblings[place + 1]),
    ];
  }

  #actions() {
    const { turn } = this;
    const { store, chat } = this.app;
    const disabled = !chat.canSend;
    const failed = turn.done ? turn.done.reason === "error" : turn !== store.state.running;
    const { settings, session } = store.state;
    const changed = session && !isRead(turn) ? changedSettings(turn, settings, session.hello) : [];
    const onclick = () => this.#sendAgain({ text: turn.user.text, parent: turn.parent, given: givenOf(turn) });
    const withNew = () => chat.send(turn.user.text, turn.parent, { edits: editsOf(turn), given: givenOf(turn) });
    const inject = () =>
      store.update({ draft: draftAdding(turn, { op: "steer", word: "" }), refusal: null, word: null });
    const again = { disabled, className: failed ? "solid" : "", onclick };
    return [
      (!turn.user.messages || editableMessage(turn) >= 0) &&
        h("button", { disabled, onclick: () => this.#edit() }, "Edit"),
      (failed || !isRead(turn)) && h("button", again, failed ? "Retry" : "Regenerate"),
      changed.length > 0 &&
        h(
          "button",
          { disabled, title: `Run it again as Settings are now. Changed: ${changed.join(", ")}`, onclick: withNew },
          "Use new settings",
        ),
      store.hasModel &&
        h(
          "button",
          { disabled, title: "Run this turn again with a word added to its thoughts", onclick: inject },
          "Inject a word",
        ),
    ];
  }

  /** Starts a branch with the turn's own edits and settings, except for its seed. @type {(next: Outgoing, onAccepted?: () => void) => void} */
  #sendAgain({ text, parent, given }, onAccepted) {
    const { turn } = this;
    const now = this.app.store.state.settings;
    const hello = this.app.store.state.session?.hello;
    const differs = hello && !isRead(turn) && changedSettings(turn, now, hello).length > 0;
    const settings = differs ? { ...settingsOf(turn, now), seed: now.seed } : now;
    this.app.chat.send(text, parent, { edits: editsOf(turn), settings, given, onAccepted });
  }

  #edit() {
    if (!this.message.element.isConnected) return;
    const field = h("textarea", { value: this.turn.user.text, ariaLabel: "Edited message" });
    const { settings } = this.turn.user;
    const prefill = h("textarea", {
      className: "prefill",
      value: settings?.prefill ?? "",
      ariaLabel: "Edited start of the reply",
    });
    const close = () => form.replaceWith(this.message.element);
    const form = h(
      "form",
      { className: "editor" },
      field,
      !!settings?.prefill && prefill,
      h("button", { type: "button", onclick: close }, "Cancel"),
      h("button", { className: "solid" }, "Send as a branch"),
    );
    form.onsubmit = (event) => {
      event.preventDefault();
      const given = { ...givenOf(this.turn, field.value), prefill: prefill.value || undefined };
      if (field.value.trim()) this.#sendAgain({ text: field.value, parent: this.turn.parent, given }, close);
    };
    form.onkeydown = ({ key }) => {
      if (key === "Escape") close();
    };
    for (const one of [field, prefill]) submitOnEnter(one);
    this.message.element.replaceWith(form);
    field.focus();
  }
}
