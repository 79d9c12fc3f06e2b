// Coloured cells with layers down the side and tokens along the foot.
/** @import { LensView } from "../state/lens-view.js" */
/** @import { Position } from "../state/session.js" */
/** @import { Subject } from "./figure.js" */
/** @import { Block } from "./paper.js" */
/** @import { Attributes, Mark } from "./svg.js" */
import { isExtrapolated } from "../state/readout.js";
import { tokenLabel } from "../views/format.js";
import { clip, sideTitle, widthOf } from "./paper.js";
import { line, moved, rect, text } from "./svg.js";

/** @typedef {{style: Attributes, content?: (width: number, height: number) => Mark}} Cell Content is drawn from the cell's centre. */

const LABEL_SIZE = 11;
const LABEL_PITCH = 12;
const LABEL_ROOM = 84;
/** Left of the cells, for short row labels and the axis's title. */
export const GUTTER = 48;

/**
 * The tokens of the block that is picked on the grid, or else of the cursor's turn.
 * @param {Subject} subject
 */
export function chosenTokens({ store, cursor }) {
  const { span } = store.state;
  return store.revealed.filter(({ index, turn }) =>
    span ? index >= span.first.index && index <= span.last.index : turn === cursor.turn,
  );
}

/** @type {(lenses: LensView[], position: Position) => string} */
export const tokenTick = (lenses, position) =>
  `${lenses.some((lensView) => isExtrapolated(lensView, position)) ? "≈ " : ""}${tokenLabel(position)}`;

/**
 * Labels lie flat if all fit, and else slant. Where columns are narrower than a line of text, some go unlabelled.
 * @type {(labels: string[], columnWidth: number, title: string) => Block}
 */
function tokenAxis(labels, columnWidth, title) {
  const flat = columnWidth >= 56 || labels.every((label) => widthOf(label, LABEL_SIZE) <= columnWidth - 4);
  const angle = columnWidth >= 1.4 * LABEL_PITCH ? -50 : -90;
  const every = Math.ceil(LABEL_PITCH / columnWidth);
  const shown = labels.map((label, i) =>
    i % every ? "" : clip(label, flat ? columnWidth - 4 : LABEL_ROOM, LABEL_SIZE),
  );
  const depth = flat
    ? LABEL_SIZE
    : Math.max(...shown.map((label) => widthOf(label, LABEL_SIZE))) * Math.sin((-angle * Math.PI) / 180) + 4;
  const marks = shown.map((label, i) => {
    const x = (i + 0.5) * columnWidth;
    const pose = flat
      ? { "text-anchor": "middle", transform: `translate(${x} 15)` }
      : { "text-anchor": "end", transform: `translate(${x + 3.5} 8) rotate(${angle})` };
    return label && [line(x, 0, x, 4, { stroke: "#888888" }), text(0, 0, label, { "font-size": LABEL_SIZE, ...pose })];
  });
  return {
    height: depth + 26,
    marks: [marks, text((labels.length * columnWidth) / 2, depth + 22, title, { "text-anchor": "middle" })],
  };
}

/**
 * @param {object} map
 * @param {{label: string, cells: Cell[]}[]} map.rows
 * @param {string[]} map.tokens
 * @param {number} map.width
 * @param {number} map.rowHeight
 * @param {string} [map.down] The title of the axis of rows.
 * @param {string} [map.along]
 * @returns {Block}
 */
export function heatmap({
  rows,
  tokens,
  width,
  rowHeight,
  down = "layer",
  along = tokens.some((label) => label.startsWith("≈ ")) ? "token (≈: extrapolated)" : "token",
}) {
  const left = Math.max(GUTTER, ...rows.map(({ label }) => widthOf(label, LABEL_SIZE) + 24));
  const columnWidth = (width - left) / tokens.length;
  const [gap, every] = [columnWidth > 6 ? 1 : 0, Math.ceil(LABEL_PITCH / rowHeight)];
  const marks = rows.map(({ label, cells }, row) =>
    moved(
      left,
      row * rowHeight,
      row % every === 0 && text(-5, rowHeight / 2 + 3.5, label, { "font-size": LABEL_SIZE, "text-anchor": "end" }),
      cells.map(({ style, content }, i) => [
        rect(i * columnWidth, 0, columnWidth - gap, rowHeight - 1, {
          class: "cell",
          "shape-rendering": "crispEdges",
          ...style,
        }),
        content && moved((i + 0.5) * columnWidth, rowHeight / 2, content(columnWidth, rowHeight)),
      ]),
    ),
  );
  const [height, axis] = [rows.length * rowHeight, tokenAxis(tokens, columnWidth, along)];
  return { height: height + axis.height, marks: [sideTitle(height / 2, down), marks, moved(left, height, axis.marks)] };
}
