// The conversation, lit up to the cursor. A long one shows only the turns around it.
/** @import { View } from "../main.js" */
/** @import { Position, Turn } from "../state/session.js" */
import { spansOf } from "../state/alignment.js";
import { changes } from "../state/memo.js";
import { likelihoodOf } from "../state/messages.js";
import { whyOf } from "../state/why.js";
import { arrange, byId, h, setText, watchSize } from "./dom.js";
import { counted, finePercent } from "./format.js";
import { light } from "./prose.js";
import { TurnView, weightOf } from "./turn.js";
import { explain } from "./why.js";

const NODE_BUDGET = 1400;
const BUILDING_COST = 3;
const SCROLL_MARGIN = 40;

/**
 * As many turns around one as the budget allows. Where not all fit, those that would have to be built cost more,
 * which keeps a long seek quick.
 * @type {(turns: Turn[], centre: number, built: Map<Turn, unknown>) => Turn[]}
 */
function turnsAround(turns, centre, built) {
  if (turns.reduce((sum, turn) => (sum > NODE_BUDGET ? sum : sum + weightOf(turn)), 0) <= NODE_BUDGET) return turns;
  /** @param {Turn} turn */
  const costOf = (turn) => weightOf(turn) * (built.has(turn) ? 1 : BUILDING_COST);
  let [first, last] = [centre, centre];
  let left = NODE_BUDGET - costOf(turns[centre]);
  while (first > 0 || last < turns.length - 1) {
    const goBack = first > 0 && (last === turns.length - 1 || centre - first <= last - centre);
    left -= costOf(turns[goBack ? first - 1 : last + 1]);
    if (left < 0) break;
    if (goBack) first -= 1;
    else last += 1;
  }
  return turns.slice(first, last + 1);
}

/** @type {(view: TurnView | undefined, cursor: Position | null, holdReply: boolean) => void} */
function lightUpTo(view, cursor, holdReply) {
  for (const name of ["read", "ahead", "held", "reading", "replying"]) CSS.highlights?.delete(name);
  if (!view || !cursor) return;
  const { end } = spansOf(cursor.turn)[cursor.step];
  const readTo = cursor.reading ? end : Number.POSITIVE_INFINITY;
  const unsaid = view.reply.range(cursor.reading ? 0 : end, Number.POSITIVE_INFINITY);
  // A written conversation has its bubbles to tell the roles apart.
  light("read", view.turn.user.messages ? null : view.message.range(0, readTo));
  light(
    "ahead",
    view.message.range(readTo, Number.POSITIVE_INFINITY),
    view.reply.dimBlocksOf(holdReply ? null : unsaid),
  );
  light("held", holdReply ? unsaid : null);
  light(cursor.spoken ? "replying" : "reading", view.rangeOf(cursor));
}

