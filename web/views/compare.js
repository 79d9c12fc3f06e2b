// An edited run beside its baseline, on one timeline.
/** @import { App, View } from "../main.js" */
/** @import { Pair, Shift } from "../state/comparison.js" */
/** @import { Position, Turn } from "../state/session.js" */
import { positionInText, readTextOf, spansOf, visibleSpan } from "../state/alignment.js";
import { counterpart, partingOf, positionAt, shiftsOf } from "../state/comparison.js";
import { isRead, replyOf } from "../state/conversation.js";
import { editsOf } from "../state/edits.js";
import { changes } from "../state/memo.js";
import { rereadings } from "../state/questions.js";
import { wordChips } from "./chips.js";
import { CloudPane } from "./cloud-pane.js";
import { byId, fill, h, setPressed, setText } from "./dom.js";
import { effectPainter } from "./effect.js";
import { counted, editName, signed, tokenLabel } from "./format.js";
import { shadedPieces } from "./messages.js";
import { light, Prose, replyPieces } from "./prose.js";
import { sweepPainter } from "./sweep.js";

const MOST_SHIFTS = 5;

/** One of the two runs: its name, its reply, and its cloud. */
class Run {
  /** @type {Turn | null} */
  turn = null;
  title = h("h3");
  reply = new Prose("reply");
  at = h("small");

  /** @param {App} app */
  constructor(app) {
    this.pane = new CloudPane(app);
    this.reply.element.tabIndex = 0;
    this.reply.element.onclick = ({ clientX, clientY }) => {
      const offset = this.reply.offsetAt(clientX, clientY);
      const position = this.turn && offset !== undefined && positionInText(this.turn, isRead(this.turn), offset);
      if (position) app.player.seek(position);
    };
  }

  /** @type {(turn: Turn, lastShown: number) => void} */
  show(turn, lastShown) {
    const last = positionAt(turn, lastShown);
    const until = last && (last.reading ? 0 : spansOf(turn)[last.step].end);
    this.turn = turn;
    setText(this.title, editsOf(turn).map(editName).join(", ") || "Unedited");
    if (isRead(turn)) this.reply.show(readTextOf(turn), shadedPieces(replyOf(turn)));
    else this.reply.show(turn.reply, replyPieces(turn, undefined, until));
  }

  /** @param {Position | undefined} position */
  rangeOf(position) {
    return position?.spoken ? this.reply.range(...visibleSpan(position)) : null;
  }

  /** Scrolls the reply, and nothing around it. @param {Position | undefined} position */
  reveal(position) {
    const { element } = this.reply;
    const [spot, frame] = [this.rangeOf(position)?.getBoundingClientRect(), element.getBoundingClientRect()];
    if (spot && (spot.top < frame.top || spot.bottom > frame.bottom))
      element.scrollTop += spot.top - frame.top - spot.height;
  }
}

/** @type {(pair: Pair, parting: number | null, running: boolean) => string} */
function partingLabel({ baseline, edited }, parting, running) {
  if (isRead(edited)) return "Both runs read the same text. Shaded tokens were unlikely.";
  if (parting === null)
    return running ? "The runs have not parted yet." : "The runs do not part: their tokens are the same.";
  const [before, after] = [baseline, edited].map((turn) => {
    const position = positionAt(turn, parting);
    return position ? `“${tokenLabel(position)}”` : "the end";
  });
  return `They part at position ${parting}: ${before} becomes ${after}`;
}

