// One concept by layer and token, as a heatmap of its probability, or of its rank if it has none.
/** @import { Subject } from "../state/lookup.js" */
/** @import { Player } from "../state/player.js" */
/** @import { Store } from "../state/store.js" */
/** @import { Axis } from "../state/timeline.js" */
/** @import { TraceColumn } from "../state/trace.js" */
import { isRanked, shadeOf } from "../state/lookup.js";
import { changes } from "../state/memo.js";

import { traceColumn } from "../state/trace.js";
import { beginDrawing, columnsOf, palette, surfaceKey } from "./canvas.js";
import { byId, fill, h, setText, watchSize } from "./dom.js";
import { lensLabel, readingLabel, scaleTicks, tokenLabel } from "./format.js";

// The same as the heatmap's lower margin in styles/dock.css.
const LABEL_BAND = 32;

/** @typedef {TraceColumn & {x: number, width: number}} Column */

/** @type {(context: CanvasRenderingContext2D, columns: Column[], rowHeight: number) => void} */
function drawCells(context, columns, rowHeight) {
  const { heatLow, heatHigh } = palette();
  for (const { x, width, cells } of columns) {
    cells.forEach((cell, row) => {
      if (!cell) return;
      /** @type {[number, number, number, number]} */
      const box = [x, row * rowHeight, width > 5 ? width - 1 : width, rowHeight > 5 ? rowHeight - 1 : rowHeight];
      Object.assign(context, { fillStyle: heatLow, globalAlpha: 1 }).fillRect(...box);
      Object.assign(context, { fillStyle: heatHigh, globalAlpha: shadeOf(cell) }).fillRect(...box);
    });
  }
  context.globalAlpha = 1;
}

/** Orders the tokens that want a label. @param {Column["best"]} best */
const strengthOf = (best) => (best ? (best.p ?? 1 / Number(best.rank)) : -1);

/**
 * As many token labels as fit in two lines, starting with the tokens where the word is strongest.
 * @type {(context: CanvasRenderingContext2D, columns: Column[], top: number, fullWidth: number) => void}
 */
function drawLabels(context, columns, top, fullWidth) {
  const { sans, text, muted, faint } = palette();
  Object.assign(context, { font: `11px ${sans}`, textBaseline: "top" });
  /** @type {[number, number][][]} */
  const lines = [[], []];
  // Among narrow columns, labels on both lines would be a thicket.
  const roomy = columns[0]?.width >= 12;
  /** @param {Column} column Where labels are few, words say more than punctuation. */
  const priority = ({ best, position }) => (roomy ? 0 : strengthOf(best) + (/\p{L}{3}/u.test(position.text) ? 0.1 : 0));
  for (const { x, width, position, best } of columns.toSorted((a, b) => priority(b) - priority(a))) {
    const p = strengthOf(best);
    const centre = x + width / 2;
    const margin = roomy ? 4 : p < 0 ? 26 : 8;
    const open = lines.slice(0, roomy || p >= 0.05 ? 2 : 1);
    if (open.every((line) => line.some(([from, to]) => centre > from - margin && centre < to + margin))) continue;
    const label = tokenLabel(position).slice(0, 14);
    const length = context.measureText(label).width;
    const left = Math.max(0, Math.min(centre - length / 2, fullWidth - length));
    const line = open.findIndex((taken) =>
      taken.every(([from, to]) => left > to + margin || left + length < from - margin),
    );
    if (line < 0) continue;
    lines[line].push([left, left + length]);
    Object.assign(context, { fillStyle: faint }).fillRect(Math.round(centre), top, 1, line ? 4 : 3);
    Object.assign(context, { fillStyle: p < 0 ? muted : text }).fillText(label, left, top + 5 + line * 13);
  }
}

/**
 * @param {Store} store
 * @param {Player} player
 * @returns {(axis: Axis) => void}
 */
