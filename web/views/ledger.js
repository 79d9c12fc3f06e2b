// A row for every token, with its three most prominent words. Only the rows in view exist, and they are reused.
/** @import { View } from "../main.js" */
/** @import { Position } from "../state/session.js" */
import { isRead } from "../state/conversation.js";
import { changes } from "../state/memo.js";
import { isExtrapolated, onlyIn } from "../state/readout.js";
import { isBackground, isUnspoken, shownThoughts } from "../state/tags.js";
import { endsPrompt } from "../state/timeline.js";
import { arrange, byId, classes, h, setText, watchSize } from "./dom.js";
import { HELD, percent, phaseOf, tokenLabel } from "./format.js";

// With one lens, and with two.
const ROW_HEIGHTS = [28, 44];
const WORDS = 3;
const WEAK_BELOW = 0.05;

function makeLine() {
  const words = Array.from({ length: WORDS }, () => h("i"));
  return { words, element: h("span", {}, words[0], " ", words[1], " ", words[2]) };
}

/** @type {(lenses: number, onChoose: (position: Position, word: string, touched: boolean) => void) => Row} */
function makeRow(lenses, onChoose) {
  const token = h("b");
  const lines = Array.from({ length: lenses }, makeLine);
  const button = h("button", {}, token, ...lines.map(({ element }) => element));
  /** @type {Row} */
  const row = { button, token, lines, position: null };
  button.onclick = ({ target, pointerType }) => {
    const word = lines.flatMap(({ words }) => words).find((slot) => slot === target)?.textContent;
    if (row.position) onChoose(row.position, word ?? "", pointerType === "touch");
  };
  return row;
}

/** @typedef {{button: HTMLElement, token: HTMLElement, lines: ReturnType<typeof makeLine>[], position: Position | null}} Row */

/** @type {View} */
export function ledgerView({ store, player }) {
  const scroller = byId("ledger-scroll");
  const size = watchSize(scroller, () => store.update());
  /** @type {Row[]} */
  let pool = [];
  let rowHeight = ROW_HEIGHTS[0];
  let top = 0;
  let pointerInside = false;
  scroller.onscroll = () => {
    top = scroller.scrollTop;
    store.update();
  };
  scroller.onpointerenter = scroller.onpointerleave = ({ type }) => {
    pointerInside = type === "pointerenter";
  };

  /** @type {(row: Row, position: Position, stop: number) => void} */
  function describe(row, position, stop) {
    const { unspokenOnly, showTemplate, word } = store.state;
    const { lenses } = store;
    const held = store.holds(position);
    const readouts = lenses.map((lensView) =>
      held ? [] : shownThoughts(lensView, position, unspokenOnly).slice(0, WORDS),
    );
    const outside = isExtrapolated(store.lensView, position);
    const before = store.timeline.stops[stop - 1] ?? position;
    const first =
      before.turn !== position.turn || (isRead(position.turn) && before.frame.message !== position.frame.message);
    row.position = position;
    row.button.className = classes(phaseOf(position), { template: position.template, first, outside });
    row.button.style.top = `${stop * rowHeight}px`;
    row.button.title = readouts
      .map((thoughts, side) =>
        thoughts
          .map(({ w, p }) => `${w} ${percent(p)}${isBackground(lenses[side], position, w) ? " (background)" : ""}`)
          .join(", "),
      )
      .join("\n");
    const folded = position.template && !showTemplate && endsPrompt(position);
    setText(
      row.token,
      held ? HELD : folded ? (isRead(position.turn) ? "text ends" : "prompt ends") : tokenLabel(position),
    );
    lenses.forEach((lensView, side) => {
      const { element, words } = row.lines[side];
      const only = onlyIn(readouts[side], lenses[1 - side]?.at(position)?.thoughts);
      element.className = lensView.at(position) ? "" : "absent";
      words.forEach((slot, i) => {
        const thought = readouts[side][i];
        const { w = "", p = 0 } = thought ?? {};
        const unspoken = isUnspoken(lensView, position, w);
        setText(slot, w);
        slot.className = classes("", {
          unspoken,
          chosen: w === word,
          weak: p < WEAK_BELOW || isBackground(lensView, position, w),
          only: p >= WEAK_BELOW && only.includes(thought),
        });
      });
    });
  }

  /** @type {(position: Position, word: string, touched: boolean) => void} */
  function choose(position, word, touched) {
    // A finger can hardly miss a word, so its first tap only goes to the row.
    if (word && (!touched || position === store.state.cursor)) store.inspect(word);
    player.seek(position);
  }

  const [cursorChanged, contentChanged, lengthChanged, linesChanged] = [changes(), changes(), changes(), changes()];
  return () => {
    const { cursor, unspokenOnly, showTemplate, word, mode } = store.state;
    const { stops } = store.timeline;
    if (!size.height) return;
    const lines = store.lenses.length;
    if (linesChanged(lines)) {
      [pool, rowHeight] = [[], ROW_HEIGHTS[lines - 1]];
      scroller.style.setProperty("--row", `${rowHeight}px`);
    }
    if (lengthChanged(stops.length, lines)) byId("ledger-rows").style.height = `${stops.length * rowHeight}px`;
    // Rows must not slide away from under a pointer that is about to click one.
    if (cursorChanged(cursor, size.height, showTemplate, lines) && (mode === "paused" || !pointerInside)) {
      const y = store.stop * rowHeight;
      if (y < top || y + rowHeight > top + size.height) {
        scroller.scrollTop = (store.stop - Math.floor(size.height / rowHeight / 4)) * rowHeight;
        top = scroller.scrollTop;
      }
    }
    const stale = contentChanged(store.revealed, store.lensView, store.beside, unspokenOnly, word);
    const first = Math.max(0, Math.floor(top / rowHeight) - 1);
    const room = Math.ceil(size.height / rowHeight) + 3;
    while (pool.length < room) pool.push(makeRow(lines, choose));
    const visible = stops.slice(first, first + room);
    const kept = new Map(pool.map((row) => [row.position, row]));
    const free = pool.filter((row) => !row.position || !visible.includes(row.position));
    const buttons = visible.map((position, i) => {
      const row = kept.get(position) ?? /** @type {Row} */ (free.shift());
      if (stale || row.position !== position) describe(row, position, first + i);
      // The arrow keys move between rows, so Tab needs to stop at only one.
      if (row.button.ariaCurrent !== `${position === cursor}`) {
        Object.assign(row.button, { ariaCurrent: `${position === cursor}`, tabIndex: position === cursor ? 0 : -1 });
      }
      return row.button;
    });
    for (const row of free) row.position = null;
    arrange(byId("ledger-rows"), buttons);
  };
}