/** @type {View} */
export function compareView(app) {
  const { store, player, chat, asker } = app;
  const tabs = [...byId("compare-tabs").querySelectorAll("button")];
  for (const tab of tabs) tab.onclick = () => store.update({ tab: tab.value === "sweep" ? "sweep" : "thoughts" });
  const [paintEffect, paintSweep] = [effectPainter(app), sweepPainter(app)];
  const runs = [new Run(app), new Run(app)];
  fill(byId("replies"), ...runs.map(({ title, reply }) => h("div", {}, title, reply.element)));
  const key = () => h("small", {}, h("i", { className: "only" }), "only in this run");
  fill(
    byId("clouds"),
    ...runs.map(({ at, pane }) => h("div", { className: "side" }, h("p", {}, at, key()), pane.element)),
  );
  byId("run-unedited").onclick = () => store.turn && chat.rerun(store.turn, []);
  asker.want(() =>
    store.view === "compare" && store.pair ? rereadings(Object.values(store.pair), [store.lensView]) : [],
  );

  /** @type {(title: string, shifts: Shift[], className: string) => HTMLElement} */
  function shiftRow(title, shifts, className) {
    /** @type {[string, string][]} */
    const words = shifts
      .slice(0, MOST_SHIFTS)
      .map(({ word, baseline, edited }) => [word, signed(edited - baseline, 2)]);
    const chips = wordChips(store, words, className);
    return h(
      "div",
      { role: "group", ariaLabel: title },
      h("h3", {}, title),
      ...chips,
      !chips.length && h("small", {}, "none"),
    );
  }

  /** The last position that may be shown. "Hold the reply" hides what lies beyond the cursor, in both runs. */
  function lastShown() {
    const { cursor } = store.state;
    const end = cursor?.turn.positions.at(-1);
    return cursor && end && store.holds(end) ? Number(cursor.frame.pos) : Number.POSITIVE_INFINITY;
  }

  /** @param {Pair} pair */
  function showPair(pair) {
    const turns = [pair.baseline, pair.edited];
    const parting = partingOf(pair);
    const firsts = turns.map((turn) => (parting === null ? undefined : positionAt(turn, parting)));
    for (const [i, run] of runs.entries()) run.show(turns[i], lastShown());
    light("parted", ...runs.map((run, i) => run.rangeOf(firsts[i])));
    for (const [i, run] of runs.entries()) run.reveal(firsts[i]);
    const lastShared = parting === null ? undefined : positionAt(store.turn ?? pair.edited, parting - 1);
    const running = turns.some((turn) => turn === store.state.running);
    const isHeld = (parting ?? Number.MAX_VALUE) > lastShown();
    setText(byId("to-parting"), isHeld ? "The runs have not parted so far." : partingLabel(pair, parting, running));
    byId("shifts").hidden = isHeld;
    Object.assign(byId("to-parting"), { disabled: !lastShared, onclick: () => lastShared && player.seek(lastShared) });
    const { gained, lost, tokens } = shiftsOf(store.lensView, pair);
    byId("shifts").title = `Change in probability, summed over the ${counted(tokens, "token")} that the runs share`;
    fill(byId("shifts"), shiftRow("Lost", lost, "lost"), shiftRow("Gained", gained, "gained"));
  }

  /** @param {Pair} pair */
  function showPosition(pair) {
    const { cursor } = store.state;
    const { lensView } = store;
    const positions = [pair.baseline, pair.edited].map((turn) => (cursor ? counterpart(turn, cursor) : undefined));
    runs.forEach((run, i) => {
      const [own, other] = [positions[i], positions[1 - i]];
      setText(run.at, own ? `after “${tokenLabel(own)}”` : cursor ? "This run has no token here." : "");
      run.pane.render(lensView, own, { others: other && lensView.at(other)?.thoughts });
    });
    if (!cursorChanged(cursor, store.timeline)) return;
    light("twin", ...runs.map((run, i) => run.rangeOf(positions[i])));
    for (const [i, run] of runs.entries()) run.reveal(positions[i]);
  }

  /**
   * Playback waits once where the runs are about to part: after that their clouds are of different texts.
   * @param {Pair} pair
   */
  function pauseAtParting(pair) {
    const { cursor, mode } = store.state;
    if (!cursor || paused.has(pair.edited) || partingOf(pair) !== (cursor.frame.pos ?? 0) + 1) return;
    // Having been paused there already counts, or else the next Play would stop where it starts.
    paused.add(pair.edited);
    if (mode === "playing") player.seek(cursor);
  }

  /** @type {WeakSet<Turn>} */
  const paused = new WeakSet();
  const [pairChanged, cursorChanged] = [changes(), changes()];
  return () => {
    const { pair, turn, timeline, lensView } = store;
    const shown = pair ? store.state.tab : "sweep";
    for (const tab of tabs) {
      setPressed(tab, tab.value === shown);
      byId(tab.value).hidden = tab.value !== shown;
    }
    tabs[0].hidden = byId("runs").hidden = !pair;
    byId("no-baseline").hidden = !!pair;
    byId("run-unedited").hidden = !chat.canSend;
    if (pair) {
      if (pairChanged(pair, timeline, lensView, store.state.running, lastShown())) showPair(pair);
      showPosition(pair);
      pauseAtParting(pair);
    }
    const edited = /** @type {Turn} */ (pair?.edited ?? turn);
    const effect = paintEffect(edited);
    paintSweep(edited, effect);
    const isHeld = [...edited.answers.effects, ...edited.answers.sweeps].some(({ pos }) => pos >= lastShown());
    byId("compare-held").hidden = !isHeld;
    byId("compare").classList.toggle("held", isHeld);
  };
}
