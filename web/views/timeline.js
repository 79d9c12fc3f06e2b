// The scrubber with its chapters, and the trace above it. Both are drawn on one axis.
/** @import { View } from "../main.js" */
/** @import { LensView } from "../state/lens-view.js" */
/** @import { Position, Turn } from "../state/session.js" */
/** @import { Axis } from "../state/timeline.js" */
import { partingOf } from "../state/comparison.js";
import { changes } from "../state/memo.js";
import { emphasis, isExtrapolated } from "../state/readout.js";
import { shownThoughts } from "../state/tags.js";
import { axisAround } from "../state/timeline.js";
import { beginDrawing, columnsOf, palette, surfaceKey } from "./canvas.js";
import { arrange, byId, h, setText, watchSize } from "./dom.js";
import { phaseOf, tokenLabel } from "./format.js";
import { tracePainter } from "./trace.js";

const ZOOMED_COLUMN = 22;
const WIDEST_BAR = 10;
const NARROWEST_CHAPTER = 24;

/**
 * A bar for each token, as tall as its strongest word, over a line that is broken where the lens is extrapolating.
 * @type {(size: {width: number, height: number}, stops: Position[], axis: Axis, lensView: LensView, unspoken: boolean) => void}
 */
function drawWaveform(size, stops, axis, lensView, unspokenOnly) {
  const context = beginDrawing(byId("waveform", HTMLCanvasElement), size);
  const floor = size.height - 4;
  const columns = columnsOf(axis, size.width, 2);
  // Tagging every word of a very long session would take seconds, and bars that thin could not show the difference.
  const filtered = unspokenOnly && columns.length === axis.count;
  for (const { x, width, start, end } of columns) {
    let highest = 0;
    for (const position of stops.slice(start, end)) {
      for (const { p } of filtered ? shownThoughts(lensView, position, true) : lensView.thoughts(position))
        highest = Math.max(highest, p);
    }
    const height = emphasis(highest) * (floor - 2);
    context.fillStyle = palette()[phaseOf(stops[start])];
    context.globalAlpha = 0.45 + 0.45 * highest;
    const bar = Math.min(width > 3 ? width - 1 : width, WIDEST_BAR);
    context.fillRect(x + (width - bar) / 2, floor - height, bar, height);
    context.globalAlpha = 1;
    if (!isExtrapolated(lensView, stops[start])) context.fillRect(x, floor + 2, width + 0.5, 2);
    else for (let dot = Math.ceil(x / 5) * 5; dot < x + width; dot += 5) context.fillRect(dot, floor + 2, 2, 2);
  }
}

/** @type {View} */
export function timelineView({ store, player }) {
  const scrubber = byId("scrubber", HTMLInputElement);
  const size = watchSize(byId("waveform"), () => store.update());
  const paintTrace = tracePainter(store, player);
  /** @type {WeakMap<Turn, HTMLButtonElement>} */
  const chapterButtons = new WeakMap();
  /** @type {NodeListOf<HTMLElement>} */
  const playheads = document.querySelectorAll(".playhead");
  scrubber.oninput = () => player.seekStop(scrubber.valueAsNumber);

  /** @param {Axis} axis */
  function chapterRow(axis) {
    const perStop = size.width / axis.count;
    return store.timeline.chapters.flatMap(({ turn, first, count }, i) => {
      const [start, end] = [Math.max(first, axis.first), Math.min(first + count, axis.first + axis.count)];
      if (!((end - start) * perStop >= NARROWEST_CHAPTER)) return [];
      const button = chapterButtons.get(turn) ?? h("button");
      chapterButtons.set(turn, button);
      setText(button, `${i + 1}\u2002${turn.user.text.slice(0, 200)}`);
      button.onclick = () => player.seekStop(first);
      button.style.cssText = `left: ${(start - axis.first) * perStop}px; width: ${(end - start) * perStop}px`;
      return [button];
    });
  }

  /** @type {(axis: Axis, column: number) => void} */
  function markParting(axis, column) {
    const { pair, turn, timeline } = store;
    const pos = pair && partingOf(pair);
    const stop =
      pos == null ? -1 : timeline.stops.findIndex((position) => position.turn === turn && position.frame.pos === pos);
    byId("parting").hidden = stop < axis.first || stop >= axis.first + axis.count;
    byId("parting").style.left = `${(stop - axis.first) * column}px`;
  }

  const [axisChanged, cursorChanged] = [changes(), changes()];
  return () => {
    const { cursor, zoomed, unspokenOnly } = store.state;
    const { stop, timeline, lensView } = store;
    const room = zoomed ? Math.max(1, Math.floor(size.width / ZOOMED_COLUMN)) : Number.POSITIVE_INFINITY;
    const axis = axisAround(timeline.stops.length, stop, room);
    const column = size.width / Math.max(1, axis.count);
    const redrawn = axisChanged(timeline, lensView, store.pair, axis.first, axis.count, unspokenOnly, surfaceKey(size));
    if (redrawn) {
      drawWaveform(size, timeline.stops, axis, lensView, unspokenOnly);
      markParting(axis, column);
      arrange(byId("chapters"), chapterRow(axis));
      Object.assign(scrubber, {
        min: axis.first,
        max: axis.first + Math.max(0, axis.count - 1),
        disabled: !axis.count,
      });
      // With a thumb one column wide, the slider's values fall on the columns' centres.
      scrubber.style.setProperty("--column", `${Math.max(1, column)}px`);
    }
    if (cursorChanged(cursor) || redrawn) {
      scrubber.valueAsNumber = stop;
      scrubber.ariaValueText = cursor ? `Token ${stop + 1} of ${timeline.stops.length}: ${tokenLabel(cursor)}` : null;
      for (const playhead of playheads) {
        playhead.hidden = !cursor;
        playhead.style.translate = `${(stop - axis.first + 0.5) * column}px`;
      }
    }
    paintTrace(axis);
  };
}