/** @type {View} */
export function transcriptView(app) {
  const { store, player } = app;
  const scroller = byId("transcript");
  const size = watchSize(scroller, () => store.update());
  const [earlier, later] = [h("button", { className: "more" }), h("button", { className: "more" })];
  /** @type {Map<Turn, TurnView>} */
  let views = new Map();
  // Someone who scrolls during playback is reading, and is left alone until they pause or seek.
  let browsing = false;
  for (const type of ["wheel", "touchmove"]) {
    const browse = () => {
      browsing = true;
    };
    scroller.addEventListener(type, browse, { passive: true });
  }

  /** @param {PointerEvent} event */
  function tokenUnder({ target, clientX, clientY }) {
    const view = [...views.values()].find(({ element }) => element.contains(/** @type {Node} */ (target)));
    const position = view?.positionAt(clientX, clientY);
    return view && position ? { position, range: view.rangeOf(position) } : null;
  }
  scroller.onpointermove = (event) => {
    const token = tokenUnder(event);
    const likelihood = token && !store.holds(token.position) ? likelihoodOf(token.position) : undefined;
    light("hover", token?.range);
    scroller.title = likelihood === undefined ? "" : `${finePercent(likelihood)} likely`;
  };
  scroller.onpointerleave = () => light("hover");
  // Not `click`: a reply that is still arriving may replace its nodes between the press and the release.
  scroller.onpointerup = (event) => {
    const token = event.button === 0 && getSelection()?.isCollapsed !== false && tokenUnder(event);
    if (!token) return;
    const { position } = token;
    // The other views show something of their own for the token, so there a click only moves the cursor.
    const asksWhy = store.view === "why" || (store.view === "cloud" && (store.hasModel || !!whyOf(position)));
    if (asksWhy && position.spoken) explain(app, position);
    else player.seek(position);
  };

  /**
   * Shows as much of the turn's end as it can while the cursor's token stays in view.
   * @type {(view: TurnView, cursor: Position | null, showEnd: boolean) => void}
   */
  function follow(view, cursor, showEnd) {
    const frame = scroller.getBoundingClientRect();
    const spot = cursor && view.rangeNear(cursor)?.getBoundingClientRect();
    const turn = view.element.getBoundingClientRect();
    const { top, bottom } = spot?.height ? spot : { top: turn.top, bottom: turn.top + 1 };
    const below = view.turn.user.messages ? SCROLL_MARGIN / 2 : 0;
    if (!showEnd && top >= frame.top && bottom <= frame.bottom - below) return;
    const above = view.turn.user.messages ? Math.max(SCROLL_MARGIN, frame.height / 2) : SCROLL_MARGIN;
    const by = Math.min(turn.bottom - frame.bottom + 12, top - frame.top - above);
    if (by > 0 || top < frame.top) scroller.scrollTop += by;
  }

  /** @param {Turn[]} turns */
  function showWindow(turns) {
    const { cursor } = store.state;
    const shown = turns.length ? turnsAround(turns, cursor ? turns.indexOf(cursor.turn) : turns.length - 1, views) : [];
    views = new Map(shown.map((turn) => [turn, views.get(turn) ?? new TurnView(app, turn)]));
    const [first, end] = [turns.indexOf(shown[0]), turns.indexOf(shown[shown.length - 1]) + 1];
    setText(earlier, counted(first, "earlier turn"));
    setText(later, counted(turns.length - end, "later turn"));
    earlier.onclick = () => player.seekStop(store.timeline.chapters[first - 1].first);
    later.onclick = () => player.seekStop(store.timeline.chapters[end].first);
    const elements = [...views.values()].map((view) => view.element);
    arrange(byId("turns"), [...(first > 0 ? [earlier] : []), ...elements, ...(end < turns.length ? [later] : [])]);
  }

  const [branchChanged, cursorChanged, textChanged, modeChanged] = [changes(), changes(), changes(), changes()];
  return () => {
    const { cursor, leaf, mode, preferences, running } = store.state;
    const { timeline } = store;
    if (modeChanged(mode, leaf)) browsing = false;
    if (branchChanged(leaf) || (cursor && !views.has(cursor.turn)))
      showWindow(timeline.chapters.map(({ turn }) => turn));
    for (const view of views.values()) view.render();

    const [moved, grew] = [cursorChanged(cursor, preferences), textChanged(timeline, running, size.height)];
    if (!moved && !grew) return;
    const turn = cursor?.turn ?? leaf;
    const view = turn ? views.get(turn) : undefined;
    const unfinished = !cursor || timeline.stops[store.stop + 1]?.turn === turn;
    for (const other of views.values()) {
      if (other !== view || !cursor) other.reply.dimBlocksOf(null);
      const isFuture = turn !== null && other.turn.index > turn.index;
      other.element.classList.toggle("future", isFuture);
      const held = preferences.holdReply && (isFuture || (other === view && unfinished));
      other.element.classList.toggle("held", held);
      // A browser that cannot hide part of a text holds back all of it.
      if (!CSS.highlights) other.reply.element.style.visibility = held ? "hidden" : "";
    }
    lightUpTo(view, cursor, preferences.holdReply);
    light("prefilled", ...[...views.values()].map((other) => other.prefillRange()));
    // On a first visit to a recording, the guide stays in view for as long as the cursor does.
    const showEnd = grew && (preferences.guideSeen || store.state.recording === null);
    const editing = scroller.querySelector(".editor") !== null;
    if (view && size.height && !editing && (!browsing || (moved && mode === "paused"))) follow(view, cursor, showEnd);
  };
}