export function tracePainter(store, player) {
  const canvas = byId("heatmap", HTMLCanvasElement);
  const size = watchSize(canvas, () => store.update());
  /** @type {Column[]} */
  let columns = [];
  /** Two lenses stand one above the other, with an empty row between them. */
  const rowsOf = () =>
    store.lenses.flatMap((lensView, side) => [
      ...(side ? [null] : []),
      ...lensView.layers.shown.map((layer) => ({ lensView, layer })),
    ]);
  const rowHeight = () => (size.height - LABEL_BAND) / rowsOf().length;

  /** @type {(axis: Axis, subject: Subject) => Column[]} */
  function columnsFor(axis, subject) {
    const { lensView, beside, timeline } = store;
    return columnsOf(axis, size.width, 2).map(({ x, width, start, end }) => {
      const positions = timeline.stops.slice(start, end);
      const column = { ...traceColumn(lensView, positions, subject), x, width };
      if (beside) {
        traceColumn(beside, positions, subject).cells.forEach((cell, row) => {
          column.cells[lensView.layers.shown.length + 1 + row] = cell;
        });
      }
      return column;
    });
  }

  /** @param {MouseEvent} event */
  function cellUnder({ offsetX, offsetY }) {
    const column = columns[Math.min(Math.floor((offsetX / size.width) * columns.length), columns.length - 1)];
    const row = Math.floor(offsetY / rowHeight());
    const cell = column?.cells[row];
    return { position: cell?.position ?? column?.position, reading: cell, row: rowsOf()[row] };
  }

  /** @param {ReturnType<typeof cellUnder>} [cell] */
  function describe(cell) {
    const { session } = store.state;
    const names = store.beside && session ? store.lenses.map(({ lens }) => lensLabel(session.hello, lens)) : null;
    let text = names ? `Trace: ${names[0]} above, ${names[1]} below` : "Trace by layer and token";
    if (cell?.position && cell.row && !store.holds(cell.position)) {
      const value = cell.reading ? readingLabel(cell.reading) : "not recorded";
      const lens = names ? `${names[store.lenses.indexOf(cell.row.lensView)]}, ` : "";

      text = `“${tokenLabel(cell.position)}”, ${lens}layer ${cell.row.layer}: ${value}`;
    }
    setText(byId("trace-value"), text);
  }

  canvas.onpointermove = (event) => describe(cellUnder(event));
  canvas.onpointerleave = ({ pointerType }) => pointerType === "mouse" && describe();
  canvas.onclick = (event) => {
    const cell = cellUnder(event);
    describe(cell);
    if (cell.position) player.seek(cell.position);
  };
  /** @param {boolean} byRank */
  function drawScale(byRank) {
    const marks = scaleTicks(byRank).map(([share, label]) => h("small", { style: `left: ${share * 100}%` }, label));
    fill(byId("trace-scale"), ...marks);
    byId("trace-scale").ariaLabel = byRank ? "Scale of rank, from 10,000 to 1" : "Scale of probability, from 0 to 100%";
  }

  const [changed, wordChanged] = [changes(), changes()];
  return (axis) => {
    const { word } = store.state;
    byId("trace").hidden = word === null;
    const { lensView, beside, subject, revealed } = store;
    if (wordChanged(word, lensView, beside)) {
      describe();
      byId("trace").className = beside ? "double" : "";
    }
    if (!subject || !size.width) return;
    if (!changed(subject, lensView, beside, revealed, axis.first, axis.count, surfaceKey(size))) return;
    const rows = rowsOf();
    columns = columnsFor(axis, subject);
    drawScale(columns.some(({ best }) => best && isRanked(best)));
    const context = beginDrawing(canvas, size);
    drawCells(context, columns, rowHeight());
    if (beside) {
      context.fillStyle = palette().panel;
      context.fillRect(0, rows.indexOf(null) * rowHeight(), size.width, rowHeight());
    }
    drawLabels(
      context,
      columns.filter(({ position }) => !store.holds(position)),
      size.height - LABEL_BAND,
      size.width,
    );
    const every = Math.ceil(11 / rowHeight());
    const labels = rows.map((row, i) => h("span", {}, row && i % every === 0 && `${row.layer}`));
    fill(byId("trace-layers"), ...labels);
  };
}
